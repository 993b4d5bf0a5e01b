"""DeepSeek-V3, and the models in its shape: Kimi K2 and GLM-4.7-Flash."""

from __future__ import annotations

from collections.abc import Container

from accel.models.config import Config
from accel.models.families import common
from accel.models.layers.mla import MlaSpec
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.rope_config import rope_settings, yarn_gain
from accel.models.spec import LayerSpec, ModelSpec, Names


def deepseek_v3(config: Config) -> ModelSpec:
    return _deepseek("deepseek_v3", config, range(config.count("first_k_dense_replace", 3)))


def glm4_moe_lite(config: Config) -> ModelSpec:
    config = config.with_defaults(
        q_lora_rank=768, n_group=1, topk_group=1, routed_scaling_factor=1.8, rms_norm_eps=1e-5
    )
    return _deepseek("glm4_moe_lite", config, dense_layers(config, 1))


def dense_layers(config: Config, usual_count: int) -> list[int]:
    first = config.count("first_k_dense_replace", usual_count)
    kinds = config.layer_kinds("mlp_layer_types", "dense", "sparse") or ["dense"] * first
    return [layer for layer, kind in enumerate(kinds) if kind == "dense"]


def _deepseek(family: str, config: Config, dense: Container[int]) -> ModelSpec:
    config = with_synonyms(config).with_defaults(q_lora_rank=1536)
    attention, mlp, experts = mla(config), common.mlp(config), moe(config)
    return common.decoder(
        family,
        config,
        lambda layer: LayerSpec(attention, mlp if layer in dense else experts),
        names=names(config),
    )


def with_synonyms(config: Config) -> Config:
    return config.with_synonyms(
        n_routed_experts="num_local_experts", num_nextn_predict_layers="num_mtp_layers"
    )


def names(config: Config) -> Names:
    """The layers that predict further tokens serve training and speculation only."""
    layers = config.size("num_hidden_layers")
    extra = range(layers, layers + config.count("num_nextn_predict_layers", 1))
    return Names(unused=tuple(f"model.layers.{layer}." for layer in extra))


def mla(config: Config) -> MlaSpec:
    rope, unrotated = common.whole_head_rope(config), config.size("qk_nope_head_dim")
    head_dim = unrotated + config.size("qk_rope_head_dim")
    gain = yarn_gain(rope.factor, rope_settings(config).values.get("mscale_all_dim") or 0.0)
    return MlaSpec(
        heads=config.size("num_attention_heads"),
        head_dim=head_dim,
        scale=head_dim**-0.5 * gain**2,
        rope=rope,
        unrotated=unrotated,
        query_rank=config.optional_size("q_lora_rank"),
        kv_rank=config.size("kv_lora_rank"),
        value_head_dim=config.size("v_head_dim"),
        interleaved=config.switch("rope_interleave", True),
        **common.attention_bias(config),
    )


def moe(config: Config) -> MoeSpec:
    config.require("hidden_act", "silu")
    config.require("scoring_func", "sigmoid")
    config.require("topk_method", "noaux_tc")
    config.require("moe_layer_freq", 1)
    inner, shared = config.size("moe_intermediate_size"), config.count("n_shared_experts", 1)
    return MoeSpec(
        expert=MlpSpec(module=EACH_EXPERT, inner=inner),
        shared=MlpSpec(module="shared_experts", inner=inner * shared) if shared else None,
        count=config.size("n_routed_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 2.5),
        sigmoid=True,
        groups=config.size("n_group", 8),
        top_groups=config.size("topk_group", 4),
    )
