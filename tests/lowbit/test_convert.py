import json
import subprocess
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from accel import Settings
from accel.checkpoints.source import open_model
from accel.checkpoints.writer import write_checkpoint
from accel.conversion.convert import convert
from accel.conversion.options import Comparison, Conversion
from accel.conversion.passes import HOST, Model
from accel.conversion.sensitivity import measure_costs
from accel.conversion.texts import built_in_texts
from accel.conversion.verify import verify
from accel.lowbit.convert import quantize
from accel.lowbit.formats import CONVERSION_FORMATS, SYM_INT4, SYM_INT8
from tests.families import FAMILIES, save_family
from tests.lowbit.fixtures.inputs import PROMPT
from tests.lowbit.models import (
    FIXTURES,
    assert_near,
    changed_copy,
    exact_llm,
    last_logits,
    modules_of,
    refusal,
)
from tests.plugins import registry_of, toy_backend

FIRST_VERSION = FIXTURES / "version-1"
#: Kernels that round no activations.
EXACT = registry_of(backends=[toy_backend()])


def converted(model, out, low_bit=None, registry=EXACT, **how):
    return convert(Settings(model=model, low_bit=low_bit), out, Conversion(**how), registry)


def kl(model, reference, **settings):
    how = Comparison(tokens=256, reference=reference)
    return verify(Settings(model=model, **settings), how, EXACT).kl


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "prose.txt"
    path.write_text(json.__doc__ + subprocess.__doc__)
    return path


@pytest.mark.parametrize("format", CONVERSION_FORMATS)
def test_a_converted_model_is_the_model_converted_on_load(format, tiny_llama, tmp_path):
    converted(tiny_llama, tmp_path, format)
    saved, on_load = modules_of(tmp_path), modules_of(tiny_llama, low_bit=format)
    assert saved.keys() == on_load.keys()
    for module, (name, values) in on_load.items():
        assert saved[module][0] == name and torch.equal(saved[module][1], values)


@pytest.mark.parametrize(
    "family",
    [
        name
        if name in ("falcon-40b", "deepseek-v3")
        else pytest.param(name, marks=pytest.mark.full)
        for name in FAMILIES
    ],
)
def test_each_family_converts_calibrates_and_meets_a_budget(family, prose, tmp_path):
    model = save_family(tmp_path / "model", family)
    plain = converted(model, tmp_path / "plain")
    on_load = last_logits(exact_llm(model, low_bit="sym_int4"))
    assert torch.equal(last_logits(exact_llm(plain.folder)), on_load)

    budget = int(plain.bytes * 1.3)
    how = {"calibration": prose, "calibration_tokens": 1024, "max_size": budget}
    best = converted(model, tmp_path / "best", **how)
    assert plain.bytes < best.bytes <= budget
    assert kl(best.folder, model) < 0.7 * kl(plain.folder, model)


def test_the_command_calibrates_on_text_that_the_model_writes(cli, tiny_llama, tmp_path):
    flags = "--calibration", "auto", "--calibration-tokens", 1024, "--device", "cpu", "--json"
    outcome = cli("convert", tiny_llama, tmp_path, *flags)
    assert (outcome.status, outcome.json["calibration_tokens"]) == (0, 1024)
    assert outcome.json["bytes"] == sum(map(len, contents(tmp_path).values()))
    assert contents(tmp_path)["tokenizer.json"] == contents(tiny_llama)["tokenizer.json"]
    assert kl(tmp_path, tiny_llama) < kl(tiny_llama, None, low_bit="sym_int4")


def test_sensitivity_foretells_the_kl(tiny_llama):
    model = Model.open(Settings(model=tiny_llama), EXACT, HOST)
    texts = built_in_texts(model, 256, 256) * 3
    costs = measure_costs(model, model.source.checkpoint(), EXACT, texts, [SYM_INT4, SYM_INT8])
    foretold = sum(cost["sym_int4"] for cost in costs.values())
    assert foretold == pytest.approx(kl(tiny_llama, None, low_bit="sym_int4"), rel=0.4)
    assert all(cost["sym_int8"] < cost["sym_int4"] / 100 for cost in costs.values())


def test_a_budget_goes_to_the_modules_that_matter(prose, tiny_llama, tmp_path):
    def silence_the_first_layer(tensors):
        for name in ("self_attn.o_proj", "mlp.down_proj"):
            tensors[f"model.layers.0.{name}.weight"] *= 1e-3

    model = changed_copy(tiny_llama, tmp_path / "model", tensors=silence_the_first_layer)
    small = refusal(converted, model, tmp_path / "out", max_size="1kB")
    assert small.code == "max-size-too-small"
    budget = small.evidence["least_bytes"] + 40_000
    converted(model, tmp_path / "out", max_size=budget, calibration=prose, calibration_tokens=256)
    finer = {
        name for name, (format, _) in modules_of(tmp_path / "out").items() if format == "sym_int8"
    }
    assert any("layers.1" in name for name in finer) and not any(
        "layers.0" in name for name in finer
    )


@pytest.mark.parametrize("kind", ["gptq-act-order", "ct-fp8-tensor"])
def test_a_quantized_checkpoint_is_rewritten_without_rounding(kind, tmp_path):
    converted(FIXTURES / kind, tmp_path)
    assert torch.equal(last_logits(exact_llm(tmp_path)), last_logits(exact_llm(FIXTURES / kind)))


def test_a_plugins_format_is_saved_and_is_asked_for_by_name(tiny_llama, tmp_path):
    registry = registry_of(backends=[toy_backend()], formats=[replace(SYM_INT8, name="mine")])
    converted(tiny_llama, tmp_path, "mine", registry)
    how = Comparison(tokens=16, reference=tiny_llama)
    assert verify(Settings(model=tmp_path), how, registry).format == "mine"
    assert "mine" in refusal(exact_llm, tmp_path).message


def test_large_models_are_written_in_several_files(tmp_path):
    weights = {f"m{i}": quantize(torch.randn(8, 32), SYM_INT4) for i in range(3)}
    write_checkpoint(tmp_path, {}, ((f"{k}.weight", w) for k, w in weights.items()), 300)
    assert len(list(tmp_path.glob("*-of-00002.safetensors"))) == 2
    checkpoint = open_model(str(tmp_path)).checkpoint()
    for module, weight in weights.items():
        assert torch.equal(checkpoint.matrix(module, 8, 32).dequantize(), weight.dequantize())


def test_the_first_format_version_opens():
    """The fixture has a module in each format. It is never to be written again."""
    expected = load_file(FIRST_VERSION / "expected.safetensors")
    assert_near(last_logits(exact_llm(FIRST_VERSION), PROMPT), expected.pop("logits"), 1e-5)
    found = modules_of(FIRST_VERSION)
    assert {name for name, _ in found.values()} >= CONVERSION_FORMATS.keys() - {"bf16", "fp32"}
    assert all(torch.equal(found[name][1][:2], rows) for name, rows in expected.items())


def test_a_newer_version_is_refused(tmp_path):
    changed_copy(
        FIRST_VERSION, tmp_path, lambda c: c["quantization_config"].update(format_version=3)
    )
    finding = refusal(exact_llm, tmp_path)
    assert finding.code == "checkpoint-version-unsupported" and "version 3" in finding.message


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_a_cut_file_and_a_flipped_bit_are_refused(damage, tmp_path):
    path = changed_copy(FIRST_VERSION, tmp_path) / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    finding = refusal(modules_of, tmp_path)
    assert finding.code == "model-file-damaged" and str(path) in finding.message


@pytest.mark.parametrize(
    "flags, code",
    [
        (["--calibration", "no-such-file.txt"], "text-unreadable"),
        (["--calibration", "/dev/null"], "text-too-short"),
        (["--calibration", "auto", "--low-bit", "sym_int8"], "setting-invalid"),
        (["--max-size", "large"], "setting-invalid"),
        (["--load-format", "dummy"], "setting-invalid"),
        (["--low-bit", "int3"], "format-unknown"),
    ],
)
def test_bad_flags_write_nothing(flags, code, cli, tiny_llama, tmp_path):
    outcome = cli("convert", tiny_llama, tmp_path / "out", *flags, "--json")
    assert (outcome.status, outcome.codes) == (2, [code])
    assert not list(tmp_path.iterdir())
