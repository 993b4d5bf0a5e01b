import json
import shutil

import pytest
import torch
import transformers

import accel
from accel.lowbit.convert import quantize
from accel.lowbit.formats import FORMATS
from tests import tiny
from tests.plugins import registry_of, toy_backend

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
VARIANTS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True},
    "llama3-rope": {"rope_parameters": LLAMA3_ROPE},
    "linear-rope": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "odd-sizes": {"head_dim": 20, "intermediate_size": 75, "num_key_value_heads": 1},
    "sharded": {"max_shard_size": "200KB"},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_models_on_native_kernels(tmp_path, variant):
    folder = tiny.save_llama(tmp_path, **VARIANTS[variant])
    llm = accel.LLM(folder, device="cpu", strict=True, max_num_batched_tokens=16)
    tiny.assert_matches_transformers(llm, folder)


def test_a_backend_with_no_kernels_runs_on_the_reference_and_says_so(tiny_llama):
    llm = accel.LLM(tiny_llama, registry=registry_of(backends=[toy_backend()]))
    tiny.assert_matches_transformers(llm, tiny_llama)
    assert set(llm.kernels.values()) == {"reference"}
    assert "reference-fallback" in [finding.code for finding in llm.findings]


def test_rope_settings_in_the_layout_of_transformers_4(tmp_path):
    folder = tiny.save_llama(tmp_path / "new", rope_parameters=LLAMA3_ROPE)
    old = shutil.copytree(folder, tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    config["torch_dtype"] = config.pop("dtype")
    (old / "config.json").write_text(json.dumps(config))
    tiny.assert_matches_transformers(accel.LLM(old, device="cpu"), folder)


@pytest.mark.parametrize("low_bit", ["sym_int4", "sym_int8"])
def test_low_bit_is_the_model_with_rounded_weights_and_an_8_bit_head(tiny_llama, low_bit):
    oracle = tiny.load_oracle(tiny_llama)
    for name, parameter in oracle.named_parameters():
        if parameter.dim() == 2:
            format = FORMATS[low_bit if ".layers." in name else "sym_int8"]
            parameter.data = quantize(parameter.data, format).dequantize()
    llm = accel.LLM(tiny_llama, device="cpu", low_bit=low_bit, kernel="linear=reference")
    completion = llm.generate(tiny.prompts(20), max_tokens=4, return_logits=True)[0]
    expected = tiny.oracle_logits(oracle, completion)
    torch.testing.assert_close(torch.stack(completion.logits), expected, atol=1e-4, rtol=0)


def test_smollm2_gives_the_greedy_tokens_of_transformers(cli):
    question = "Why is the sky blue?"
    flags = ("--dtype", "float32", "--strict", "--temperature", 0, "--max-tokens", 24, "--json")
    result = cli("run", tiny.SMOL, question, "--device", "cpu", *flags).json

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.SMOL)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    output = tiny.load_oracle(tiny.SMOL).generate(**inputs, max_new_tokens=24, do_sample=False)
    expected = output[0, inputs["input_ids"].shape[1] :].tolist()
    assert result["token_ids"] == expected
    assert result["text"] == tokenizer.decode(expected, skip_special_tokens=True)
    assert not any(name.startswith("reference") for name in result["kernels"].values())


def test_smollm2_answers_sensibly_at_4_bits(cli):
    outcome = cli("run", tiny.SMOL, "What is the capital of France?", "--low-bit", "sym_int4")
    assert outcome.status == 0
    assert "Paris" in outcome.out
    assert all(word in outcome.err for word in ("kernels:", "sym_int4 weights", "tokens/s"))
