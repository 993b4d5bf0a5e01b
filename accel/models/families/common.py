"""What nearly every family's config spells alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from accel.models.config import Config, unsupported
from accel.models.layers.attention import AttentionSpec
from accel.models.layers.mlp import MlpSpec
from accel.models.rope_config import read_rope, rope_settings
from accel.models.spec import LayerSpec, ModelSpec, Rope


def decoder(
    family: str, config: Config, layer: Callable[[int], LayerSpec], **fields: Any
) -> ModelSpec:
    """`layer` gives each layer by its index, and `fields` are those of `ModelSpec`."""
    config.require("is_causal", True)
    spec = ModelSpec(
        family=family,
        stored_dtype=config.stored_dtype(),
        vocab_size=config.size("vocab_size"),
        hidden_size=config.size("hidden_size"),
        layers=tuple(map(layer, range(config.size("num_hidden_layers")))),
        max_positions=config.size("max_position_embeddings"),
        tied_embeddings=config.switch("tie_word_embeddings"),
        norm_eps=config.number("rms_norm_eps", 1e-6),
    )
    # Qwen's cards add the scaling and leave the limit as it was.
    stretched = [
        int(rope.original_positions * rope.factor)
        for block in spec.blocks
        for rope in block.ropes
        if rope.scaling == "yarn"
    ]
    return replace(spec, **{"max_positions": max([spec.max_positions, *stretched]), **fields})


def whole_head_rope(config: Config) -> Rope:
    settings = rope_settings(config)
    settings.require("partial_rotary_factor", 1)
    return read_rope(settings)


def partial_rope(config: Config) -> dict[str, Any]:
    """The fields of an attention that rotates `partial_rotary_factor` of each head."""
    settings, size = rope_settings(config), head_dim(config)
    if read_rope(settings).turning != 1:
        raise unsupported("proportional rope in this family")
    rotated = int(size * settings.number("partial_rotary_factor", 1.0))
    return {"rope": read_rope(settings), "unrotated": size - rotated}


def head_dim(config: Config) -> int:
    even = config.size("hidden_size") // config.size("num_attention_heads")
    return config.size("head_dim", max(1, even))


def attention(config: Config, **fields: Any) -> AttentionSpec:
    """`fields` are those of `AttentionSpec`. Without a `rope`, the whole head is rotated."""
    heads = config.size("num_attention_heads")
    usual: dict[str, Any] = {
        "heads": heads,
        "kv_heads": config.size("num_key_value_heads", heads),
        "head_dim": head_dim(config),
        "scale": head_dim(config) ** -0.5,
        "rope": None if "rope" in fields else whole_head_rope(config),
    }
    return AttentionSpec(**{**usual, **fields})


def attention_bias(config: Config) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "out_bias"), config.switch("attention_bias"))


def windows(config: Config, otherwise: Callable[[int], bool]) -> Callable[[int], int | None]:
    """Each layer's window: by `layer_types`, or else in the layers that `otherwise` picks."""
    window, layers = config.optional_size("sliding_window"), config.windowed_layers(otherwise)
    return lambda layer: window if layer in layers else None


def mlp(config: Config, **fields: Any) -> MlpSpec:
    usual: dict[str, Any] = {
        "inner": config.size("intermediate_size"),
        "activation": config.activation("hidden_act", "silu"),
    }
    return MlpSpec(**{**usual, **fields})
