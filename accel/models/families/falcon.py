"""Falcon 7B and 40B, with today's config keys or those that they were first published with."""

from __future__ import annotations

from accel.models.config import Config, unsupported
from accel.models.families import common
from accel.models.layers.mlp import MlpSpec
from accel.models.spec import LayerSpec, ModelSpec, Names

_NAMES = Names(
    embedding="transformer.word_embeddings", layers="transformer.h", final_norm="transformer.ln_f"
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
    is_40b = config.switch("new_decoder_architecture")
    parallel, bias = config.switch("parallel_attn", True), config.switch("bias")
    if is_40b and not parallel:
        raise unsupported("new_decoder_architecture without parallel_attn")

    heads = config.size("num_attention_heads")
    kv_heads = 1 if config.switch("multi_query", True) else heads
    norms = LayerSpec.mixer_norm, None if parallel else LayerSpec.feed_forward_norm
    if is_40b:
        kv_heads = config.size("num_kv_heads", heads)
        if config.size("num_ln_in_parallel_attn", 2) == 2:
            norms = "ln_attn", "ln_mlp"
    attention = common.attention(
        config,
        module="self_attention",
        qkv=("query_key_value",),
        fused_qkv="by-kv-head",
        out="dense",
        kv_heads=kv_heads,
        qkv_bias=bias,
        out_bias=bias,
    )
    inner = config.size("ffn_hidden_size", 4 * config.size("hidden_size"))
    mlp = MlpSpec(
        gate_up=("dense_h_to_4h",),
        down="dense_4h_to_h",
        inner=config.size("intermediate_size", inner),
        activation=config.activation("activation", "gelu"),
        gated=False,
        bias=bias,
    )
    layer = LayerSpec(attention, mlp, *norms, parallel=parallel)
    return common.decoder(
        "falcon",
        config,
        lambda index: layer,
        names=_NAMES,
        norm_eps=config.number("layer_norm_epsilon", 1e-5),
        centered_norms=True,
    )


def first_falcon_40b(config: Config) -> ModelSpec:
    return falcon(config.with_defaults(new_decoder_architecture=True))
