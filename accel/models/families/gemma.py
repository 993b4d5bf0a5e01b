"""Gemma 2, and the text model of Gemma 3."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import UNWINDOWED, WINDOWED, Config
from accel.models.families import common
from accel.models.rope_config import read_rope, rope_settings
from accel.models.spec import LayerSpec, ModelSpec, Rope


def _gemma(
    family: str,
    config: Config,
    unwindowed_every: int,
    qk_norm: bool = False,
    windowed_rope: Rope | None = None,
) -> ModelSpec:
    # The published configs leave out whatever equals these.
    config = config.with_defaults(
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        sliding_window=4096,
        tie_word_embeddings=True,
    )
    config.require("use_bidirectional_attention", False)
    full = common.attention(
        config,
        scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        soft_cap=config.optional_number("attn_logit_softcapping"),
        qk_norm=qk_norm,
        **common.attention_bias(config),
    )
    window = config.optional_size("sliding_window")
    sliding = replace(full, window=window, rope=windowed_rope or full.rope)
    windowed = config.windowed_layers(lambda layer: (layer + 1) % unwindowed_every > 0)
    mlp = common.mlp(config, activation=config.activation("hidden_activation", "gelu_pytorch_tanh"))

    def layer(index: int) -> LayerSpec:
        return LayerSpec(
            sliding if index in windowed else full,
            mlp,
            feed_forward_norm="pre_feedforward_layernorm",
            output_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
        )

    return common.decoder(
        family,
        config,
        layer,
        norm_offset=1.0,
        embedding_scale=config.size("hidden_size") ** 0.5,
        logit_cap=config.optional_number("final_logit_softcapping"),
    )


def gemma2(config: Config) -> ModelSpec:
    caps = config.with_defaults(attn_logit_softcapping=50.0, final_logit_softcapping=30.0)
    return _gemma("gemma2", caps, unwindowed_every=2)


def gemma3_text(config: Config) -> ModelSpec:
    config = config.with_defaults(vocab_size=262_208, max_position_embeddings=2**17, rope_theta=1e6)
    config.require("attn_logit_softcapping")
    ropes = config.section("rope_parameters")
    unwindowed = Config({**config.values, "rope_parameters": ropes.values.get(UNWINDOWED)})
    windowed = Config(
        {
            "rope_parameters": ropes.values.get(WINDOWED),
            "rope_theta": config.values.get("rope_local_base_freq"),
            "max_position_embeddings": config.values["max_position_embeddings"],
        }
    )
    every = config.size("sliding_window_pattern", 6)
    return _gemma("gemma3", unwindowed, every, True, read_rope(rope_settings(windowed)))
