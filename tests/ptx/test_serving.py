"""Whole engines on the compiled kernels: steps in graphs, the sampler, and what a load checks."""

import numpy as np
import pytest

import accel
from tests import tiny
from tests.ptx import serving

pytestmark = pytest.mark.ptx

SAMPLING = [
    {"temperature": 0, "repetition_penalty": 1.6, "logprobs": 2},
    {"temperature": 1.2, "top_p": 0.8, "top_k": 30, "logprobs": 0},
    {"temperature": 1.0, "min_p": 0.2, "top_p": 0.9, "logit_bias": {5: 3.0, 9: -100}},
    {"temperature": 0.7, "frequency_penalty": 1.5, "suppress_tokens": list(range(0, 200, 2))},
    {"temperature": 1.5},
]
SHAPES = {"vocab_size": 20000, "num_hidden_layers": 2, "max_position_embeddings": 4096}
#: Large enough for every self-test to run on a smaller problem than the model's.
LLAMA = {
    **SHAPES,
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
QWEN_MOE = {
    **LLAMA,
    "model_type": "qwen3_moe",
    "head_dim": 128,
    "num_experts": 20,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 384,
}
QWEN_HYBRID = {
    **QWEN_MOE,
    "model_type": "qwen3_5_moe_text",
    "shared_expert_intermediate_size": 512,
    "head_dim": 256,
    "layer_types": ["linear_attention", "full_attention"],
}
GEMMA4 = {
    **QWEN_MOE,
    "model_type": "gemma4_text",
    "head_dim": 256,
    "layer_types": ["sliding_attention", "full_attention"],
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "top_k_experts": 2,
}
DEEPSEEK_SPARSE = {
    **LLAMA,
    "model_type": "deepseek_v32",
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "q_lora_rank": 256,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "num_experts_per_tok": 8,
    "first_k_dense_replace": 1,
    "n_routed_experts": 32,
    "moe_intermediate_size": 256,
    "index_topk": 512,
}


def test_requests_sample_in_graphs_what_they_do_on_the_cpu(compiled, tiny_llama):
    prompts = tiny.prompts(40, 3, 17, 1, 9)
    params = [
        accel.SamplingParams(max_tokens=5 + seed, seed=seed, ignore_eos=True, **each)
        for seed, each in enumerate(SAMPLING)
    ]
    ours, eager_launches = compiled(serving.completions, tiny_llama, prompts, params)
    assert eager_launches == 0
    cpu = accel.LLM(tiny_llama, device="cpu")
    for prompt, own, completion in zip(prompts, params, ours, strict=True):
        (expected,) = cpu.generate([prompt], own)
        assert completion.token_ids == expected.token_ids
        pairs = zip(completion.logprobs or (), expected.logprobs or (), strict=True)
        assert all(a.logprob == pytest.approx(b.logprob, abs=1e-4) for a, b in pairs)


def test_drafts_are_checked_in_graphs_under_a_grammars_mask(compiled, tiny_llama):
    allowed = np.packbits(np.arange(288) % 3 == 0, bitorder="little").tobytes()
    cpu, (prompt,) = accel.LLM(tiny_llama, device="cpu"), tiny.prompts(7)
    drafts = [11]
    for _ in range(2):
        drafts.append(serving.drafted_steps(cpu, prompt, drafts, allowed)[1][-1])
    drafts += [1]  # which the mask forbids
    expected = serving.drafted_steps(cpu, prompt, drafts, allowed)
    assert len(expected[1]) == 3 and all(token % 3 == 0 for token in expected[1])
    assert compiled(serving.drafted_in_graphs, tiny_llama, prompt, drafts, allowed) == (expected, 0)


@pytest.mark.parametrize(
    ("config", "low_bit", "enforce_eager"),
    [
        (LLAMA, "sym_int4", False),
        (QWEN_MOE, "sym_int4", True),
        (QWEN_HYBRID, "sym_int4", False),
        (GEMMA4, "sym_int4", False),
        (DEEPSEEK_SPARSE, None, False),
        pytest.param(LLAMA, None, True, marks=pytest.mark.full),
        pytest.param(QWEN_MOE, None, False, marks=pytest.mark.full),
    ],
    ids=lambda value: value["model_type"] if isinstance(value, dict) else None,
)
def test_every_binary_that_serves_was_checked_at_load(compiled, config, low_bit, enforce_eager):
    served, unchecked = compiled(serving.unchecked_binaries, config, low_bit, enforce_eager)
    assert {"_matvec", "_matmul", "_choose"} <= served and served & {"_attend", "_attend_chosen"}
    assert unchecked == []
