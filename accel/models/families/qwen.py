"""Qwen2, Qwen3 and Qwen3-MoE."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import Config
from accel.models.families.llama import plain, with_attention_bias
from accel.models.spec import ModelSpec, MoeSpec
from accel.values import Count, Several


def _qwen(family: str, config: Config, first_windowed: int) -> ModelSpec:
    config.require("dual_chunk_attention_config")
    spec = plain(family, config)
    if not config.switch("use_sliding_window"):
        return spec
    return replace(
        spec,
        window=config.with_defaults(sliding_window=4096).optional_size("sliding_window"),
        windowed_layers=config.windowed_layers(lambda layer: layer >= first_windowed),
    )


def qwen2(config: Config) -> ModelSpec:
    return replace(_qwen("qwen2", config, config.count("max_window_layers", 28)), qkv_bias=True)


def qwen3(config: Config) -> ModelSpec:
    spec = _qwen("qwen3", config.with_defaults(head_dim=128), config.count("max_window_layers", 28))
    return replace(with_attention_bias(spec, config), qk_norm=True)


def qwen3_moe(config: Config) -> ModelSpec:
    config = config.with_synonyms(num_experts="num_local_experts")
    config.require("hidden_act", "silu")
    spec = with_attention_bias(_qwen("qwen3_moe", config, first_windowed=0), config)
    dense = config.get("mlp_only_layers", Several[Count], ())
    step = config.size("decoder_sparse_step", 1)
    experts = MoeSpec(
        layers=frozenset(range(step - 1, spec.layers, step)).difference(dense),
        count=config.size("num_experts"),
        top_k=config.size("num_experts_per_tok"),
        inner=config.size("moe_intermediate_size"),
        normalize=config.switch("norm_topk_prob"),
    )
    return replace(spec, qk_norm=True, experts=experts)
