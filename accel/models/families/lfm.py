"""LFM2 and LFM2.5, dense and with experts: short convolutions, with attention in a few layers."""

from __future__ import annotations

from collections.abc import Callable

from accel.checkpoints.naming import NUMBERED_EXPERTS
from accel.models.config import UNWINDOWED, Config
from accel.models.families import common
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.layers.recurrent import ShortConvolutionSpec
from accel.models.spec import Block, LayerSpec, ModelSpec, Names
from accel.values import Count, Several

_CONVOLUTION = "conv"


def _lfm(family: str, config: Config, feed_forward: Callable[[int], Block]) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, rope_theta=1e6)
    for key in ("use_pos_enc", "block_use_swiglu"):
        config.require(key, True)
    attention = common.attention(
        config, out="out_proj", qk_norm=True, head_norms=("q_layernorm", "k_layernorm")
    )
    convolution = ShortConvolutionSpec(
        width=config.size("hidden_size"),
        taps=config.size("conv_L_cache", 3),
        convolution_bias=config.switch("conv_bias"),
    )
    attending = config.get(
        "full_attn_idxs", Several[Count], range(config.size("num_hidden_layers"))
    )
    if kinds := config.layer_kinds("layer_types", _CONVOLUTION, UNWINDOWED):
        attending = [index for index, kind in enumerate(kinds) if kind == UNWINDOWED]

    def layer(index: int) -> LayerSpec:
        mixer = attention if index in attending else convolution
        return LayerSpec(mixer, feed_forward(index), "operator_norm", "ffn_norm")

    return common.decoder(
        family,
        config,
        layer,
        names=Names(final_norm="model.embedding_norm", renames=NUMBERED_EXPERTS),
        norm_eps=config.number("norm_eps", 1e-5),
        tied_embeddings=config.switch("tie_embedding", config.switch("tie_word_embeddings", True)),
    )


def _mlp(inner: int, module: str = "feed_forward") -> MlpSpec:
    return MlpSpec(module=module, gate_up=("w1", "w3"), down="w2", inner=inner)


def lfm2(config: Config) -> ModelSpec:
    config = config.with_defaults(block_ffn_dim_multiplier=1.0)
    inner = config.size("block_ff_dim" if config.has("block_ff_dim") else "intermediate_size")
    if config.switch("block_auto_adjust_ff_dim", True):
        inner = 2 * inner // 3
        if factor := config.optional_number("block_ffn_dim_multiplier"):
            multiple = config.size("block_multiple_of", 256)
            inner = -(-int(factor * inner) // multiple) * multiple
    mlp = _mlp(inner)
    return _lfm("lfm2", config, lambda layer: mlp)


def lfm2_moe(config: Config) -> ModelSpec:
    config.require("use_expert_bias", True)
    mlp, first_sparse = _mlp(config.size("intermediate_size")), config.count("num_dense_layers", 2)
    moe = MoeSpec(
        module="feed_forward",
        choice_bias="expert_bias",
        expert=_mlp(config.size("moe_intermediate_size"), EACH_EXPERT),
        count=config.size("num_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 1.0),
        sigmoid=True,
    )
    return _lfm("lfm2_moe", config, lambda layer: mlp if layer < first_sparse else moe)
