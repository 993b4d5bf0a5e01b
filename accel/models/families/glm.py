"""GLM-4.5 to 4.7."""

from __future__ import annotations

from accel.models.config import Config
from accel.models.families import common, deepseek
from accel.models.spec import LayerSpec, ModelSpec


def glm4_moe(config: Config) -> ModelSpec:
    config = deepseek.with_synonyms(config).with_defaults(
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        partial_rotary_factor=0.5,
        routed_scaling_factor=1.0,
        n_group=1,
        topk_group=1,
    )
    attention = common.attention(
        config,
        qkv_bias=config.switch("attention_bias"),
        qk_norm=config.switch("use_qk_norm"),
        **common.partial_rope(config),
    )
    mlp, moe = common.mlp(config), deepseek.moe(config)
    first_sparse = config.count("first_k_dense_replace", 1)
    return common.decoder(
        "glm4_moe",
        config,
        lambda layer: LayerSpec(attention, mlp if layer < first_sparse else moe),
        names=deepseek.names(config),
    )
