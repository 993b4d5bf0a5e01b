"""Llama, from which the other families start, and its nearest relatives."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import Config
from accel.models.rope_config import read_rope, rope_settings
from accel.models.spec import ModelSpec, MoeSpec, Names, Rope


def plain(family: str, config: Config) -> ModelSpec:
    """What nearly every family spells alike."""
    settings = rope_settings(config)
    settings.require("partial_rotary_factor", 1)
    return sized(family, config, read_rope(settings))


def sized(family: str, config: Config, rope: Rope) -> ModelSpec:
    config.require("is_causal", True)
    hidden_size, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_dim = config.size("head_dim", max(1, hidden_size // heads))
    positions = config.size("max_position_embeddings")
    if rope.scaling == "yarn":  # Qwen's cards add the scaling and leave the limit as it was
        positions = max(positions, int(rope.original_positions * rope.factor))
    return ModelSpec(
        family=family,
        stored_dtype=config.stored_dtype(),
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden_size,
        intermediate_size=config.size("intermediate_size"),
        layers=config.size("num_hidden_layers"),
        max_positions=positions,
        tied_embeddings=config.switch("tie_word_embeddings"),
        heads=heads,
        kv_heads=config.size("num_key_value_heads", heads),
        head_dim=head_dim,
        rotary_dim=head_dim,
        rope=rope,
        attention_scale=head_dim**-0.5,
        activation=config.activation("hidden_act", "silu"),
        norm_eps=config.number("rms_norm_eps", 1e-6),
    )


def with_attention_bias(spec: ModelSpec, config: Config) -> ModelSpec:
    bias = config.switch("attention_bias")
    return replace(spec, qkv_bias=bias, attention_out_bias=bias)


def with_window(spec: ModelSpec, config: Config) -> ModelSpec:
    """The same window, if any, in every layer."""
    layers = config.windowed_layers(lambda layer: True)
    return replace(spec, window=config.optional_size("sliding_window"), windowed_layers=layers)


def llama(config: Config) -> ModelSpec:
    spec = plain("llama", config.with_defaults(max_position_embeddings=2048))
    return replace(with_attention_bias(spec, config), mlp_bias=config.switch("mlp_bias"))


def mistral(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
    return with_window(plain("mistral", config), config)


def mixtral(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, rms_norm_eps=1e-5, rope_theta=1e6)
    config.require("hidden_act", "silu")
    spec = with_window(plain("mixtral", config), config)
    experts = MoeSpec(
        layers=frozenset(range(spec.layers)),
        count=config.size("num_local_experts", 8),
        top_k=config.size("num_experts_per_tok", 2),
        inner=spec.intermediate_size,
    )
    names = Names(mlp="block_sparse_moe", gate_up=("w1", "w3"), down="w2")
    return replace(spec, experts=experts, names=names)


def phi3(config: Config) -> ModelSpec:
    config = config.with_defaults(rms_norm_eps=1e-5)
    settings = rope_settings(config)
    rope = read_rope(settings, renamed={"su": "longrope", "yarn": "longrope"})
    spec = with_window(sized("phi3", config, rope), config)
    return replace(
        spec,
        rotary_dim=int(spec.head_dim * settings.number("partial_rotary_factor", 1.0)),
        names=Names(qkv=("qkv_proj",), gate_up=("gate_up_proj",)),
    )
