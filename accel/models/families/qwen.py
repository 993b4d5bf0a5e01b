"""Qwen2 and Qwen3, dense or with experts, and the text models of their vision wrappers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from accel.checkpoints.naming import USUAL_STACKS
from accel.models.config import Config
from accel.models.families import common
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.spec import Block, LayerSpec, ModelSpec, Names
from accel.values import Count, Several


def _qwen(
    family: str,
    config: Config,
    first_windowed: int,
    feed_forward: Callable[[int], Block],
    **fields: Any,
) -> ModelSpec:
    """`fields` are those of the attention."""
    config.require("dual_chunk_attention_config")
    attention, window = common.attention(config, **fields), None
    if config.switch("use_sliding_window"):
        sized = config.with_defaults(sliding_window=4096)
        window = common.windows(sized, lambda layer: layer >= first_windowed)

    def layer(index: int) -> LayerSpec:
        own = replace(attention, window=window(index)) if window else attention
        return LayerSpec(own, feed_forward(index))

    return common.decoder(family, config, layer)


def qwen2(config: Config) -> ModelSpec:
    first, mlp = config.count("max_window_layers", 28), common.mlp(config)
    return _qwen("qwen2", config, first, lambda layer: mlp, qkv_bias=True)


def qwen3(config: Config) -> ModelSpec:
    config = config.with_defaults(head_dim=128)
    first, mlp = config.count("max_window_layers", 28), common.mlp(config)
    bias = common.attention_bias(config)
    return _qwen("qwen3", config, first, lambda layer: mlp, qk_norm=True, **bias)


def qwen2_moe(config: Config) -> ModelSpec:
    config.require("use_sliding_window", False)
    bias = config.switch("qkv_bias", True)
    return _qwen("qwen2_moe", config, 0, feed_forwards(config, shares=True), qkv_bias=bias)


def qwen3_moe(config: Config) -> ModelSpec:
    bias = common.attention_bias(config)
    return _qwen("qwen3_moe", config, 0, feed_forwards(config), qk_norm=True, **bias)


def feed_forwards(config: Config, shares: bool = False) -> Callable[[int], Block]:
    """Each layer's experts, or its dense MLP. With `shares`, a gated shared expert joins them."""
    config = config.with_synonyms(num_experts="num_local_experts")
    dense = config.get("mlp_only_layers", Several[Count], ())
    step, activation = (
        config.size("decoder_sparse_step", 1),
        config.activation("hidden_act", "silu"),
    )

    def mlp(module: str, size: str) -> MlpSpec:
        return MlpSpec(module=module, inner=config.size(size), activation=activation)

    moe = MoeSpec(
        expert=mlp(EACH_EXPERT, "moe_intermediate_size"),
        shared=mlp("shared_expert", "shared_expert_intermediate_size") if shares else None,
        shared_gate="shared_expert_gate" if shares else None,
        count=config.size("num_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob"),
    )
    return lambda layer: common.mlp(config) if layer in dense or (layer + 1) % step else moe


def qwen2_5_vl_text(config: Config) -> ModelSpec:
    return qwen2(config.with_defaults(rope_theta=1e6, rms_norm_eps=1e-5, max_window_layers=80))


def qwen3_vl_text(config: Config) -> ModelSpec:
    config.require("use_sliding_window", False)
    return qwen3(config.with_defaults(rope_theta=5e5))


def qwen3_vl_moe_text(config: Config) -> ModelSpec:
    config.require("use_sliding_window", False)
    config.require("norm_topk_prob", True)
    spec = qwen3_moe(config.with_defaults(rope_theta=5e5, norm_topk_prob=True))
    # They were published transposed, and transformers 5 saves them as they are used.
    gate_up, _, down = USUAL_STACKS
    stacks = (
        replace(gate_up, transposed=True, columns=spec.hidden_size),
        replace(down, transposed=True, columns=config.size("moe_intermediate_size")),
    )
    return replace(spec, names=Names(stacks=stacks))
