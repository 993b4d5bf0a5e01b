"""A checkpoint's scales for an fp8 cache."""

import pytest
import torch
from safetensors.torch import load_file

from accel import Settings
from accel.conversion.convert import convert
from tests.families import save_family
from tests.lowbit.models import FIXTURES, assert_near, changed_copy, exact_llm, last_logits, refusal

ATTENTION = "model.layers.0.self_attn"
STATIC = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
#: Keys grow and values shrink by this much, which takes both out of e4m3's range.
STRETCH = 4096


def stretched(tensors):
    """The model stays the same, and its scales follow."""
    for module, factor in {"q": 1 / STRETCH, "k": STRETCH, "v": 1 / STRETCH, "o": STRETCH}.items():
        tensors[f"{ATTENTION}.{module}_proj.weight_scale"] *= factor
        if module in "kv":
            tensors[f"{ATTENTION}.{module}_proj.{module}_scale"] *= factor


def fp8_logits(model):
    return last_logits(exact_llm(model, kv_cache_dtype="fp8"))


def test_modelopts_scales_keep_keys_and_values_in_range_and_survive_convert(tmp_path):
    original = FIXTURES / "modelopt-fp8"
    expected, usual = load_file(original / "expected.safetensors")["logits"], fp8_logits(original)
    assert_near(usual, expected, 0.15)
    wide = changed_copy(original, tmp_path / "wide", tensors=stretched)
    convert(Settings(model=wide), tmp_path / "converted")
    for model in (wide, tmp_path / "converted"):
        assert_near(fp8_logits(model), usual, 1e-5)

    unscaled = changed_copy(
        wide, tmp_path / "unscaled", lambda c: c["quantization_config"].pop("kv_cache_scheme")
    )
    assert (fp8_logits(unscaled) - expected).norm() > 3 * (usual - expected).norm()
    assert_near(last_logits(exact_llm(wide)), expected, 1e-5)


def with_scales(folder, target, **scales):
    section = {"quant_method": "compressed-tensors", "kv_cache_scheme": STATIC}
    own = {f"{ATTENTION}.{name}": torch.tensor([scale]) for name, scale in scales.items()}
    return changed_copy(
        folder, target, lambda c: c.update(quantization_config=section), lambda t: t.update(own)
    )


@pytest.mark.parametrize("family", ["qwen3", "deepseek-v3"])
def test_scales_change_only_the_rounding(family, tmp_path):
    """Powers of two move no mantissa, so only the smallest values round differently."""
    plain = save_family(tmp_path / "plain", family)
    scaled = with_scales(plain, tmp_path / "scaled", k_scale=0.25, v_scale=0.0625)
    assert_near(fp8_logits(scaled), fp8_logits(plain), 0.05)
    saturated = with_scales(plain, tmp_path / "saturated", kv_scale=1e-4)
    assert (fp8_logits(saturated) - fp8_logits(plain)).abs().max() > 0.5


def test_a_scale_of_zero_is_refused(tiny_llama, tmp_path):
    finding = refusal(fp8_logits, with_scales(tiny_llama, tmp_path, v_scale=0.0))
    assert f"{ATTENTION}.v_scale" in finding.message
