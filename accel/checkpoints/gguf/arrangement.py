"""Says how llama.cpp's converter has rearranged a tensor, without reading it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from accel.checkpoints.gguf.names import Place

#: llama.cpp rotates neighbouring elements of these models' heads, and reorders their rows so.
_PAIRED = ("llama", "mistral3", "smollm3", "granite", "nemotron_h")
#: Their norms scale by one plus the weight, and the file has that one added in.
_OFFSET_NORMS = ("gemma2", "gemma3", "qwen3next", "qwen35")
#: The rows of these belong to the delta net's value heads: all, or those after the keys'.
_BY_VALUE_HEAD = ("attn_gate", "ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt")
_AFTER_KEYS = ("attn_qkv", "ssm_conv1d")


class Arrangement(NamedTuple):
    """What turns the file's values into transformers'."""

    shape: tuple[int, ...]
    #: Not 0 where each head of this size has its pairs side by side.
    paired_head_dim: int = 0
    #: The file's rows, in the order that is wanted; empty where they are in it.
    rows: tuple[range, ...] = ()
    #: The same for equal stretches of columns.
    stretches: tuple[int, ...] = ()
    offset: float = 0.0
    #: The file holds `-exp` of it.
    is_log: bool = False


def arrangement(
    name: str, places: list[Place], architecture: str, config: Mapping[str, Any]
) -> Arrangement:
    """`name` is the tensor's in transformers."""
    role, shape = places[0].role, places[0].info.shape
    module = role.removesuffix(".weight").removesuffix(".bias")
    if module == "attn_k_b":  # each head's keys, transposed, and then its values
        heads, rank, unrotated = shape
        return Arrangement((heads * (unrotated + places[1].info.shape[1]), rank))
    if role in ("ssm_conv1d.weight", "shortconv.conv.weight"):
        shape = shape[0], 1, shape[-1]
    elif module in ("ssm_a", "ssm_d", "ssm_norm"):
        shape = (places[0].info.rows * shape[-1],)
    elif module == "ffn_gate_inp_shexp":
        shape = 1, shape[-1]
    elif len(places) > 1:
        shape = sum(place.info.shape[0] for place in places), *shape[1:]
    is_paired = architecture.startswith(_PAIRED) and module in ("attn_q", "attn_k")
    has_offset = architecture.startswith(_OFFSET_NORMS) and module.endswith("norm")
    plain = Arrangement(
        shape,
        paired_head_dim=config["head_dim"] if is_paired else 0,
        offset=float(has_offset and module != "ssm_norm"),
        is_log=module == "ssm_a",
    )
    if (architecture, module) == ("falcon", "attn_qkv"):
        return plain._replace(rows=_by_kv_head(config))
    if module == "ssm_ba" and "in_proj_ba" not in name:
        rows = _half_of_each_group(config, second="in_proj_a" in name)
        return plain._replace(shape=(shape[0] // 2, *shape[1:]), rows=rows)
    return _by_key_head(plain, module, config) if architecture.startswith("qwen35") else plain


def _by_kv_head(config: Mapping[str, Any]) -> tuple[range, ...]:
    """The file has all queries, keys and values in turn, where Falcon has each KV head's."""
    queries, kv_heads = config["hidden_size"], config["num_key_value_heads"]
    size = queries // config["num_attention_heads"]
    keys = kv_heads * size
    parts = (0, queries // kv_heads), (queries, size), (queries + keys, size)
    return tuple(_span(start, head, rows) for head in range(kv_heads) for start, rows in parts)


def _half_of_each_group(config: Mapping[str, Any], second: bool) -> tuple[range, ...]:
    key_heads = config["linear_num_key_heads"]
    group = config["linear_num_value_heads"] // key_heads
    return tuple(_span(0, 2 * head + second, group) for head in range(key_heads))


def _by_key_head(plain: Arrangement, module: str, config: Mapping[str, Any]) -> Arrangement:
    """Qwen3.5's files have every key head's first value head, then every second, and so on."""
    heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]
    if heads == key_heads:
        return plain
    order = [head for first in range(key_heads) for head in range(first, heads, key_heads)]
    if module == "ssm_out":
        return plain._replace(stretches=tuple(order))
    if module not in (*_BY_VALUE_HEAD, *_AFTER_KEYS):
        return plain
    keys = 2 * key_heads * config["linear_key_head_dim"] if module in _AFTER_KEYS else 0
    size = (plain.shape[0] - keys) // heads
    return plain._replace(rows=(range(keys), *(_span(keys, head, size) for head in order)))


def _span(start: int, index: int, size: int) -> range:
    return range(start + index * size, start + (index + 1) * size)
