"""Qwen3-Next, and Qwen3.5 to 3.8: gated delta nets, with gated attention in every fourth layer."""

from __future__ import annotations

from collections.abc import Callable

from accel.models.config import LINEAR, UNWINDOWED, Config
from accel.models.families import common
from accel.models.families.wrapper import PLAIN, placed
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.layers.recurrent import DeltaNetSpec
from accel.models.spec import Block, LayerSpec, ModelSpec, Names
from accel.values import Count, Several


def _hybrid(
    family: str, config: Config, feed_forward: Callable[[int], Block], interleaved: bool = False
) -> ModelSpec:
    config = config.with_defaults(head_dim=256, partial_rotary_factor=0.25)
    config.require("hidden_act", "silu")
    config.require("attn_output_gate", True)
    config.require("output_gate_type", "silu", "swish")
    config.require("use_sliding_window", False)
    attention = common.attention(
        config,
        qk_norm=True,
        output_gate=True,
        **common.partial_rope(config),
        **common.attention_bias(config),
    )
    delta_net = DeltaNetSpec(
        heads=config.size("linear_num_value_heads", 32),
        key_heads=config.size("linear_num_key_heads", 16),
        key_dim=config.size("linear_key_head_dim", 128),
        value_dim=config.size("linear_value_head_dim", 128),
        taps=config.size("linear_conv_kernel_dim", 4),
        interleaved=interleaved,
    )
    kinds = config.layer_kinds("layer_types", LINEAR, UNWINDOWED)
    every = config.size("full_attention_interval", 4)

    def layer(index: int) -> LayerSpec:
        attends = kinds[index] == UNWINDOWED if kinds else (index + 1) % every == 0
        return LayerSpec(attention if attends else delta_net, feed_forward(index))

    # A text model that is saved from its wrapper may keep the wrapper's names.
    names = placed(Names(unused=("mtp.",)), PLAIN)
    return common.decoder(family, config, layer, norm_offset=1.0, names=names)


def _moe(config: Config) -> MoeSpec:
    shared = config.size("shared_expert_intermediate_size")
    return MoeSpec(
        expert=MlpSpec(module=EACH_EXPERT, inner=config.size("moe_intermediate_size")),
        shared=MlpSpec(module="shared_expert", inner=shared),
        shared_gate="shared_expert_gate",
        count=config.size("num_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob", True),
    )


def qwen3_next(config: Config) -> ModelSpec:
    dense = config.get("mlp_only_layers", Several[Count], ())
    step, mlp = config.size("decoder_sparse_step", 1), common.mlp(config)
    moe = _moe(config) if config.count("num_experts") else mlp

    def feed_forward(layer: int) -> Block:
        return mlp if layer in dense or (layer + 1) % step else moe

    config = config.with_defaults(num_key_value_heads=2)
    return _hybrid("qwen3_next", config, feed_forward, interleaved=True)


def qwen3_5_text(config: Config) -> ModelSpec:
    mlp = common.mlp(config)
    return _hybrid("qwen3_5", config.with_defaults(num_key_value_heads=4), lambda layer: mlp)


def qwen3_5_moe_text(config: Config) -> ModelSpec:
    config.require("norm_topk_prob", True)
    config.require("mlp_only_layers", [])
    moe = _moe(config)
    return _hybrid("qwen3_5_moe", config.with_defaults(num_key_value_heads=2), lambda layer: moe)
