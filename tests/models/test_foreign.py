"""Decoders that are none of our families, against transformers' own forward."""

import asyncio
import json
import subprocess
import sys
import weakref

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.olmo import modeling_olmo

import accel
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.lowbit.convert import quantize
from accel.lowbit.formats import FORMATS
from accel.models.families import FAMILIES
from accel.testing.families import LONGROPE, WINDOW
from tests import tiny

EXPERTS = {"num_experts_per_tok": 2, "intermediate_size": 64}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 8, "attn_layer_indices": [1]}
LATENT = {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16}
#: Each has something that the others lack.
PAGED = {
    "gpt2": {},  # transposed weights, learned positions and a tied head
    "olmoe": {"num_experts": 4, **EXPERTS},  # experts that are stacked only in memory
    "cohere2": {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma": {"head_dim": 32},  # an embedding that scales
    "minicpm3": {**LATENT, "v_head_dim": 24, "num_key_value_heads": 4},  # values narrower than keys
    "diffllama": {},  # two calls of attention in a layer
    "granitemoe": {"num_local_experts": 4, "hidden_act": "gelu", "logits_scaling": 3.0, **EXPERTS},
}
#: With a part of the reason that the finding gives.
UNPAGED = {
    "mamba": ({}, "recurrent state"),
    "bamba": (MAMBA, "recurrent state"),  # decoding from its cache needs positions
    "bloom": ({}, "not that of transformers' interface"),
    "roberta": (
        {"is_decoder": True, "pad_token_id": 256, "max_position_embeddings": 512},
        "counts",
    ),
    "granite_swa": ({"sliding_window": WINDOW}, "passes s_aux"),
    "llama4_text": (
        {
            "attention_chunk_size": 16,
            "num_local_experts": 4,
            "intermediate_size_mlp": 64,
            **EXPERTS,
        },
        "neither causal nor a sliding window",
    ),
    "stablelm": (
        {"rope_parameters": {**LONGROPE, "original_max_position_embeddings": 128}},
        "longrope",
    ),
}
GREEDY = {"max_tokens": 6, "temperature": 0, "ignore_eos": True}


def load(folder, **settings):
    return accel.LLM(folder, **{"device": "cpu", "strict": True, "skip_checks": True, **settings})


def fallback(llm):
    (finding,) = (each for each in llm.findings if each.code == "transformers-fallback")
    return finding


@pytest.fixture(scope="module")
def olmo(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("olmo"), "olmo")


@pytest.fixture(scope="module")
def mamba(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("mamba"), "mamba")


def test_these_are_none_of_our_families():
    assert not FAMILIES.keys() & {"olmo", "llava", *PAGED, *UNPAGED}


@pytest.mark.parametrize("model_type", PAGED)
def test_paged_in_a_batch_in_chunks_and_after_a_prefix_hit(tmp_path, model_type):
    folder = tiny.save_model(tmp_path, model_type, **PAGED[model_type])
    llm = load(folder, max_num_batched_tokens=16)
    assert fallback(llm).evidence["paged"] and llm.memory.max_num_seqs > 1
    assert ("experts" in llm.kernels) == (model_type == "olmoe")
    for _ in range(2):
        tiny.assert_matches_transformers(llm, folder)
    assert llm.generate(tiny.prompts(12, 45), **GREEDY)[1].cached_tokens == 32


def test_after_preemption(olmo):
    llm = load(olmo, kv_cache_tokens=96, max_model_len=96)
    tiny.assert_matches_transformers(llm, olmo, lengths=(30, 29, 31), max_tokens=8)
    assert llm.engine.scheduler.preemptions


@pytest.mark.parametrize("model_type", UNPAGED)
def test_what_cannot_be_paged_runs_one_sequence_at_a_time_and_says_why(tmp_path, model_type):
    config, reason = UNPAGED[model_type]
    folder = tiny.save_model(tmp_path, model_type, **config)
    llm = load(folder, max_num_batched_tokens=32)
    assert reason in fallback(llm).message and "again" not in fallback(llm).message
    assert llm.memory.max_num_seqs == 1
    for _ in range(2):  # no prefix may be taken for cached
        tiny.assert_matches_transformers(llm, folder, max_tokens=3)


def test_mixing_tokens_outside_attention_is_found_whatever_the_model_declares(
    tmp_path, monkeypatch
):
    usual = modeling_olmo.OlmoMLP.forward
    monkeypatch.setattr(
        modeling_olmo.OlmoMLP, "forward", lambda self, x: usual(self, x + 0.1 * x.cumsum(1))
    )
    folder = tiny.save_model(tmp_path, "olmo")
    llm = load(folder)
    assert "mixes tokens" in fallback(llm).message and "again" in fallback(llm).message
    tiny.assert_matches_transformers(llm, folder, max_tokens=3)


def test_attention_that_differs_from_transformers_own_is_refused_by_name(olmo, monkeypatch):
    usual = modeling_olmo.eager_attention_forward

    def sharper(module, *arguments, scaling, **options):
        return usual(module, *arguments, scaling=scaling * (1 + module.layer_idx), **options)

    monkeypatch.setattr(modeling_olmo, "eager_attention_forward", sharper)
    with pytest.raises(accel.LaunchError, match=r"olmo.*first at model\.layers\.1\.self_attn"):
        load(olmo)


@pytest.mark.parametrize("model_type", ["olmoe", "granitemoe"])
def test_low_bit_rounds_stacked_experts_too(tmp_path, model_type):
    folder = tiny.save_model(tmp_path / "exact", model_type, **PAGED[model_type])
    rounded = tiny.load_oracle(folder)
    planned = 0
    for name, tensor in rounded.named_parameters():
        if tensor.dim() == 1 or name.endswith((".gate.weight", ".router.weight")):
            planned += tensor.nbytes
            continue
        format = FORMATS["sym_int8" if "embed" in name or "lm_head" in name else "sym_int4"]
        weight = quantize(tensor.detach().flatten(0, -2), format)
        tensor.data = weight.dequantize().view(tensor.shape)
        planned += format.bytes_for(*weight.shape)
    rounded.save_pretrained(tmp_path / "rounded")

    exact = ["linear=reference", *(["experts=reference"] if model_type == "olmoe" else [])]
    llm = load(folder, low_bit="sym_int4", kernel=exact, strict=False)
    tiny.assert_matches_transformers(llm, tmp_path / "rounded", lengths=(45,))
    assert llm.memory.weight_bytes == planned
    assert load(folder, low_bit="sym_int4", kv_cache_dtype="fp8").generate([[1, 2]], **GREEDY)


def test_weights_stream_in(olmo, monkeypatch):
    usual, alive, most = SafetensorsCheckpoint.tensor, weakref.WeakSet(), []

    def tensor(self, name):
        values = usual(self, name)
        alive.add(values)
        most.append(len(alive))
        return values

    monkeypatch.setattr(SafetensorsCheckpoint, "tensor", tensor)
    load(olmo, low_bit="sym_int4")
    assert len(most) > 10 and max(most) <= 2


@pytest.mark.parametrize("model_type", ["gpt2", "olmoe"])
def test_what_save_low_bit_wrote(tmp_path, model_type):
    folder = tiny.save_model(tmp_path / "exact", model_type, **PAGED[model_type])
    exact = accel.Accelerator("cpu", kernel="linear=reference")
    model = accel.optimize_model(tiny.load_oracle(folder), "sym_int4", device=exact)
    accel.save_low_bit(model, tmp_path / "saved")
    ops = ["linear", "experts"] if model_type == "olmoe" else ["linear"]
    llm = load(tmp_path / "saved", kernel=[f"{op}=reference" for op in ops], strict=False)
    formats = {each.format.name for each in llm.plan.layout.matrices() if each.experts}
    assert formats == ({"sym_int4"} if model_type == "olmoe" else set())
    (done,) = llm.generate(tiny.prompts(20), **GREEDY, return_logits=True)
    expected = tiny.oracle_logits(model, done)
    torch.testing.assert_close(torch.stack(done.logits), expected, atol=1e-4, rtol=0)


def test_a_wrappers_tower_is_left_unread(olmo, tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=transformers.AutoConfig.from_pretrained(olmo),
        vision_config={**vision, "num_hidden_layers": 1, "image_size": 28, "patch_size": 14},
    )
    torch.manual_seed(0)
    model = transformers.LlavaForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    spoiled = {name: each * torch.nan for name, each in tensors.items() if "vision_tower" in name}
    save_file(tensors | spoiled, tmp_path / "model.safetensors")
    llm = load(tmp_path)
    assert spoiled and [each.code for each in llm.findings] == ["transformers-fallback"]
    (done,) = llm.generate(tiny.prompts(20), **GREEDY, return_logits=True)
    expected = tiny.oracle_logits(model, done)
    torch.testing.assert_close(torch.stack(done.logits), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change, code",
    [
        (lambda tensors, name: tensors.pop(name), "weights-missing"),
        (lambda tensors, name: tensors.update({name: torch.ones(3, 3)}), "weights-mismatch-config"),
        (lambda tensors, name: tensors[name].fill_(torch.inf), "weights-not-finite"),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, change, code):
    path, name = tmp_path / "model.safetensors", "model.layers.1.mlp.up_proj.weight"
    tensors = load_file(tiny.save_model(tmp_path, "olmo") / path.name)
    tensors = {key: tensor.clone() for key, tensor in tensors.items()}
    change(tensors, name)
    save_file(tensors, path)
    with pytest.raises(accel.InputError, match=name) as raised:
        load(tmp_path)
    assert raised.value.findings[0].code == code


@pytest.mark.parametrize("model", ["olmo", pytest.param("mamba", marks=pytest.mark.full)])
def test_run_plan_doctor_and_async_requests_agree(request, cli, model):
    folder = request.getfixturevalue(model)
    flags = folder, "--device", "cpu", "--max-model-len", 64, "--json"
    run, plan = cli("run", folder, "hello", *flags[1:], "--max-tokens", 2), cli("plan", *flags)
    for outcome in (run, plan, cli("doctor", *flags)):
        assert outcome.status == 0 and "transformers-fallback" in outcome.codes
    assert plan.json["weight_bytes"] == run.json["weight_bytes"]
    assert plan.json["kernels"] == run.json["kernels"]
    for command in ("plan", "doctor"):
        refused = cli(command, *flags, "--pipeline-parallel-size", 2)
        assert refused.status == 2 and "architecture-unknown" in refused.codes

    async def main():
        async with accel.AsyncLLM(folder, device="cpu") as llm:
            return await asyncio.gather(*(llm.generate([p], **GREEDY) for p in tiny.prompts(5, 9)))

    for (done,) in asyncio.run(main()):
        expected = tiny.oracle_logits(tiny.load_oracle(folder), done)
        assert done.token_ids == expected.argmax(-1).tolist()


def test_drafts_need_a_paged_cache(olmo, mamba):
    ngram = {"speculative_config": {"method": "ngram"}}
    (done,) = load(olmo, **ngram).generate([[1, 2, 3] * 8], **GREEDY)
    assert done.token_ids == tiny.oracle_logits(tiny.load_oracle(olmo), done).argmax(-1).tolist()
    with pytest.raises(accel.InputError, match="--speculative-config"):
        load(mamba, **ngram)


def test_dummy_weights_need_only_the_config(mamba, tmp_path):
    (tmp_path / "config.json").write_text((mamba / "config.json").read_text())
    (done,) = load(tmp_path, load_format="dummy").generate([[1, 2]], **GREEDY)
    assert len(done.token_ids) == GREEDY["max_tokens"]


def test_a_config_that_transformers_cannot_run_is_refused(olmo, tmp_path):
    config = json.loads((olmo / "config.json").read_text()) | {"hidden_act": "no such"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(accel.InputError, match=r"olmo.*no such"):
        load(tmp_path)


def test_planning_our_own_families_imports_neither_torch_nor_transformers(tiny_llama):
    script = (
        "import sys, accel; from accel.planning.preview import preview\n"
        "preview(accel.Settings(sys.argv[1], device='cpu'))\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tiny_llama], check=True)
