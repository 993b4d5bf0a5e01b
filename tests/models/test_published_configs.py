"""Configs at their real sizes and in their published spellings, against transformers' models."""

import copy

import pytest
import torch
import transformers

from accel.models.families import describe
from accel.models.layout import ModelLayout
from accel.models.precision import choose_precision
from accel.models.rope import rotary_table
from accel.testing.families import auto_class
from tests.models import real_sizes
from tests.plugins import toy_device

ORIGINAL_CONTEXT = "original_max_position_embeddings"


def layout_of(config):
    spec = describe(config)
    return ModelLayout(
        spec, choose_precision(spec.family, spec.stored_dtype, "auto", None, toy_device())
    )


def assert_read_as_transformers_does(config):
    layout, config = layout_of(config), copy.deepcopy(config)
    if (config.get("rope_scaling") or {}).get("type") == "su":  # 5.17 looks for it only there
        config["rope_scaling"][ORIGINAL_CONTEXT] = config[ORIGINAL_CONTEXT]
    if "rotary_dim" in config:  # 5.17 ignores it
        config["partial_rotary_factor"] = config["rotary_dim"] / config["head_dim"]
    config = transformers.AutoConfig.for_model(**config)
    spec, text = layout.spec, config.get_text_config()
    with torch.device("meta"):
        whole = auto_class(config.model_type).from_config(config)
    model = whole.get_decoder()
    named = [*model.named_parameters(), *whole.lm_head.named_parameters()]
    matrices = {each for name, each in named if each.dim() > 1 and not name.endswith("bias")}
    expected = sum(each.numel() for each in matrices)
    assert sum(matrix.parameters for matrix in layout.matrices()) == expected
    assert getattr(torch, spec.stored_dtype) == (config.dtype or torch.float32)

    attentions = [module for module in model.modules() if hasattr(module, "is_causal")]
    scale = getattr(attentions[0], "scaling", None) or attentions[0].inv_norm_factor
    mixers = [layer.mixer for layer in spec.layers]
    assert mixers[0].scale == pytest.approx(scale)
    window = getattr(text, "sliding_window", None)
    windows = [mixer.window for mixer in mixers]
    assert windows == [getattr(each, "sliding_window", window) for each in attentions]

    rotary = type(model.rotary_emb)(text)
    ropes = {(): mixers[0]}
    if len({mixer.rope for mixer in mixers} - {None}) > 1:
        ropes = {(kind,): mixer for kind, mixer in zip(text.layer_types, mixers, strict=True)}
    for kind, mixer in ropes.items():
        for last in (99, 4999):  # within longrope's original context, and beyond it
            position = torch.tensor([[last]])
            if hasattr(rotary, "mrope_section"):
                position = position.expand(3, 1, 1)
            cos, sin = rotary(torch.zeros(1), position, *kind)
            expected = torch.cat([each.flatten()[: mixer.rotary_dim // 2] for each in (cos, sin)])
            # A frequency may differ in its last bit, and the position multiplies that.
            actual = rotary_table(mixer.rope, mixer.rotary_dim, last + 1)[-1]
            torch.testing.assert_close(actual, expected, atol=last * 2**-22, rtol=0)


@pytest.mark.parametrize("name", real_sizes.PUBLISHED)
def test_sizes_windows_scales_and_angles_are_those_of_transformers(name):
    assert_read_as_transformers_does(real_sizes.PUBLISHED[name])


@pytest.mark.parametrize(
    "config, billions",
    [
        (real_sizes.MISTRAL_7B, 7.24),
        (real_sizes.LLAMA_2_13B, 13.0),
        (real_sizes.FALCON_40B, 41.3),
        (real_sizes.DEEPSEEK_V3, 671),
    ],
)
def test_planned_bytes_match_the_parameter_count(config, billions):
    assert layout_of(config).weight_bytes / 2 == pytest.approx(billions * 1e9, rel=0.002)
