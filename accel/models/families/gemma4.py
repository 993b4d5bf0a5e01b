"""The text model of Gemma 4."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from accel.models.config import UNWINDOWED, WINDOWED, Config, invalid_config, unsupported
from accel.models.families import common
from accel.models.layers.attention import AttentionSpec
from accel.models.layers.dense_and_experts import DenseAndExperts
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.rope_config import read_rope, rope_settings
from accel.models.spec import Block, LayerSpec, ModelSpec, Names, Rope

_ROPES = {
    WINDOWED: {"rope_theta": 1e4},
    UNWINDOWED: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
_UNWINDOWED_EVERY = 6
#: What `per_layer_config` may change.
_PER_LAYER_KEYS = "head_dim", "num_key_value_heads"
#: A layer that reads another's cache may still have these in the checkpoint.
_KV_MODULES = "k_proj", "v_proj", "k_norm"
#: Checkpoints that were quantized for vLLM may have its name for the experts.
_RENAMES = ((r"\.moe\.experts\.", ".experts."),)


def gemma4_text(config: Config) -> ModelSpec:
    config = config.with_defaults(
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        sliding_window=512,
        tie_word_embeddings=True,
        hidden_size_per_layer_input=256,
    )
    config.require("use_bidirectional_attention", "vision", False)
    config.require("attn_logit_softcapping")
    input_width = config.count("hidden_size_per_layer_input", 0)
    if input_width:
        config.require("vocab_size_per_layer_input", config.size("vocab_size"))
        config.require("hidden_activation", "gelu_pytorch_tanh")
    mixers = _mixers(config)
    sharing = [index for index, mixer in enumerate(mixers) if mixer.kv_layer is not None]

    def layer(index: int) -> LayerSpec:
        return LayerSpec(
            mixers[index],
            _feed_forward(config, index in sharing and config.switch("use_double_wide_mlp")),
            feed_forward_norm="pre_feedforward_layernorm",
            output_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
            output_scale="layer_scalar",
        )

    unused = (f"model.layers.{i}.self_attn.{name}." for i in sharing for name in _KV_MODULES)
    return common.decoder(
        "gemma4",
        config,
        layer,
        names=Names(unused=tuple(unused), renames=_RENAMES),
        embedding_scale=config.size("hidden_size") ** 0.5,
        logit_cap=config.optional_number("final_logit_softcapping"),
        layer_input_width=input_width,
    )


def gemma4_unified_text(config: Config) -> ModelSpec:
    config.require("hidden_size_per_layer_input", 0)
    config.require("enable_moe_block", False)
    return gemma4_text(config.with_defaults(sliding_window=1024, hidden_size_per_layer_input=0))


def _mixers(config: Config) -> list[AttentionSpec]:
    layers = config.size("num_hidden_layers")
    # As in transformers, the last layer has no window whatever the config says.
    windowed = config.windowed_layers(lambda i: (i + 1) % _UNWINDOWED_EVERY > 0) - {layers - 1}
    first_sharing = layers - config.count("num_kv_shared_layers", 0)
    overrides = _overrides(config, [index for index in range(layers) if index not in windowed])
    mixers: list[AttentionSpec] = []
    writers: dict[str, int] = {}
    for index in range(layers):
        kind = WINDOWED if index in windowed else UNWINDOWED
        mixer = common.attention(
            Config({**config.values, **overrides.get(index, {})}),
            scale=1.0,
            rope=_rope(config, kind),
            window=config.size("sliding_window") if kind == WINDOWED else None,
            qk_norm=True,
            value_norm=True,
            values_from_keys=kind == UNWINDOWED and config.switch("attention_k_eq_v"),
            **common.attention_bias(config),
        )
        if index < first_sharing:
            writers[kind] = index
        elif kind in writers and mixers[writers[kind]] == mixer:
            mixer = replace(mixer, kv_layer=writers[kind])
        else:
            raise invalid_config(f"num_kv_shared_layers leaves layer {index} no cache to read.")
        mixers.append(mixer)
    return mixers


def _overrides(config: Config, unwindowed: list[int]) -> dict[int, Any]:
    """The keys in which a layer differs from the rest of the config."""
    if "per_layer_config" not in config.values:
        own = {"head_dim": config.size("global_head_dim", 512)}
        if config.switch("attention_k_eq_v") and config.has("num_global_key_value_heads"):
            own["num_key_value_heads"] = config.size("num_global_key_value_heads")
        return dict.fromkeys(unwindowed, own)
    listed = config.section("per_layer_config")
    for layer in listed.values:
        if not str(layer).isdecimal():
            raise invalid_config(f"per_layer_config has {layer!r}, which is no layer's number.")
        if others := listed.section(layer).values.keys() - _PER_LAYER_KEYS:
            raise unsupported(f"{min(others)} in per_layer_config", *_PER_LAYER_KEYS)
    return {int(layer): listed.section(layer).values for layer in listed.values}


def _rope(config: Config, kind: str) -> Rope:
    ropes = config.section("rope_parameters") if config.has("rope_parameters") else Config(_ROPES)
    if not ropes.has(kind):
        raise invalid_config(f"rope_parameters in config.json has no {kind}.")
    settings = rope_settings(Config({**config.values, "rope_parameters": ropes.values[kind]}))
    rope = read_rope(settings)
    if rope.scaling != "proportional":
        settings.require("partial_rotary_factor", 1)
    return rope


def _feed_forward(config: Config, doubled: bool) -> Block:
    mlp = common.mlp(config, activation=config.activation("hidden_activation", "gelu_pytorch_tanh"))
    dense = replace(mlp, inner=2 * mlp.inner) if doubled else mlp
    if not config.switch("enable_moe_block"):
        return dense
    sizes = config.with_synonyms(moe_intermediate_size="expert_intermediate_size")
    experts = MoeSpec(
        router="router.proj",
        expert_scales="router.per_expert_scale",
        expert=replace(mlp, module=EACH_EXPERT, inner=sizes.size("moe_intermediate_size")),
        count=config.size("num_experts"),
        top_k=config.size("top_k_experts"),
    )
    return DenseAndExperts(dense=dense, experts=experts)
