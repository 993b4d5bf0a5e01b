"""Checkpoints that other libraries wrote. fixtures/make_quantized.py says how."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from accel import LLM, Settings
from accel.conversion.passes import HOST, Model
from accel.models.shard import Shard
from tests.families import save_family
from tests.lowbit.fixtures.inputs import KEPT_ROWS
from tests.lowbit.models import (
    FIXTURES,
    assert_near,
    changed_copy,
    exact_llm,
    last_logits,
    modules_of,
    on_host,
    refusal,
    values_of,
)
from tests.models.real_sizes import DEEPSEEK_V3
from tests.plugins import registry_of
from tests.tiny import assert_matches_transformers

#: Each fixture's format, and how near its values are: exact, or to one float16 rounding.
KINDS = {
    "gptq": ("sym_int4", 0),
    "gptq-act-order": ("asym_int4", 2**-11),
    "awq": ("asym_int4", 2**-11),
    "bnb": ("nf4", 0),
    "bnb-nested": ("nf4", 2**-11),
    "ct-zero-points": ("asym_int4", 2**-11),
    "ct-act-order": ("sym_int4", 0),
    "ct-fp8-channel": ("fp8_e4m3", 0),
    "ct-fp8-tensor": ("fp8_e4m3", 0),
}
DOWN = "model.layers.0.mlp.down_proj"
BLOCK_FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}


def requantized(**changes):
    return lambda config: config["quantization_config"].update(changes)


def assert_holds_what_the_library_does(folder, kind):
    expected, (format, share) = load_file(FIXTURES / kind / "expected.safetensors"), KINDS[kind]
    logits, found = expected.pop("logits"), modules_of(folder)
    assert len(expected) == 7
    # Each matrix's rounding reaches the logits.
    assert_near(last_logits(exact_llm(folder)), logits, len(expected) * share + 1e-5)
    for module, rows in expected.items():
        assert found[module][0] == format
        assert_near(found[module][1][KEPT_ROWS], rows, share)


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_logits_are_the_librarys(kind):
    assert_holds_what_the_library_does(FIXTURES / kind, kind)


def test_gptq_with_zero_points_stored_as_they_are(tmp_path):
    def to_second_version(tensors):
        for name in tensors:
            if name.endswith("qzeros"):
                tensors[name] += 0x11111111

    second = requantized(checkpoint_format="gptq_v2", format="gptq_v2")
    changed_copy(FIXTURES / "gptq-act-order", tmp_path, second, to_second_version)
    assert_holds_what_the_library_does(tmp_path, "gptq-act-order")


def test_gptqmodels_zero_points_of_0_borrow_from_their_neighbours(tmp_path):
    def with_zeros(tensors):
        for name in tensors:
            if name.endswith("qzeros"):
                tensors[name] = (tensors[name] + 0x11111111) & 0x0FFF0FF0

    def as_gptqmodel_saves(tensors):
        for name in tensors:
            if name.endswith("qzeros"):
                tensors[name] -= 0x11111111

    second = requantized(checkpoint_format="gptq_v2")
    first = requantized(checkpoint_format="gptq", meta={"quantizer": ["gptqmodel:2.2.0"]})
    plain = changed_copy(FIXTURES / "gptq-act-order", tmp_path / "plain", second, with_zeros)
    shifted = changed_copy(plain, tmp_path / "shifted", first, as_gptqmodel_saves)
    assert torch.equal(modules_of(shifted)[DOWN][1], modules_of(plain)[DOWN][1])


def test_packed_codes_that_no_config_describes_are_not_called_a_broken_download(tmp_path):
    changed_copy(FIXTURES / "awq", tmp_path, lambda config: config.pop("quantization_config"))
    assert "with no quantization_config" in refusal(on_host, tmp_path).message


def test_gptq_with_its_settings_in_a_file_of_their_own(tmp_path):
    changed_copy(FIXTURES / "gptq", tmp_path, lambda config: config.pop("quantization_config"))
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 64}')
    assert_holds_what_the_library_does(tmp_path, "gptq")


def test_act_order_runs_on_the_native_kernels():
    llm = LLM(FIXTURES / "gptq-act-order", device="cpu", strict=True)
    assert llm.kernels["gather"] == "native"
    expected = load_file(FIXTURES / "gptq-act-order" / "expected.safetensors")["logits"]
    assert_near(last_logits(llm), expected, 0.05)


@pytest.mark.parametrize("kind", ["gptq-act-order", "ct-act-order", "bnb", "ct-fp8-channel"])
def test_shards_hold_the_unsharded_values_in_the_planned_bytes(kind):
    whole = modules_of(FIXTURES / kind)
    for rank in range(2):
        layout, weights = on_host(FIXTURES / kind, Shard(rank=rank, size=2))
        for matrix in layout.matrices():
            wanted = [
                whole[piece.module][1][list(rows)][:, list(piece.columns)]
                for piece in matrix.pieces
                for rows in piece.rows
            ]
            assert torch.equal(values_of(matrix, weights), torch.cat(wanted))
            assert (
                sum(part.nbytes for part in weights.matrix(matrix).parts.values()) == matrix.bytes
            )


@pytest.mark.parametrize("kind", KINDS)
def test_the_config_alone_gives_the_same_plan(kind, tmp_path):
    changed_copy(FIXTURES / kind, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    without = Model.open(Settings(model=tmp_path), registry_of(), HOST).layout
    assert without.ops == on_host(FIXTURES / kind)[0].ops


def test_dummy_weights_take_the_checkpoints_format():
    llm = exact_llm(FIXTURES / "gptq-act-order", load_format="dummy")
    assert llm.plan.layout.precision.body.name == "asym_int4"
    assert last_logits(llm).isfinite().all()


def test_planning_imports_no_torch():
    script = (
        "import sys; from accel.planning.launch import plan_launch; from accel import Settings\n"
        "for name in sys.argv[1:]: plan_launch(Settings(model=name, device='cpu'))\n"
        "assert 'torch' not in sys.modules"
    )
    models = FIXTURES / "gptq-act-order", FIXTURES / "version-1", FIXTURES / "gguf" / "llama.gguf"
    subprocess.run([sys.executable, "-c", script, *models], check=True)


def test_deepseeks_block_fp8_gives_transformers_logits(tmp_path):
    sizes = {"q_lora_rank": 128, "kv_lora_rank": 128, "moe_intermediate_size": 128}
    folder = save_family(tmp_path / "float", "deepseek-v3", intermediate_size=320, **sizes)
    library = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
    tensors, stored = load_file(folder / "model.safetensors"), {}
    for name, values in tensors.items():
        stored[name] = values
        if "_proj" in name and values.dim() == 2:
            # The library takes whole blocks only; DeepSeek's own files have ragged last ones.
            rows, columns = values.shape
            padded = torch.nn.functional.pad(values, (0, -columns % 128, 0, -rows % 128))
            codes, scales = Fp8Quantize(library).convert({name: padded}).values()
            restored = Fp8Dequantize(library)._dequantize_one(codes, scales, torch.float32)
            stored |= {name: codes[:rows, :columns].contiguous(), f"{name}_scale_inv": scales}
            tensors[name] = restored[:rows, :columns].contiguous()
    blocks = changed_copy(
        folder, tmp_path / "fp8", lambda c: c.update(quantization_config=BLOCK_FP8)
    )
    save_file(stored, blocks / "model.safetensors")
    save_file(tensors, folder / "model.safetensors")

    llm = exact_llm(blocks)
    formats = {m.pieces[0].module: m.format.name for m in llm.plan.layout.matrices()}
    assert formats["model.layers.1.mlp.experts.{expert}.down_proj"] == "fp8_block"
    assert "width-unsuited-to-format" in [finding.code for finding in llm.findings]
    assert_matches_transformers(llm, folder, lengths=(12,), max_tokens=2)


def test_deepseek_v3_is_planned_at_its_checkpoints_size(tmp_path):
    config = {**DEEPSEEK_V3, "quantization_config": BLOCK_FP8}
    (tmp_path / "config.json").write_text(json.dumps(config))
    layout = Model.open(Settings(model=tmp_path), registry_of(), HOST).layout
    assert layout.weight_bytes == pytest.approx(673.15e9, rel=0.005)


def test_another_format_is_given_when_asked_for_and_said_to_lose_more():
    llm = exact_llm(FIXTURES / "gptq-act-order", low_bit="sym_int8")
    (finding,) = (each for each in llm.findings if each.code == "weights-requantized")
    assert (
        "7 matrices are stored as asym_int4 and are rounded again, to sym_int8" in finding.message
    )
    expected = load_file(FIXTURES / "gptq-act-order" / "expected.safetensors")["logits"]
    assert_near(last_logits(llm), expected, 0.05)


@pytest.mark.parametrize(
    "kind, changes, named",
    [
        ("gptq", {"quant_method": "hqq"}, "hqq"),
        ("gptq", {"bits": 3}, "3-bit GPTQ"),
        ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq", {"group_size": 16}, "groups of 16"),
        ("gptq", {"rotation": "hadamard"}, "rotation"),
        ("gptq", {"adapter": {"name": "lora", "rank": 8}}, "adapter"),
        ("gptq", {"dynamic": {"+:.*down_proj": {"bits": 8}}}, "8 bits for +:.*down_proj"),
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"version": None, "format": "gemv_fast"}, "gemv_fast"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("bnb", {"bnb_4bit_quant_type": "fp4"}, "fp4"),
        ("bnb", {"load_in_4bit": False, "_load_in_4bit": False}, "int8"),
        ("ct-zero-points", {"format": "int-quantized"}, "int-quantized"),
        ("ct-zero-points", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse"),
        ("gptq", {**BLOCK_FP8, "weight_block_size": [1, 32]}, "1 x 32"),
    ],
)
def test_other_kinds_are_refused_by_name(kind, changes, named, tmp_path):
    finding = refusal(on_host, changed_copy(FIXTURES / kind, tmp_path, requantized(**changes)))
    assert finding.code == "checkpoint-format-unsupported"
    assert named in finding.message


@pytest.mark.parametrize(
    "kind, changes, change_tensors, says",
    [
        ("gptq-act-order", {"sym": True}, None, "calls it symmetric"),
        ("gptq-act-order", {"desc_act": False}, None, "not those that the config describes"),
        ("gptq", {"group_size": "many"}, None, "malformed"),
        ("gptq", {}, lambda t: t.pop(f"{DOWN}.qzeros"), f"lacks {DOWN}.qzeros"),
        ("gptq", {}, lambda t: t[f"{DOWN}.bias"].fill_(1), f"{DOWN}.bias"),
        ("gptq", {}, lambda t: t[f"{DOWN}.scales"].fill_(torch.inf), "NaN or infinity"),
        ("awq", {}, lambda t: t.update({f"{DOWN}.qweight": torch.ones(3, 3)}), "is [3, 3]"),
        ("awq", {}, lambda t: t.update({f"{DOWN}.pre_quant_scale": torch.ones(3)}), "pre_quant"),
        ("bnb", {}, lambda t: t.update({f"{DOWN}.lora_A.weight": torch.ones(3)}), "lora_A"),
        (
            "ct-fp8-tensor",
            {},
            lambda t: t.update({f"{DOWN}.weight_scale": torch.tensor([120], dtype=torch.uint8)}),
            "scales of torch.uint8",
        ),
        ("ct-fp8-tensor", {}, lambda t: t[f"{DOWN}.weight"][5].fill_(torch.nan), "NaN"),
    ],
)
def test_tensors_that_contradict_the_config_are_refused(
    kind, changes, change_tensors, says, tmp_path
):
    changed_copy(FIXTURES / kind, tmp_path, requantized(**changes), change_tensors)
    assert says in refusal(modules_of, tmp_path).message
