"""DeepSeek-V3.2 and GLM-5: DeepSeek-V3's shape, with sparse attention."""

from __future__ import annotations

from collections.abc import Sequence

from accel.models.config import Config, invalid_config, unsupported
from accel.models.families import common, deepseek
from accel.models.layers.sparse import Indexer, SparseMlaSpec
from accel.models.spec import LayerSpec, ModelSpec
from accel.values import Text

_FULL, _SHARED = "full", "shared"


def deepseek_v32(config: Config) -> ModelSpec:
    config = config.with_defaults(q_lora_rank=1536, index_n_heads=64)
    kinds = [_FULL] * config.size("num_hidden_layers")
    return _sparse("deepseek_v32", config, kinds, interleaved=False)


def glm_moe_dsa(config: Config) -> ModelSpec:
    config = config.with_defaults(
        q_lora_rank=2048, index_n_heads=32, n_group=1, topk_group=1, rms_norm_eps=1e-5
    )
    return _sparse("glm_moe_dsa", config, _indexer_kinds(config), interleaved=True)


def _sparse(family: str, config: Config, kinds: Sequence[str], interleaved: bool) -> ModelSpec:
    """`kinds` says which layers have an indexer, and `interleaved` how that rotates."""
    config = deepseek.with_synonyms(config).with_synonyms(n_routed_experts="num_experts")
    config.require("rope_interleave", True)
    config.require("indexer_rope_interleave", interleaved)
    config.require("mlp_bias", False)
    config.layer_kinds("layer_types", "indexed_attention", "deepseek_sparse_attention")
    config.size("q_lora_rank")  # the indexer's queries come from it, so it may not be null
    indexer = Indexer(
        heads=config.size("index_n_heads"),
        head_dim=config.size("index_head_dim", 128),
        top_k=config.size("index_topk", 2048),
        interleaved=interleaved,
    )
    full = SparseMlaSpec(**vars(deepseek.mla(config)), indexer=indexer)
    mlp, moe = common.mlp(config), deepseek.moe(config)
    dense = deepseek.dense_layers(config, 3)

    def layer(index: int) -> LayerSpec:
        chooser = max(each for each in range(index + 1) if kinds[each] == _FULL)
        attention = full if chooser == index else full.keeping_choice_of(chooser)
        return LayerSpec(attention, mlp if index in dense else moe)

    return common.decoder(family, config, layer, names=deepseek.names(config))


def _indexer_kinds(config: Config) -> Sequence[str]:
    """From a list, a pattern of letters or a period, whichever the config has first."""
    layers, pattern = config.size("num_hidden_layers"), config.values.get("index_topk_pattern")
    if isinstance(pattern, str) and not config.has("indexer_types"):
        letters = config.get("index_topk_pattern", Text)
        if others := set(letters) - {"F", "S"}:
            raise unsupported(f"{min(others)} in index_topk_pattern", "F", "S")
        pattern = [_FULL if letter == "F" else _SHARED for letter in letters]
    listed = Config({"indexer_types": config.values.get("indexer_types") or pattern})
    kinds = listed.with_defaults(num_hidden_layers=layers).layer_kinds(
        "indexer_types", _FULL, _SHARED
    )
    if not kinds:
        period = max(1, config.count("index_topk_freq", 1))
        offset = config.count("index_skip_topk_offset", 2)
        kinds = tuple(
            _SHARED if max(0, at - offset + 1) % period else _FULL for at in range(layers)
        )
    if kinds[0] != _FULL:
        raise invalid_config("The first layer has no indexer, and no choice to share.")
    return kinds
