"""Checkpoints that other libraries wrote. fixtures/make_quantized.py says how."""

import json
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from accel import LLM, Settings
from accel.conversion.convert import convert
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
    "gptq-8bit": ("asym_int8_g128", 0),
    "autoround": ("sym_int4_g128", 0),
    "autoround-zero-points": ("asym_int4_g128", 0),
    # In the next five, a third of the rows have no negative value, and so a zero point of 0.
    "autoround-awq": ("asym_int4_g128", 2**-10),
    "autoround-as-awq": ("sym_int4_g128", 2**-10),
    "autoround-as-gptq": ("asym_int4_g128", 2**-10),
    "gptqmodel": ("asym_int4_g128", 0),
    "gptqmodel-v2": ("asym_int4_g128", 0),
    "ct-nvfp4": ("nvfp4", 2**-8),  # the library expands it to bfloat16
    "ct-mixed": ("int8_row", 0),
    "modelopt-fp8": ("fp8_e4m3", 0),
    "modelopt-nvfp4": ("nvfp4", 0),
    "modelopt-mixed": ("nvfp4", 0),
}
#: The modules that have another format, by their first letter.
EXCEPTIONS = {
    "autoround": {"k": "fp16", "v": "sym_int8_g128", "o": "sym_int4"},
    "autoround-zero-points": {"v": "asym_int8_g128"},
    "gptqmodel": {"k": "fp16", "v": "asym_int8_g128", "o": "sym_int8"},
    "gptqmodel-v2": {"k": "fp16", "v": "asym_int8_g128", "o": "sym_int8"},
    "ct-mixed": {"v": "sym_int8_g128", "g": "mxfp4", "u": "mxfp4", "d": "sym_int4_g128"},
    "modelopt-nvfp4": {"k": "fp32"},
    "modelopt-mixed": {"k": "fp32", **dict.fromkeys("qvo", "fp8_e4m3")},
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
        assert found[module][0] == EXCEPTIONS.get(kind, {}).get(module.split(".")[-1][0], format)
        assert_near(found[module][1][KEPT_ROWS], rows, share)


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_logits_are_the_librarys(kind):
    assert_holds_what_the_library_does(FIXTURES / kind, kind)


def test_autorounds_own_config_for_the_packing_of_gptq(tmp_path):
    for packing in ("auto", "auto_round:auto_gptq"):
        change = requantized(quant_method="auto-round", provider=None, packing_format=packing)
        changed_copy(FIXTURES / "autoround-as-gptq", tmp_path, change)
        assert_holds_what_the_library_does(tmp_path, "autoround-as-gptq")


def test_awqs_zero_points_outweigh_a_leftover_sym(tmp_path):
    changed_copy(FIXTURES / "awq", tmp_path, requantized(sym=True))
    assert_holds_what_the_library_does(tmp_path, "awq")


def test_awq_with_exceptions_for_single_modules(tmp_path):
    """The library's values again, with one matrix unpacked and one in groups of 32."""
    kind, attention = "autoround-as-awq", "model.layers.0.self_attn"
    plain, fine = f"{attention}.k_proj", f"{attention}.o_proj"
    before = modules_of(FIXTURES / kind)

    def changed(tensors):
        for part in ("qweight", "qzeros", "scales"):
            del tensors[f"{plain}.{part}"]
        tensors[f"{plain}.weight"] = before[plain][1].half()
        for part in ("qzeros", "scales"):
            tensors[f"{fine}.{part}"] = tensors[f"{fine}.{part}"].repeat_interleave(128 // 32, 0)

    dynamic = {"-:.*k_proj": {}, "+:.*o_proj": {"group_size": 32}}
    changed_copy(FIXTURES / kind, tmp_path, requantized(dynamic=dynamic), changed)
    expected, found = load_file(FIXTURES / kind / "expected.safetensors"), modules_of(tmp_path)
    formats = {plain: "fp16", fine: "sym_int4", DOWN: "sym_int4_g128"}
    for module, format in formats.items():
        assert found[module][0] == format
        assert_near(found[module][1][KEPT_ROWS], expected[module], KINDS[kind][1])


def test_modelopts_stacks_of_gpt_oss_experts(tmp_path):
    folder = FIXTURES / "modelopt-gpt-oss"
    expected = load_file(folder / "expected.safetensors")["logits"]
    llm = exact_llm(folder)
    assert {m.format.name for m in llm.plan.layout.matrices() if m.experts} == {"nvfp4"}
    assert_near(last_logits(llm), expected, 1e-5)
    convert(Settings(model=folder), tmp_path / "out")
    assert_near(last_logits(exact_llm(tmp_path / "out")), expected, 1e-5)


@pytest.mark.parametrize("bits", [8, 16])
def test_an_expert_that_is_finer_than_the_first_is_not_rounded_to_its_format(bits, tmp_path):
    """Every expert is a copy of AutoRound's 4-bit q_proj, but for one matrix."""
    source, fine = "model.layers.0.self_attn", "model.layers.0.mlp.experts.1.up_proj"
    sizes = {"hidden_size": 128, "moe_intermediate_size": 128, "num_hidden_layers": 1}
    plain = save_family(tmp_path / "plain", "qwen3-moe", **sizes, mlp_only_layers=[])
    stored = load_file(FIXTURES / "autoround" / "model.safetensors")
    values = modules_of(FIXTURES / "autoround")

    def packed(tensors):
        for module in [name.removesuffix(".weight") for name in tensors if ".experts." in name]:
            if (module, bits) == (fine, 16):
                continue
            del tensors[f"{module}.weight"]
            own, copies = ("v_proj", 2) if module == fine else ("q_proj", 1)
            for part in ("qweight", "qzeros", "scales"):
                tensors[f"{module}.{part}"] = stored[f"{source}.{own}.{part}"].repeat(1, copies)

    section = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    section["dynamic"] = {fine: {"bits": 8}} if bits == 8 else {f"-:{fine}": {}}
    folder = changed_copy(
        plain, tmp_path / "mixed", lambda c: c.update(quantization_config=section), packed
    )
    wanted = values[f"{source}.v_proj"][1].repeat(2, 1) if bits == 8 else modules_of(plain)[fine][1]
    found = modules_of(folder)
    assert found[fine][0] == "sym_int8"
    assert_near(found[fine][1], wanted, 2**-7)
    assert found[fine.replace("up_", "gate_")][0] == "sym_int4_g128"
    assert "weights-requantized" in [finding.code for finding in on_host(folder)[0].findings()]


def test_packed_codes_that_no_config_describes_are_not_called_a_broken_download(tmp_path):
    changed_copy(FIXTURES / "awq", tmp_path, lambda config: config.pop("quantization_config"))
    assert "with no quantization_config" in refusal(on_host, tmp_path).message


def test_gptq_with_its_settings_in_a_file_of_their_own(tmp_path):
    changed_copy(FIXTURES / "gptq", tmp_path, lambda config: config.pop("quantization_config"))
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 64}')
    assert_holds_what_the_library_does(tmp_path, "gptq")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "modelopt" in kind])
def test_modelopt_with_its_settings_in_a_file_of_their_own(kind, tmp_path):
    changed_copy(FIXTURES / kind, tmp_path, lambda config: config.pop("quantization_config"))
    assert_holds_what_the_library_does(tmp_path, kind)


@pytest.mark.parametrize("kind", ["autoround", "autoround-zero-points", "ct-mixed", "ct-nvfp4"])
def test_a_matrix_takes_no_more_than_in_the_file(kind):
    stored = load_file(FIXTURES / kind / "model.safetensors")
    in_file = sum(tensor.nbytes for name, tensor in stored.items() if "_proj" in name)
    matrices = on_host(FIXTURES / kind)[0].matrices()
    assert sum(m.bytes for m in matrices if "_proj" in m.pieces[0].module) <= 1.05 * in_file


def test_naming_the_format_with_small_blocks_rounds_nothing_again():
    whole = modules_of(FIXTURES / "autoround")
    found = modules_of(FIXTURES / "autoround", low_bit="sym_int4")
    assert torch.equal(found[DOWN][1], whole[DOWN][1])
    assert not on_host(FIXTURES / "autoround", low_bit="sym_int4")[0].findings()


@pytest.mark.parametrize("kind", ["autoround-zero-points", "gptq-8bit"])
def test_a_width_that_groups_of_128_do_not_fill(kind, tmp_path):
    inner, per_word = 224, 4 if kind == "gptq-8bit" else 8

    def narrow(tensors):
        for name, tensor in tensors.items():
            if "gate_proj" in name or "up_proj" in name:
                kept = None if "g_idx" in name else inner // (per_word if "qzeros" in name else 1)
                tensors[name] = tensor[..., :kept].contiguous()
        tensors[f"{DOWN}.qweight"] = tensors[f"{DOWN}.qweight"][: inner // per_word]
        tensors.pop(f"{DOWN}.g_idx", None)

    whole = changed_copy(
        FIXTURES / kind, tmp_path / "whole", tensors=lambda t: t.pop(f"{DOWN}.g_idx", None)
    )
    cut = changed_copy(whole, tmp_path / "cut", lambda c: c.update(intermediate_size=inner), narrow)
    format, values = modules_of(cut)[DOWN]
    assert format == {"autoround-zero-points": "asym_int4", "gptq-8bit": "fp16"}[kind]
    assert_near(values, modules_of(whole)[DOWN][1][:, :inner], 2**-11)


@pytest.mark.parametrize("kind", ["autoround", "gptq-8bit", "ct-mixed", "modelopt-mixed"])
def test_they_run_on_the_native_kernels_and_convert_as_they_are(kind, tmp_path):
    llm = LLM(FIXTURES / kind, device="cpu", strict=True)
    expected = load_file(FIXTURES / kind / "expected.safetensors")["logits"]
    assert_near(last_logits(llm), expected, 0.05)
    convert(Settings(model=FIXTURES / kind), tmp_path / "out")
    assert_holds_what_the_library_does(tmp_path / "out", kind)


@pytest.mark.parametrize("stacked", [True, False])
def test_gemma_4s_packed_experts_in_one_tensor_or_under_vllms_name(stacked, tmp_path):
    plain = save_family(tmp_path / "plain", "gemma4-26b-a4b", moe_intermediate_size=32)
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
    groups = {"group_0": {"targets": ["re:.*experts"], "weights": weights}}
    section = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    parts = {}

    def rounded(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            values = tensors[name].float().unflatten(-1, (-1, 32))
            scales = (values.abs().amax(-1, keepdim=True) / 7).log2().ceil().exp2()
            levels = (values / scales).round()
            tensors[name] = (levels * scales).flatten(-2).to(tensors[name].dtype)
            codes = (levels.flatten(-2) + 8).to(torch.uint8)
            packed = (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.int32)
            parts[name] = {"packed": packed, "scale": scales.squeeze(-1)}

    def packed(tensors):
        for name, own in parts.items():
            del tensors[name]
            start, _, stack = name.rpartition(".experts.")
            members = ("gate_proj", "up_proj") if "gate" in stack else (stack,)
            for part, whole in own.items():
                apart = {
                    f"{start}.moe.experts.{expert}.{member}.weight_{part}": piece.clone()
                    for expert, both in enumerate(whole)
                    for member, piece in zip(members, both.chunk(len(members)), strict=True)
                }
                tensors |= {f"{name}_{part}": whole} if stacked else apart

    floats = changed_copy(plain, tmp_path / "floats", tensors=rounded)
    section |= {"config_groups": groups}
    codes = changed_copy(
        floats, tmp_path / "codes", lambda c: c.update(quantization_config=section), packed
    )
    assert {own[0] for name, own in modules_of(codes).items() if ".experts." in name} == {
        "sym_int4"
    }
    assert_near(last_logits(exact_llm(codes)), last_logits(exact_llm(floats)), 1e-5)


def test_act_order_runs_on_the_native_kernels():
    llm = LLM(FIXTURES / "gptq-act-order", device="cpu", strict=True)
    assert llm.kernels["gather"] == "native"
    expected = load_file(FIXTURES / "gptq-act-order" / "expected.safetensors")["logits"]
    assert_near(last_logits(llm), expected, 0.05)


@pytest.mark.parametrize(
    "kind",
    [
        "gptq-act-order",
        "ct-act-order",
        "bnb",
        "ct-fp8-channel",
        "ct-mixed",
        "autoround",
        "modelopt-mixed",
    ],
)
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


def test_gpt_oss_as_it_is_shipped_gives_transformers_logits(tmp_path):
    folder = save_family(tmp_path / "float", "gpt-oss")
    tensors, stored = load_file(folder / "model.safetensors"), {}
    draw = partial(torch.randint, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    for name, values in tensors.items():
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            stored[name] = values
            continue
        experts, columns, rows = values.shape
        blocks = draw(256, (experts, rows, columns // 32, 16))
        scales = draw(120, 124, blocks.shape[:-1])
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        tensors[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    section = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    shipped = changed_copy(folder, tmp_path / "4", lambda c: c.update(quantization_config=section))
    (shipped / "model.safetensors").unlink()
    planned = Model.open(Settings(model=shipped, dtype="float32"), registry_of(), HOST).layout
    save_file(stored, shipped / "model.safetensors")
    save_file(tensors, folder / "model.safetensors")

    llm = exact_llm(shipped)
    assert llm.plan.layout.ops == planned.ops
    assert planned.weight_bytes == sum(tensor.nbytes for tensor in stored.values())
    assert_matches_transformers(llm, folder, lengths=(12,), max_tokens=2)


@pytest.mark.parametrize("spelling", ["e4m3", "float8_e4m3fn"])
def test_deepseek_v3_is_planned_at_its_checkpoints_size(tmp_path, spelling):
    config = {**DEEPSEEK_V3, "quantization_config": {**BLOCK_FP8, "fmt": spelling}}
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
        ("gptq", {"dynamic": {"+:.*down_proj": {"bits": 2}}}, "2-bit GPTQ"),
        ("autoround", {"data_type": "mx_fp"}, "AutoRound mx_fp"),
        ("autoround", {"extra_config": {"v_proj": {"bits": 3}}}, "3-bit AutoRound"),
        ("autoround", {"rotation_config": {"type": "hadamard"}}, "rotation"),
        ("autoround", {"spinquant_config": {"r1": True}}, "rotation"),
        ("autoround", {"packing_format": "auto_round:mlx"}, "mlx"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_AWQ"}, "ModelOpt NVFP4_AWQ"),
        ("modelopt-nvfp4", {"group_size": 32}, "groups of 32"),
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
        ("awq", {"zero_point": False}, None, "calls it symmetric"),
        ("gptq-act-order", {"desc_act": False}, None, "not those that the config describes"),
        ("gptq", {"group_size": 32}, None, "implies groups of 32"),
        ("modelopt-fp8", {"quant_algo": "NVFP4"}, None, "weight_scale"),
        ("modelopt-nvfp4", {}, lambda t: t.pop(f"{DOWN}.weight_scale_2"), "weight_scale_2"),
        ("ct-nvfp4", {}, lambda t: t[f"{DOWN}.weight_global_scale"].zero_(), "NaN or infinity"),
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
