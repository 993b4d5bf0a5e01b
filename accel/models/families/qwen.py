"""Qwen2, Qwen3 and Qwen3-MoE, and the text models of their vision wrappers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from accel.models.config import Config
from accel.models.families import common
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.spec import Block, LayerSpec, ModelSpec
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


def qwen3_moe(config: Config) -> ModelSpec:
    config = config.with_synonyms(num_experts="num_local_experts")
    config.require("hidden_act", "silu")
    dense = config.get("mlp_only_layers", Several[Count], ())
    step, mlp = config.size("decoder_sparse_step", 1), common.mlp(config)
    moe = MoeSpec(
        expert=MlpSpec(module=EACH_EXPERT, inner=config.size("moe_intermediate_size")),
        count=config.size("num_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob"),
    )

    def feed_forward(layer: int) -> Block:
        return mlp if layer in dense or (layer + 1) % step else moe

    bias = common.attention_bias(config)
    return _qwen("qwen3_moe", config, 0, feed_forward, qk_norm=True, **bias)


def qwen2_5_vl_text(config: Config) -> ModelSpec:
    return qwen2(config.with_defaults(rope_theta=1e6, rms_norm_eps=1e-5, max_window_layers=80))


def qwen3_vl_text(config: Config) -> ModelSpec:
    config.require("use_sliding_window", False)
    return qwen3(config.with_defaults(rope_theta=5e5))
