"""Ministral 3 and Devstral 2."""

from __future__ import annotations

from accel.models.config import Config, unsupported
from accel.models.families import common
from accel.models.layers.attention_variants import ScaledQueryAttention
from accel.models.rope_config import rope_settings
from accel.models.spec import LayerSpec, ModelSpec, QueryGain


def ministral3(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, head_dim=128, rms_norm_eps=1e-5)
    config.require("layer_types")
    settings = rope_settings(config)
    attention = common.attention(config, window=config.optional_size("sliding_window"))
    if settings.values.get("llama_4_scaling_beta") != 0:
        if attention.rope and attention.rope.scaling == "longrope":
            raise unsupported("llama_4_scaling_beta with longrope")
        period = settings.size("original_max_position_embeddings")
        gain = QueryGain(settings.number("llama_4_scaling_beta"), period)
        attention = ScaledQueryAttention(**vars(attention), gain=gain)
    layer = LayerSpec(attention, common.mlp(config))
    return common.decoder("ministral3", config, lambda index: layer)
