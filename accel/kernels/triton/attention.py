"""Paged attention over a batch that mixes prompts and decoding sequences.

A tile's rows are the query heads of one KV head, for as many tokens as fit, so that each key is
read once for all of them. Sequences with few tokens have a launch of their own, in which `work.py`
splits their keys among programs, and a second kernel merges the results. Grids follow from the
shapes of the tensors alone, never from their contents, so a graph can hold the launches.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import scratch_bytes
from accel.kernels.triton.common import MIN_DOT_SIZE, cdiv, dot, over, power_of_two, soft_cap, store
from accel.kernels.triton.fp8 import as_bits, load_cached
from accel.kernels.triton.rotary import cache_strides
from accel.kernels.triton.tunings import AttentionTile, Tunings
from accel.kernels.triton.work import FEW_TOKENS, MOST_SPLITS, count_items, find_item
from accel.spi import DTYPE_BYTES, AttentionProblem, Batch, BoundOp, Device

#: The bytes of one head for which tiles are tuned: 128 values of 16 bits.
_TUNED_HEAD_BYTES = 256
_NO_WINDOW = tl.constexpr(2**30)
_FEW_TOKENS = tl.constexpr(FEW_TOKENS)
_MOST_SPLITS = tl.constexpr(MOST_SPLITS)
#: With more of a head for each warp, its keys and values no longer fit in registers.
_DIMS_A_WARP = 64
#: Below any real score, yet finite, so that a row which has seen no key makes no NaN.
_NO_SCORE = tl.constexpr(-1e30)
_LOG2_E = tl.constexpr(math.log2(math.e))
_METADATA = ["query_starts", "context_lens", "block_tables"]


@triton.jit(
    do_not_specialize=["sequence_count", "shares", "table_width", "window"],
    do_not_specialize_on_alignment=_METADATA,
)
def _attend(
    query: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    out: tl.tensor,
    scratch: tl.tuple,
    sinks: tl.tensor,
    sequence_count: tl.int32,
    shares: tl.int32,
    table_width: tl.int32,
    query_stride: tl.int32,
    out_stride: tl.int32,
    window: tl.tensor,
    cap: tl.tensor,
    SCALE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    PADDED_LEAD: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    QUERIES: tl.constexpr,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """A tile has `QUERIES` rows, of which `TOKENS * HEADS` are used.

    With `scratch` it takes the sequences that have few tokens, and else the others. `scratch` has
    what `_merge` reads. Without a `value_cache`, a key is a lead followed by its value, and the two
    are scored apart.
    """
    FEW: tl.constexpr = scratch is not None
    # A group that is larger than a tile takes several.
    GROUP_TILES: tl.constexpr = (GROUP + HEADS - 1) // HEADS
    LEAD: tl.constexpr = HEAD_DIM - VALUE_DIM
    reach = shares * 0 + _NO_WINDOW if window is None else window
    batch = query_starts, context_lens, sequence_count, reach
    items, span = count_items(batch, shares, TOKENS, KEYS, FEW)
    for index in range(tl.program_id(0), items, tl.num_programs(0)):
        # A prompt's last tiles have the most keys, so they start first.
        sequence, place, splits, first_partial = find_item(
            batch, items - 1 - index, span, TOKENS, KEYS, FEW
        )
        first_token, split = place // splits * TOKENS, place % splits
        query_start = tl.load(query_starts + sequence)
        query_len = tl.load(query_starts + sequence + 1) - query_start
        context_len = tl.load(context_lens + sequence)
        past_len = context_len - query_len

        kv_head = tl.program_id(1) // GROUP_TILES
        rows = tl.arange(0, QUERIES)
        tokens = first_token + rows // HEADS
        members = tl.program_id(1) % GROUP_TILES * HEADS + rows % HEADS
        heads = kv_head * GROUP + members
        used = (rows < TOKENS * HEADS) & (tokens < query_len) & (members < GROUP)
        dims, lead_dims = tl.arange(0, PADDED_DIM)[None, :], tl.arange(0, PADDED_LEAD)[None, :]
        inside = used[:, None] & (dims < VALUE_DIM)
        query_rows = (query_start + tokens).to(tl.int64)
        own = query + (query_rows * query_stride + heads * HEAD_DIM)[:, None]
        queries = tl.load(own + LEAD + dims, mask=inside, other=0.0)
        if LEAD > 0:
            query_leads = tl.load(
                own + lead_dims, mask=used[:, None] & (lead_dims < LEAD), other=0.0
            )

        first_key = 0 if window is None else tl.maximum(past_len + first_token - window + 1, 0)
        end_key = tl.minimum(past_len + first_token + TOKENS, context_len)
        end_turn = tl.cdiv(end_key, KEYS)
        turns = tl.cdiv(end_turn - first_key // KEYS, splits)
        first_turn = first_key // KEYS + split * turns
        table = block_tables + sequence.to(tl.int64) * table_width
        best = tl.full((QUERIES,), _NO_SCORE, tl.float32)
        total = tl.zeros((QUERIES,), tl.float32)
        if sinks is not None:
            # The first split begins as if it had seen one key, whose value is zero.
            best = tl.where(
                split == 0, tl.load(sinks + heads, mask=used, other=0.0) * _LOG2_E, best
            )
            total = tl.where(split == 0, 1.0, total)
        result = tl.zeros((QUERIES, PADDED_DIM), tl.float32)
        for turn in range(first_turn, tl.minimum(first_turn + turns, end_turn)):
            positions = turn * KEYS + tl.arange(0, KEYS)
            # No other slot is read: a weight of 0 would not hide the NaN of an unwritten one.
            wanted = positions < end_key
            if window is not None:
                wanted &= positions >= first_key
            blocks = tl.load(table + positions // BLOCK_SIZE, mask=wanted, other=0).to(tl.int64)
            entries = blocks * BLOCK_STRIDE + positions % BLOCK_SIZE * TOKEN_STRIDE
            cells = (entries + kv_head.to(tl.int64) * HEAD_STRIDE)[:, None]
            readable = wanted[:, None] & (dims < VALUE_DIM)
            keys = load_cached(key_cache + cells + LEAD + dims, readable, queries.dtype)
            values = keys
            if value_cache is not None:
                values = load_cached(value_cache + cells + dims, readable, queries.dtype)

            scores = dot(queries, tl.trans(keys), tl.zeros((QUERIES, KEYS), tl.float32))
            if LEAD > 0:
                is_lead = wanted[:, None] & (lead_dims < LEAD)
                leads = load_cached(key_cache + cells + lead_dims, is_lead, queries.dtype)
                scores = dot(query_leads, tl.trans(leads), scores)
            if cap is None:
                scores *= SCALE * _LOG2_E
            else:
                scores = soft_cap(scores * SCALE, cap) * _LOG2_E
            visible = positions[None, :] <= past_len + tokens[:, None]
            if window is not None:
                visible &= positions[None, :] > past_len + tokens[:, None] - window
            scores = tl.where(visible, scores, -float("inf"))
            new_best = tl.maximum(best, tl.max(scores, axis=1))
            weights = tl.exp2(scores - new_best[:, None])
            fade = tl.exp2(best - new_best)
            total = total * fade + tl.sum(weights, axis=1)
            result = dot(weights.to(queries.dtype), values, result * fade[:, None])
            best = new_best

        # The best key weighs 1, so this changes only a row without keys, which gets zeros.
        total = tl.maximum(total, 1.0)
        result *= (1.0 / total)[:, None]
        out_cells = (query_rows * out_stride + heads * VALUE_DIM)[:, None] + dims
        if splits == 1:
            store(out + out_cells, result, inside)
        if FEW:
            partials, log_sums, places = scratch
            if splits > 1:
                slots = (first_partial + place) * TOKENS + rows // HEADS
                own_rows = slots * (KV_HEADS * GROUP) + heads
                tl.store(partials + own_rows[:, None] * VALUE_DIM + dims, result, mask=inside)
                tl.store(log_sums + own_rows, best + tl.log2(total), mask=used)
            if place + tl.program_id(1) == 0:
                tl.store(places + 2 * sequence, first_partial)
                tl.store(places + 2 * sequence + 1, splits)


@triton.jit(do_not_specialize_on_alignment=["query_starts"])
def _merge(
    partials: tl.tensor,
    log_sums: tl.tensor,
    places: tl.tensor,
    query_starts: tl.tensor,
    out: tl.tensor,
    out_stride: tl.int32,
    TOKENS: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """One head of one sequence. `partials` are `[items, TOKENS, heads, VALUE_DIM]`, and `places`
    has each sequence's first item among them and its number of splits."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    start = tl.load(query_starts + sequence)
    tokens = tl.load(query_starts + sequence + 1) - start
    if (tokens == 0) | (tokens > _FEW_TOKENS):
        return
    first, splits = tl.load(places + 2 * sequence), tl.load(places + 2 * sequence + 1)
    each, dims = tl.arange(0, _MOST_SPLITS), tl.arange(0, PADDED_DIM)
    inside = (each < splits)[:, None] & (dims < VALUE_DIM)[None, :]
    for token in range(tl.where(splits > 1, tokens, 0)):
        items = first + token // TOKENS * splits + each
        rows = (items * TOKENS + token % TOKENS) * tl.num_programs(1) + head
        sizes = tl.load(log_sums + rows, mask=each < splits, other=-float("inf"))
        results = tl.load(partials + rows[:, None] * VALUE_DIM + dims[None, :], inside, other=0.0)
        weights = tl.exp2(sizes - tl.max(sizes))
        merged = tl.sum(results * weights[:, None], axis=0) / tl.sum(weights)
        own = out + (start + token).to(tl.int64) * out_stride + head * VALUE_DIM
        store(own + dims, merged, dims < VALUE_DIM)


def bind(
    tunings: Tunings, problem: AttentionProblem, device: Device, sinks: Tensor | None = None
) -> BoundOp:
    sinks = None if sinks is None else sinks.to(device.torch_device)
    few, many = _constants(problem, tunings.decode), _constants(problem, tunings.prefill)
    item_shape = few["TOKENS"], problem.heads, problem.value_dim
    most_items = scratch_bytes(device) // (math.prod(item_shape) * DTYPE_BYTES["float32"])

    def head_tiles(constants: dict[str, Any]) -> int:
        return problem.kv_heads * cdiv(constants["GROUP"], constants["HEADS"])

    shares = max(1, min(tunings.programs // head_tiles(few), most_items // 2))

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        tokens, (sequences, table_width) = len(query), batch.block_tables.shape
        if not tokens:
            return

        def attend(programs: int, constants: dict[str, Any], scratch: object) -> None:
            over(_attend, programs, head_tiles(constants))(
                query,
                as_bits(key_cache),
                as_bits(value_cache),
                batch.query_starts,
                batch.context_lens,
                batch.block_tables,
                out,
                scratch,
                sinks,
                sequences,
                shares,
                table_width,
                query.stride(0),
                out.stride(0),
                **cache_strides(key_cache),
                **constants,
            )

        if tokens > max(sequences, FEW_TOKENS):
            prompts = min(sequences, tokens // (FEW_TOKENS + 1))
            attend(tokens // many["TOKENS"] + prompts, many, None)
        items = min(2 * shares, tokens * MOST_SPLITS)
        partials = out.new_empty(items, *item_shape, dtype=torch.float32)
        places = out.new_empty(sequences, 2, dtype=torch.int32)
        scratch = partials, partials.new_empty(partials.shape[:-1]), places
        # A program takes several items if it must. Beside prompts, most sequences may be padding.
        most = sequences + shares if tokens == sequences else 2 * shares
        turns = cdiv(table_width * problem.block_size, few["KEYS"])
        attend(min(most, tokens * min(turns, MOST_SPLITS)), few, scratch)
        if turns > 1:
            sizes = few["TOKENS"], problem.value_dim, few["PADDED_DIM"]
            over(_merge, sequences, problem.heads)(
                *scratch, batch.query_starts, out, out.stride(0), *sizes
            )

    return attention


def _constants(problem: AttentionProblem, tile: AttentionTile) -> dict[str, Any]:
    def padded(size: int) -> int:
        return power_of_two(max(MIN_DOT_SIZE, size))

    value_bytes = max(
        getattr(torch, name).itemsize for name in (problem.dtype, problem.cache_dtype)
    )
    excess = cdiv(padded(problem.value_dim) * value_bytes, _TUNED_HEAD_BYTES)
    queries, group = padded(tile.queries // excess), problem.heads // problem.kv_heads
    heads = min(group, queries)
    least_warps = padded(problem.value_dim) // _DIMS_A_WARP
    return {
        # The self-test changes these two, so as constants they would be compiled twice.
        "window": problem.window or None,
        "cap": float(problem.soft_cap) if problem.soft_cap else None,
        "SCALE": problem.scale,
        "KV_HEADS": problem.kv_heads,
        "GROUP": group,
        "HEAD_DIM": problem.head_dim,
        "VALUE_DIM": problem.value_dim,
        "PADDED_DIM": padded(problem.value_dim),
        "PADDED_LEAD": padded(problem.head_dim - problem.value_dim),
        "BLOCK_SIZE": problem.block_size,
        "QUERIES": queries,
        "TOKENS": queries // heads,
        "HEADS": heads,
        "KEYS": padded(tile.keys // excess),
        "num_warps": max(tile.warps, least_warps),
        "num_stages": tile.stages,
    }
