"""Llama and its nearest relatives."""

from __future__ import annotations

from dataclasses import replace

from accel.checkpoints.naming import MIXTRAL_RENAMES
from accel.models.config import Config
from accel.models.families import common
from accel.models.layers.attention import AttentionSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.rope_config import read_rope, rope_settings
from accel.models.spec import Block, LayerSpec, ModelSpec, Names


def llama(config: Config) -> ModelSpec:
    config = config.with_defaults(max_position_embeddings=2048)
    attention = common.attention(config, **common.attention_bias(config))
    layer = LayerSpec(attention, common.mlp(config, bias=config.switch("mlp_bias")))
    return common.decoder("llama", config, lambda index: layer)


def mistral(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
    return _windowed("mistral", config, common.attention(config), common.mlp(config))


def mixtral(config: Config) -> ModelSpec:
    config = config.with_defaults(num_key_value_heads=8, rms_norm_eps=1e-5, rope_theta=1e6)
    moe = MoeSpec(
        module="block_sparse_moe",
        expert=common.mlp(config, module=EACH_EXPERT, gate_up=("w1", "w3"), down="w2"),
        count=config.size("num_local_experts", 8),
        top_k=config.size("num_experts_per_tok", 2),
    )
    spec = _windowed("mixtral", config, common.attention(config), moe)
    return replace(spec, names=Names(renames=MIXTRAL_RENAMES))


def phi3(config: Config) -> ModelSpec:
    config = config.with_defaults(rms_norm_eps=1e-5)
    settings, head_dim = rope_settings(config), common.head_dim(config)
    settings.require("rope_type", "default", "linear", "llama3", "longrope", "su", "yarn")
    attention = common.attention(
        config,
        qkv=("qkv_proj",),
        rope=read_rope(settings, renamed={"su": "longrope", "yarn": "longrope"}),
        unrotated=head_dim - int(head_dim * settings.number("partial_rotary_factor", 1.0)),
    )
    return _windowed("phi3", config, attention, common.mlp(config, gate_up=("gate_up_proj",)))


def _windowed(family: str, config: Config, attention: AttentionSpec, mlp: Block) -> ModelSpec:
    """With the config's window, if it has one, in every layer."""
    window = common.windows(config, lambda layer: True)
    return common.decoder(
        family, config, lambda layer: LayerSpec(replace(attention, window=window(layer)), mlp)
    )
