"""Paged attention by multiplying and summing, for GPUs on which `tl.dot` has no matrix units.

A program takes a few query heads of one token over one split of its keys. Each row of its tile
keeps a softmax of its own, so the rows exchange nothing until the end. Prompts would read their
keys once for every token, and go to SDPA instead.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.batches import prompt_runs, sub_batch
from accel.kernels.portable.attention import bind_attention as bind_sdpa
from accel.kernels.triton.common import cdiv, over, power_of_two, soft_cap, store
from accel.kernels.triton.fp8 import as_bits, load_cached
from accel.kernels.triton.tunings import Tunings
from accel.kernels.triton.work import MOST_SPLITS, token_context
from accel.spi import AttentionProblem, Batch, BoundOp, Device

_WARPS = 8
_WARP_THREADS = 32
#: By the largest head size that each serves: a thread's elements of a key, and the query heads of
#: a program. These are the most that an A770's registers hold.
_TILES = {128: (4, 4), 256: (8, 2), 512: (4, 2)}
#: A split is not worth its merge for fewer keys.
_LEAST_SPLIT_KEYS = 32
_MERGED_DIMS = 32
_MOST_SPLITS = tl.constexpr(MOST_SPLITS)
#: Below any real score, yet finite, so that a row which has seen no key makes no NaN.
_NO_SCORE = tl.constexpr(-1e30)
_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit(
    do_not_specialize=["sequence_count", "table_width", "window"],
    do_not_specialize_on_alignment=["query_starts", "context_lens", "block_tables"],
)
def _attend_token(
    query: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    sinks: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
    sequence_count: tl.int32,
    table_width: tl.int32,
    query_stride: tl.int32,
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
    HEADS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Tiles are `[HEADS, KEYS, dims]`, and `KEYS` divides a block. `partials` are
    `[tokens, heads, splits, VALUE_DIM]`. Without a `value_cache`, a key is a lead and its value."""
    GROUP_TILES: tl.constexpr = (GROUP + HEADS - 1) // HEADS
    LEAD: tl.constexpr = HEAD_DIM - VALUE_DIM
    # Programs that read the same keys are neighbours, and so find them in the cache.
    token, tile = tl.program_id(0) // GROUP_TILES, tl.program_id(0) % GROUP_TILES
    kv_head, split, splits = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    sequence, seen = token_context(query_starts, context_lens, sequence_count, token)
    members = tile * HEADS + tl.arange(0, HEADS)[:, None, None]
    heads = kv_head * GROUP + tl.minimum(members, GROUP - 1)
    places, dims = tl.arange(0, KEYS)[None, :, None], tl.arange(0, PADDED_DIM)[None, None, :]
    own = query + token.to(tl.int64) * query_stride + heads * HEAD_DIM
    queries = tl.load(own + LEAD + dims, mask=dims < VALUE_DIM, other=0.0).to(tl.float32)
    if LEAD > 0:
        lead_dims = tl.arange(0, PADDED_LEAD)[None, None, :]
        query_leads = tl.load(own + lead_dims, mask=lead_dims < LEAD, other=0.0).to(tl.float32)

    first_key = 0 if window is None else tl.maximum(seen - window, 0)
    end_turn = tl.cdiv(seen, KEYS)
    turns = tl.cdiv(end_turn - first_key // KEYS, splits)
    first_turn = first_key // KEYS + split * turns
    table = block_tables + sequence * table_width
    best = tl.full((HEADS, KEYS, 1), _NO_SCORE, tl.float32)
    total = tl.zeros((HEADS, KEYS, 1), tl.float32)
    result = tl.zeros((HEADS, KEYS, PADDED_DIM), tl.float32)
    for turn in range(first_turn, tl.minimum(first_turn + turns, end_turn)):
        first = turn * KEYS
        block = tl.load(table + first // BLOCK_SIZE).to(tl.int64)
        start = ((block * KV_HEADS + kv_head) * BLOCK_SIZE + first % BLOCK_SIZE) * HEAD_DIM
        # No other slot is read: a weight of 0 would not hide the NaN of an unwritten one.
        wanted = (first + places >= first_key) & (first + places < seen)
        cells, readable = places * HEAD_DIM + LEAD + dims, wanted & (dims < VALUE_DIM)
        keys = load_cached(key_cache + start + cells, readable, tl.float32)
        values = keys
        if value_cache is not None:
            values = load_cached(value_cache + start + cells, readable, tl.float32)

        scores = tl.sum(queries * keys, axis=2, keep_dims=True)
        if LEAD > 0:
            lead_cells = key_cache + start + places * HEAD_DIM + lead_dims
            leads = load_cached(lead_cells, wanted & (lead_dims < LEAD), tl.float32)
            scores += tl.sum(query_leads * leads, axis=2, keep_dims=True)
        if cap is None:
            scores *= SCALE * _LOG2_E
        else:
            scores = soft_cap(scores * SCALE, cap) * _LOG2_E
        scores = tl.where(wanted, scores, -float("inf"))
        new_best = tl.maximum(best, scores)
        weights, fade = tl.exp2(scores - new_best), tl.exp2(best - new_best)
        total = total * fade + weights
        result = result * fade + weights * values
        best = new_best

    largest = tl.max(best, axis=1, keep_dims=True)
    if sinks is not None:
        # The first split has one more key, whose value is zero.
        sink = tl.where(split == 0, tl.load(sinks + heads) * _LOG2_E, _NO_SCORE)
        largest = tl.maximum(largest, sink)
    fades = tl.exp2(best - largest)
    whole = tl.sum(total * fades, axis=1, keep_dims=True)
    if sinks is not None:
        whole += tl.exp2(sink - largest)
    # The best key weighs 1, so this changes only a head without keys, which gets zeros.
    whole = tl.maximum(whole, 1.0)
    rows = (token.to(tl.int64) * (KV_HEADS * GROUP) + heads) * splits + split
    result = tl.sum(result * fades, axis=1, keep_dims=True) / whole
    tl.store(partials + rows * VALUE_DIM + dims, result, (members < GROUP) & (dims < VALUE_DIM))
    tl.store(log_sums + rows, largest + tl.log2(whole), members < GROUP)


@triton.jit(do_not_specialize=["splits"])
def _merge_splits(
    partials: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    splits: tl.int32,
    out_stride: tl.int32,
    VALUE_DIM: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    each, dims = tl.arange(0, _MOST_SPLITS), tl.program_id(2) * DIMS + tl.arange(0, DIMS)
    rows = (token * tl.num_programs(1) + head) * splits + each
    sizes = tl.load(log_sums + rows, mask=each < splits, other=-float("inf"))
    inside = (each < splits)[:, None] & (dims < VALUE_DIM)[None, :]
    results = tl.load(partials + rows[:, None] * VALUE_DIM + dims[None, :], inside, other=0.0)
    weights = tl.exp2(sizes - tl.max(sizes))
    merged = tl.sum(results * weights[:, None], axis=0) / tl.sum(weights)
    store(out + token * out_stride + head * VALUE_DIM + dims, merged, dims < VALUE_DIM)


def bind(
    tunings: Tunings, problem: AttentionProblem, device: Device, sinks: Tensor | None = None
) -> BoundOp:
    by_token = _bind_by_token(tunings, problem, device, sinks)
    sdpa = bind_sdpa(problem, device, sinks)

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        # A graph holds only such steps, so none depends on the host's lengths.
        if len(query) == len(batch.context_lens):
            by_token(query, key_cache, value_cache, batch, out)
            return
        for are_prompts, run in prompt_runs(batch):
            tokens, own = sub_batch(batch, run)
            attend = sdpa if are_prompts else by_token
            attend(query[tokens], key_cache, value_cache, own, out[tokens])

    return attention


def _bind_by_token(
    tunings: Tunings, problem: AttentionProblem, device: Device, sinks: Tensor | None
) -> BoundOp:
    sinks = None if sinks is None else sinks.to(device.torch_device)
    group, padded = problem.heads // problem.kv_heads, power_of_two(problem.value_dim)
    thread_dims, most_heads = next(tile for size, tile in _TILES.items() if padded <= size)
    heads = min(power_of_two(group), most_heads)
    group_tiles = cdiv(group, heads)
    constants = {
        # The self-test changes these two, so as constants they would be compiled twice.
        "window": problem.window or None,
        "cap": float(problem.soft_cap) if problem.soft_cap else None,
        "SCALE": problem.scale,
        "KV_HEADS": problem.kv_heads,
        "GROUP": group,
        "HEAD_DIM": problem.head_dim,
        "VALUE_DIM": problem.value_dim,
        "PADDED_DIM": padded,
        "PADDED_LEAD": power_of_two(max(1, problem.head_dim - problem.value_dim)),
        "BLOCK_SIZE": problem.block_size,
        "HEADS": heads,
        "KEYS": math.gcd(_WARPS * _WARP_THREADS * thread_dims // padded, problem.block_size),
        "num_warps": _WARPS,
        "num_stages": 1,
    }

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        tokens, (sequences, table_width) = len(query), batch.block_tables.shape
        if not tokens:
            return
        most_keys = min(table_width * problem.block_size, problem.window or math.inf)
        splits = min(
            cdiv(tunings.programs, tokens * group_tiles * problem.kv_heads),
            math.ceil(most_keys / _LEAST_SPLIT_KEYS),
            MOST_SPLITS,
        )
        log_sums = out.new_empty(tokens, problem.heads, splits, dtype=torch.float32)
        partials = log_sums.new_empty(*log_sums.shape, problem.value_dim)
        over(_attend_token, tokens * group_tiles, problem.kv_heads, splits)(
            query,
            as_bits(key_cache),
            as_bits(value_cache),
            batch.query_starts,
            batch.context_lens,
            batch.block_tables,
            sinks,
            partials,
            log_sums,
            sequences,
            table_width,
            query.stride(0),
            **constants,
        )
        over(_merge_splits, tokens, problem.heads, cdiv(problem.value_dim, _MERGED_DIMS))(
            partials, log_sums, out, splits, out.stride(0), problem.value_dim, _MERGED_DIMS
        )

    return attention
