"""SmolLM3."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import Config, invalid_config
from accel.models.families import common
from accel.models.spec import LayerSpec, ModelSpec
from accel.values import Count, Several


def smollm3(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=4, rope_theta=2e6, tie_word_embeddings=True)
    layers, every = config.size("num_hidden_layers"), config.size("no_rope_layer_interval", 4)
    # Despite the key's name, it has 0 for a layer without RoPE.
    usual = [(layer + 1) % every for layer in range(layers)]
    rotates = config.get("no_rope_layers", Several[Count], usual)
    if len(rotates) < layers:
        raise invalid_config(f"no_rope_layers lists {len(rotates)} of {layers} layers.")
    slides = config.switch("use_sliding_window")
    window = common.windows(config, lambda layer: slides and not rotates[layer])
    attention = common.attention(config, **common.attention_bias(config))
    mlp = common.mlp(config, bias=config.switch("mlp_bias"))

    def layer(index: int) -> LayerSpec:
        rope = attention.rope if rotates[index] else None
        return LayerSpec(replace(attention, rope=rope, window=window(index)), mlp)

    return common.decoder("smollm3", config, layer)
