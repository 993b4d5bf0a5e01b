"""Granite 3 and 4.1."""

from __future__ import annotations

from typing import Any

from accel.models.config import Config
from accel.models.families import common
from accel.models.spec import LayerSpec, ModelSpec


def granite(config: Config) -> ModelSpec:
    config = config.with_defaults(max_position_embeddings=2048)
    scale = config.number("attention_multiplier", 1.0)
    attention = common.attention(config, scale=scale, **common.attention_bias(config))
    layer = LayerSpec(attention, common.mlp(config, bias=config.switch("mlp_bias")))
    return common.decoder("granite", config, lambda index: layer, **multipliers(config))


def multipliers(config: Config) -> dict[str, Any]:
    """Those that are fields of `ModelSpec`."""
    return {
        "embedding_scale": config.number("embedding_multiplier", 1.0),
        "update_scale": config.number("residual_multiplier", 1.0),
        "logit_scale": 1 / config.number("logits_scaling", 1.0),
    }
