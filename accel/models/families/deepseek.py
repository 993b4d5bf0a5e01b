"""DeepSeek-V3."""

from __future__ import annotations

from dataclasses import replace

from accel.models.config import Config
from accel.models.families.llama import plain, with_attention_bias
from accel.models.rope_config import rope_settings, yarn_gain
from accel.models.spec import Mla, ModelSpec, MoeSpec, Names


def deepseek_v3(config: Config) -> ModelSpec:
    config = config.with_synonyms(
        n_routed_experts="num_local_experts", num_nextn_predict_layers="num_mtp_layers"
    ).with_defaults(q_lora_rank=1536)
    config.require("hidden_act", "silu")
    config.require("scoring_func", "sigmoid")
    config.require("topk_method", "noaux_tc")
    config.require("moe_layer_freq", 1)
    spec = with_attention_bias(plain("deepseek_v3", config), config)

    latent = Mla(
        query_rank=config.optional_size("q_lora_rank"),
        kv_rank=config.size("kv_lora_rank"),
        plain_dim=config.size("qk_nope_head_dim"),
        value_dim=config.size("v_head_dim"),
        interleaved=config.switch("rope_interleave", True),
    )
    rotary_dim = config.size("qk_rope_head_dim")
    head_dim = latent.plain_dim + rotary_dim
    gain = yarn_gain(spec.rope.factor, rope_settings(config).values.get("mscale_all_dim") or 0.0)
    inner = config.size("moe_intermediate_size")
    experts = MoeSpec(
        layers=frozenset(range(config.count("first_k_dense_replace", 3), spec.layers)),
        count=config.size("n_routed_experts"),
        top_k=config.size("num_experts_per_tok"),
        inner=inner,
        normalize=config.switch("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 2.5),
        sigmoid=True,
        groups=config.size("n_group", 8),
        top_groups=config.size("topk_group", 4),
        shared_inner=inner * config.count("n_shared_experts", 1),
    )
    # The layers that predict further tokens serve training and speculation only.
    extra = range(spec.layers, spec.layers + config.count("num_nextn_predict_layers", 1))
    return replace(
        spec,
        names=Names(unused=tuple(f"model.layers.{layer}." for layer in extra)),
        kv_heads=1,
        head_dim=head_dim,
        rotary_dim=rotary_dim,
        attention_scale=head_dim**-0.5 * gain**2,
        latent=latent,
        experts=experts,
    )
