"""MiniMax M2."""

from __future__ import annotations

from accel.checkpoints.naming import MIXTRAL_RENAMES
from accel.models.config import Config, unsupported
from accel.models.families import common
from accel.models.layers.attention_variants import JointNormAttention
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.spec import LayerSpec, ModelSpec, Names
from accel.values import Count, Several

_FULL_ATTENTION = 1


def minimax_m2(config: Config) -> ModelSpec:
    config = config.with_synonyms(num_local_experts="num_experts").with_defaults(
        num_key_value_heads=8, head_dim=128, rope_theta=5e6
    )
    config.require("hidden_act", "silu")
    config.require("scoring_func", "sigmoid")
    config.require("qk_norm_type", "per_layer")
    config.require("use_qk_norm", True)
    config.require("use_routing_bias", True)
    config.require("shared_intermediate_size", 0)
    config.require("sliding_window")
    if others := set(config.get("attn_type_list", Several[Count], ())) - {_FULL_ATTENTION}:
        raise unsupported(f"{min(others)} in attn_type_list", _FULL_ATTENTION)
    head_dim = config.size("head_dim")
    rotated = config.size("rotary_dim", head_dim) / head_dim
    rope = common.partial_rope(config.with_defaults(partial_rotary_factor=rotated))
    moe = MoeSpec(
        module="block_sparse_moe",
        choice_bias="e_score_correction_bias",
        expert=common.mlp(config, module=EACH_EXPERT, gate_up=("w1", "w3"), down="w2"),
        count=config.size("num_local_experts"),
        top_k=config.size("num_experts_per_tok"),
        sigmoid=True,
    )
    layer = LayerSpec(JointNormAttention(**vars(common.attention(config, **rope))), moe)
    names = Names(renames=MIXTRAL_RENAMES)
    return common.decoder("minimax_m2", config, lambda index: layer, names=names)
