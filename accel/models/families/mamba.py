"""The Mamba-2 hybrids: Nemotron-H and Nemotron 3, and Granite 4.0."""

from __future__ import annotations

import math
from dataclasses import replace

from accel.checkpoints.naming import USUAL_STACKS, Stack
from accel.models.config import LINEAR, UNWINDOWED, Config, unsupported
from accel.models.families import common, granite
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import EACH_EXPERT, MoeSpec
from accel.models.layers.moe_variants import LatentMoe, MoeBesideMlp
from accel.models.layers.recurrent import Mamba2Spec
from accel.models.spec import Block, LayerSpec, ModelSpec, Names
from accel.values import Several, Text

#: The words for a layer's kind: transformers', and those that these models were published with.
_MAMBA, _ATTENTION = (LINEAR, "mamba"), (UNWINDOWED, "attention")
_PATTERN = {"M": LINEAR, "*": UNWINDOWED, "E": "moe", "-": "mlp"}
#: JSON has no infinity, so transformers has written it in two ways.
_NO_STEP_LIMIT = [0, math.inf], [0, {"__float__": "Infinity"}]
_GRANITE_EXPERT = f"block_sparse_moe.{EACH_EXPERT}"
_GRANITE_ROUTER = r"\.router\.weight$", ".router.layer.weight"
_GRANITE_STACKS = (
    Stack(
        "block_sparse_moe.input_linear.weight",
        (f"{_GRANITE_EXPERT}.gate_proj.weight", f"{_GRANITE_EXPERT}.up_proj.weight"),
    ),
    Stack("block_sparse_moe.output_linear.weight", (f"{_GRANITE_EXPERT}.down_proj.weight",)),
)


def nemotron_h(config: Config) -> ModelSpec:
    kinds = _nemotron_kinds(config)
    # As in transformers, the older names win.
    older = {
        "n_groups": "mamba_n_groups",
        "conv_kernel": "mamba_d_conv",
        "use_conv_bias": "mamba_conv_bias",
    }
    renamed = {key: config.values[other] for key, other in older.items() if config.has(other)}
    config = Config({**config.values, **renamed, "num_hidden_layers": len(kinds)})
    config = config.with_defaults(num_key_value_heads=8, head_dim=128)
    for key in ("time_step_limit", "mamba_dt_limit"):
        config.require(key, *_NO_STEP_LIMIT)
    config.require("mamba_hidden_act", "silu")
    config.require("attention_bias", False)
    config.require("sliding_window")
    mamba = Mamba2Spec(
        module="mixer",
        heads=config.size("mamba_num_heads"),
        key_heads=config.size("n_groups", 8),
        key_dim=config.size("ssm_state_size", 128),
        value_dim=config.size("mamba_head_dim", 64),
        taps=config.size("conv_kernel", 4),
        convolution_bias=config.switch("use_conv_bias", True),
        projection_bias=config.switch("use_bias"),
    )
    mlp = MlpSpec(
        module="mixer",
        gate_up=("up_proj",),
        inner=config.size("intermediate_size"),
        activation=config.activation("mlp_hidden_act", "relu2"),
        gated=False,
        bias=config.switch("mlp_bias"),
    )
    attention = common.attention(config, module="mixer", rope=None)
    moe = _nemotron_moe(config, mlp) if "moe" in kinds else None

    def layer(index: int) -> LayerSpec:
        """Each has a single block."""
        if (kind := kinds[index]) in ("moe", "mlp"):
            return LayerSpec(None, moe if kind == "moe" else mlp, feed_forward_norm="norm")
        return LayerSpec(mamba if kind in _MAMBA else attention, None, mixer_norm="norm")

    names = Names(
        embedding="backbone.embeddings",
        layers="backbone.layers",
        final_norm="backbone.norm_f",
        unused=("mtp.layers.",),
        spellings=(("model.", "backbone."),),
    )
    eps = config.number("layer_norm_epsilon", 1e-5)
    return common.decoder("nemotron_h", config, layer, names=names, norm_eps=eps)


def _nemotron_kinds(config: Config) -> tuple[str, ...]:
    key = next((key for key in ("layers_block_type", "layer_types") if config.has(key)), None)
    known: tuple[str, ...]
    if key:
        kinds, known = config.get(key, Several[Text]), (*_MAMBA, *_ATTENTION, "moe", "mlp")
    else:
        key, known = "hybrid_override_pattern", tuple(_PATTERN)
        kinds = config.get(key, Text)
    if unknown := set(kinds) - set(known):
        raise unsupported(f"{min(unknown)} in {key}", *known)
    return tuple(_PATTERN.get(kind, kind) for kind in kinds)


def _nemotron_moe(config: Config, mlp: MlpSpec) -> MoeSpec:
    config.require("n_shared_experts", 1)
    shared = config.size("moe_shared_expert_intermediate_size")
    inner = config.size("moe_intermediate_size")
    moe = MoeSpec(
        module="mixer",
        expert=replace(mlp, module=EACH_EXPERT, inner=inner, bias=False),
        shared=replace(mlp, module="shared_experts", inner=shared),
        count=config.with_synonyms(n_routed_experts="num_local_experts").size("n_routed_experts"),
        top_k=config.size("num_experts_per_tok"),
        normalize=config.switch("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 1.0),
        sigmoid=True,
        groups=config.size("n_group", 1),
        top_groups=config.size("topk_group", 1),
    )
    latent = config.optional_size("moe_latent_size")
    return LatentMoe(**vars(moe), latent=latent, latent_bias=mlp.bias) if latent else moe


def granite_hybrid(config: Config) -> ModelSpec:
    config = config.with_synonyms(layer_types="layers_block_type")
    config = config.with_defaults(max_position_embeddings=2048)
    config.require("time_step_limit", *_NO_STEP_LIMIT)
    config.require("hidden_act", "silu")
    config.require("position_embedding_type", "rope", "nope")
    config.require("normalization_function", "rmsnorm")
    rotates = config.values.get("position_embedding_type") == "rope"
    attention = common.attention(
        config,
        scale=config.number("attention_multiplier", 1.0),
        rope=common.whole_head_rope(config) if rotates else None,
        **common.attention_bias(config),
    )
    kinds = config.layer_kinds("layer_types", *_MAMBA, *_ATTENTION)
    attending = {index for index, kind in enumerate(kinds) if kind in _ATTENTION}
    mamba = None if kinds and len(attending) == len(kinds) else _granite_mamba(config)
    feed_forward = _granite_feed_forward(config)

    def layer(index: int) -> LayerSpec:
        return LayerSpec(attention if index in attending else mamba, feed_forward)

    names = Names(stacks=(*USUAL_STACKS, *_GRANITE_STACKS), renames=(_GRANITE_ROUTER,))
    multipliers = granite.multipliers(config)
    return common.decoder("granitemoehybrid", config, layer, names=names, **multipliers)


def _granite_mamba(config: Config) -> Mamba2Spec:
    heads = config.size("mamba_n_heads", 128)
    head_dim = max(1, config.size("mamba_expand", 2) * config.size("hidden_size") // heads)
    config.require("mamba_d_head", "auto", head_dim)
    return Mamba2Spec(
        heads=heads,
        key_heads=config.size("mamba_n_groups", 1),
        key_dim=config.size("mamba_d_state", 256),
        value_dim=head_dim,
        taps=config.size("mamba_d_conv", 4),
        convolution_bias=config.switch("mamba_conv_bias", True),
        projection_bias=config.switch("mamba_proj_bias"),
    )


def _granite_feed_forward(config: Config) -> Block:
    mlp = MlpSpec(
        module="shared_mlp",
        gate_up=("input_linear",),
        down="output_linear",
        inner=config.size("shared_intermediate_size", 1024),
    )
    if not (count := config.count("num_local_experts", 8)):
        return mlp
    return MoeBesideMlp(
        module="block_sparse_moe",
        router="router.layer",
        expert=common.mlp(config, module=EACH_EXPERT),
        shared=mlp,
        count=count,
        top_k=config.size("num_experts_per_tok", 2),
    )
