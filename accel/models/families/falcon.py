"""Falcon 7B and 40B, with today's config keys or those that they were first published with."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import Config, unsupported
from accel.models.families.llama import plain
from accel.models.spec import ModelSpec, Names

_NAMES = Names(
    embedding="transformer.word_embeddings",
    layers="transformer.h",
    final_norm="transformer.ln_f",
    attention="self_attention",
    qkv=("query_key_value",),
    fused_qkv="by-kv-head",
    attention_out="dense",
    gate_up=("dense_h_to_4h",),
    down="dense_4h_to_h",
)


def falcon(config: Config) -> ModelSpec:
    config = config.with_synonyms(
        hidden_size="n_embed",
        num_hidden_layers="n_layer",
        num_attention_heads="n_head",
        num_kv_heads="n_head_kv",
    ).with_defaults(max_position_embeddings=2048, tie_word_embeddings=True)
    config.require("alibi", False)
    config.require("apply_residual_connection_post_layernorm", False)
    inner = config.size("ffn_hidden_size", 4 * config.size("hidden_size"))
    spec = plain("falcon", config.with_defaults(intermediate_size=inner))

    is_40b, parallel = (
        config.switch("new_decoder_architecture"),
        config.switch("parallel_attn", True),
    )
    if is_40b and not parallel:
        raise unsupported("new_decoder_architecture without parallel_attn")
    kv_heads = 1 if config.switch("multi_query", True) else spec.heads
    names = replace(_NAMES, mlp_norm=None) if parallel else _NAMES
    if is_40b:
        kv_heads = config.size("num_kv_heads", spec.heads)
        if config.size("num_ln_in_parallel_attn", 2) == 2:
            names = replace(_NAMES, attention_norm="ln_attn", mlp_norm="ln_mlp")
    bias = config.switch("bias")
    return replace(
        spec,
        names=names,
        kv_heads=kv_heads,
        qkv_bias=bias,
        attention_out_bias=bias,
        activation=config.activation("activation", "gelu"),
        gated=False,
        mlp_bias=bias,
        parallel_blocks=parallel,
        norm_eps=config.number("layer_norm_epsilon", 1e-5),
        centered_norms=True,
    )


def first_falcon_40b(config: Config) -> ModelSpec:
    return falcon(config.with_defaults(new_decoder_architecture=True))
