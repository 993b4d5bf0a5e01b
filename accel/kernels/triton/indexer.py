"""Scores every cached token for each query, and then picks the best without sorting them.

Scores are kept as integers of the same order. The second kernel finds the k-th largest, four bits
a pass, and writes out the slots of those that reach it.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import scratch_bytes, spans
from accel.kernels.triton.common import MIN_DOT_SIZE, cdiv, dot, over, power_of_two
from accel.kernels.triton.fp8 import as_bits, load_cached
from accel.kernels.triton.tunings import Tunings
from accel.kernels.triton.work import token_context
from accel.spi import NO_SLOT, Batch, BoundOp, Device, IndexerProblem

_NO_SLOT = tl.constexpr(NO_SLOT)
_LOWEST = tl.constexpr(-(2**31))
_DIGITS = tl.constexpr(16)
_PASSES = tl.constexpr(8)
_FIRST_UNIT = tl.constexpr(2**28)
_SCORED_AT_ONCE = 32
_COUNTED_AT_ONCE = 256
#: Enough to fill a GPU. With fewer tokens than this, each token's keys are split among programs.
_PROGRAMS = 256
#: A program is not worth starting for fewer keys.
_LEAST_SPLIT_KEYS = 256
#: They change from step to step, or in the self-test.
_UNSPECIALIZED = ["sequence_count", "table_width", "first_token", "top_k"]
_METADATA = ["query_starts", "context_lens", "block_tables"]


@triton.jit(do_not_specialize=_UNSPECIALIZED, do_not_specialize_on_alignment=_METADATA)
def _score(
    query: tl.tensor,
    weights: tl.tensor,
    key_cache: tl.tensor,
    query_stride: tl.int32,
    weights_stride: tl.int32,
    ranks: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    sequence_count: tl.int32,
    table_width: tl.int32,
    first_token: tl.int32,
    top_k: tl.int32,
    HEADS: tl.constexpr,
    PADDED_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    token = first_token + tl.program_id(0)
    sequence, seen = token_context(query_starts, context_lens, sequence_count, token)
    if seen <= top_k:
        return
    heads, dims = tl.arange(0, PADDED_HEADS)[:, None], tl.arange(0, PADDED_DIM)[None, :]
    own = query + token.to(tl.int64) * query_stride + heads * HEAD_DIM + dims
    queries = tl.load(own, mask=(heads < HEADS) & (dims < HEAD_DIM), other=0.0)
    own_weights = weights + token.to(tl.int64) * weights_stride + heads
    factors = tl.load(own_weights, mask=heads < HEADS, other=0.0).to(tl.float32)
    table = block_tables + sequence * table_width
    row = ranks + tl.program_id(0).to(tl.int64) * table_width * BLOCK_SIZE
    for turn in range(tl.program_id(1), tl.cdiv(seen, KEYS), tl.num_programs(1)):
        positions = turn * KEYS + tl.arange(0, KEYS)
        wanted = positions < seen
        blocks = tl.load(table + positions // BLOCK_SIZE, mask=wanted, other=0).to(tl.int64)
        cells = (blocks * BLOCK_SIZE + positions % BLOCK_SIZE)[:, None] * HEAD_DIM + dims
        keys = load_cached(key_cache + cells, wanted[:, None] & (dims < HEAD_DIM), queries.dtype)
        products = dot(queries, tl.trans(keys), tl.zeros((PADDED_HEADS, KEYS), tl.float32))
        bits = tl.sum(factors * tl.maximum(products, 0.0), axis=0).to(tl.int32, bitcast=True)
        # From sign and magnitude to two's complement, in which both zeros are equal.
        size = bits & 0x7FFFFFFF
        tl.store(row + positions, tl.where(bits < 0, -size, size), mask=wanted)


@triton.jit
def _cutoff(
    row: tl.tensor, seen: tl.tensor, top_k: tl.tensor, KEYS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The k-th largest rank, and how many are larger."""
    digits = tl.arange(0, _DIGITS)
    cutoff, above = seen.to(tl.int64) * 0 + _LOWEST, seen * 0
    unit = seen.to(tl.int64) * 0 + _FIRST_UNIT
    for _ in range(_PASSES):
        bounds = (cutoff + digits * unit).to(tl.int32)
        counts = tl.zeros((_DIGITS,), tl.int32)
        for first in range(0, seen, KEYS):
            positions = first + tl.arange(0, KEYS)
            own = tl.load(row + positions, mask=positions < seen, other=_LOWEST)
            counts += tl.sum((own[None, :] >= bounds[:, None]).to(tl.int32), axis=1)
        cutoff += tl.max(tl.where(counts >= top_k, digits, 0)) * unit
        above = tl.maximum(above, tl.max(tl.where(counts < top_k, counts, 0)))
        unit = unit // _DIGITS
    return cutoff.to(tl.int32), above


@triton.jit(
    do_not_specialize=[*_UNSPECIALIZED, "chosen_stride"], do_not_specialize_on_alignment=_METADATA
)
def _choose(
    chosen: tl.tensor,
    chosen_stride: tl.int32,
    ranks: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    sequence_count: tl.int32,
    table_width: tl.int32,
    first_token: tl.int32,
    top_k: tl.int32,
    BLOCK_SIZE: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    token = first_token + tl.program_id(0)
    sequence, seen = token_context(query_starts, context_lens, sequence_count, token)
    table = block_tables + sequence * table_width
    out = chosen + token.to(tl.int64) * chosen_stride
    if seen <= top_k:
        for start in range(0, top_k, KEYS):
            every = start + tl.arange(0, KEYS)
            held = tl.load(table + every // BLOCK_SIZE, mask=every < seen, other=0)
            slots = tl.where(every < seen, held * BLOCK_SIZE + every % BLOCK_SIZE, _NO_SLOT)
            tl.store(out + every, slots, mask=every < top_k)
        return

    row = ranks + tl.program_id(0).to(tl.int64) * table_width * BLOCK_SIZE
    cutoff, above = _cutoff(row, seen, top_k, KEYS)
    ties_left, written = top_k - above, seen * 0
    for first in range(0, seen, KEYS):
        positions = first + tl.arange(0, KEYS)
        own = tl.load(row + positions, mask=positions < seen, other=_LOWEST)
        ties = (own == cutoff).to(tl.int32)
        taken = (own > cutoff) | ((own == cutoff) & (tl.cumsum(ties, 0) <= ties_left))
        blocks = tl.load(table + positions // BLOCK_SIZE, mask=taken, other=0)
        places = written + tl.cumsum(taken.to(tl.int32), 0) - 1
        tl.store(out + places, blocks * BLOCK_SIZE + positions % BLOCK_SIZE, mask=taken)
        ties_left -= tl.sum(ties)
        written += tl.sum(taken.to(tl.int32))


def bind(tunings: Tunings, problem: IndexerProblem, device: Device) -> BoundOp:
    shared = {"top_k": problem.top_k, "BLOCK_SIZE": problem.block_size}
    shapes = {
        "HEADS": problem.heads,
        "PADDED_HEADS": max(MIN_DOT_SIZE, power_of_two(problem.heads)),
        "HEAD_DIM": problem.head_dim,
        "PADDED_DIM": max(MIN_DOT_SIZE, power_of_two(problem.head_dim)),
    }
    most_ranks = scratch_bytes(device) // torch.int32.itemsize

    def indexer(
        query: Tensor, weights: Tensor, key_cache: Tensor, batch: Batch, chosen: Tensor
    ) -> None:
        sequences, width = batch.block_tables.shape
        longest = width * problem.block_size
        tiles = list(spans(len(query), most_ranks // longest))
        ranks = chosen.new_empty(tiles[0].stop if tiles else 0, longest)
        inputs = query, weights, as_bits(key_cache), query.stride(0), weights.stride(0)
        metadata = batch.query_starts, batch.context_lens, batch.block_tables
        for tile in tiles:
            tokens, step = tile.stop - tile.start, (ranks, *metadata, sequences, width, tile.start)
            splits = min(cdiv(_PROGRAMS, tokens), cdiv(longest, _LEAST_SPLIT_KEYS))
            over(_score, tokens, splits)(
                *inputs, *step, **shapes, **shared, KEYS=_SCORED_AT_ONCE, num_stages=1
            )
            over(_choose, tokens)(chosen, chosen.stride(0), *step, **shared, KEYS=_COUNTED_AT_ONCE)

    return indexer
