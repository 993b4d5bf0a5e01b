"""gpt-oss."""

from __future__ import annotations

from dataclasses import replace

from accel.checkpoints.naming import expert_stack
from accel.models.config import Config
from accel.models.families import common
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.spec import LayerSpec, ModelSpec, Names

_STACKS = (
    expert_stack(
        "gate_up_proj", "gate_proj.weight", "up_proj.weight", interleaved=True, transposed=True
    ),
    expert_stack("gate_up_proj_bias", "gate_proj.bias", "up_proj.bias", interleaved=True),
    expert_stack("down_proj", "down_proj.weight", transposed=True),
    expert_stack("down_proj_bias", "down_proj.bias"),
)
_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}


def gpt_oss(config: Config) -> ModelSpec:
    config = config.with_synonyms(num_local_experts="num_experts").with_defaults(
        torch_dtype="bfloat16",  # the published configs name none
        head_dim=64,
        num_key_value_heads=8,
        sliding_window=128,
        attention_bias=True,
        rms_norm_eps=1e-5,
        rope_theta=150_000,
        rope_parameters=_YARN,
    )
    config.require("hidden_act", "silu")
    attention = common.attention(config, sinks=True, **common.attention_bias(config))
    window = common.windows(config, lambda layer: layer % 2 == 0)
    expert = common.mlp(
        config,
        module=EACH_EXPERT,
        activation="clamped-swiglu",
        cap=config.number("swiglu_limit", 7.0),
        slope=config.number("swiglu_alpha", 1.702),
        bias=True,
    )
    moe = MoeSpec(
        router="router",
        router_bias=True,
        expert=expert,
        count=config.size("num_local_experts"),
        top_k=config.size("num_experts_per_tok", 4),
    )
    return common.decoder(
        "gpt_oss",
        config,
        lambda layer: LayerSpec(replace(attention, window=window(layer)), moe),
        names=Names(stacks=_STACKS),
    )
