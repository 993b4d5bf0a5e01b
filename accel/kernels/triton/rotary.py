"""Rotates queries and keys, and writes keys and values to the cache, in one launch.

Either half is compiled out where its tensors are None.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two, store, summed
from accel.kernels.triton.fp8 import as_bits, to_e4m3
from accel.kernels.triton.tunings import Tunings
from accel.spi import NO_SLOT, Batch, Device, RotaryProblem

_NO_SLOT = tl.constexpr(NO_SLOT)
_HEADS_A_PROGRAM = 8


@triton.jit
def _wide(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _rotated(
    pointers: tl.tensor, inside: tl.tensor, cos: tl.tensor, sin: tl.tensor, HALF: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    first, second = _wide(pointers, inside), _wide(pointers + HALF, inside)
    return first * cos - second * sin, second * cos + first * sin


@triton.jit
def _cache(pointers: tl.tensor, values: tl.tensor, inside: tl.tensor, LIMIT: tl.constexpr) -> None:
    if pointers.dtype.element_ty == tl.uint8:
        values = to_e4m3(values)
    elif pointers.dtype.element_ty == tl.float16:
        values = tl.where(tl.abs(values) > LIMIT, float("nan"), values)
    else:
        values = tl.where(values > LIMIT, LIMIT, tl.where(values < -LIMIT, -LIMIT, values))
    store(pointers, values, inside)


@triton.jit
def _sum_heads(
    row: tl.tensor,
    partials: tl.tensor,
    bias: tl.tensor,
    splits: tl.tensor,
    heads: tl.tensor,
    end_head: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """Makes these heads of a token's queries, keys and values from the splits of their matmul."""
    dims = tl.arange(0, PADDED_DIM)[None, :]
    columns = heads * HEAD_DIM + dims
    total = summed(partials, bias, splits, columns, WIDTH)
    store(row + columns, total, (heads < end_head) & (dims < HEAD_DIM))


@triton.jit(do_not_specialize=["splits"], do_not_specialize_on_alignment=["positions", "slots"])
def _rotary(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    partials: tl.tensor,
    bias: tl.tensor,
    splits: tl.int32,
    query_stride: tl.int32,
    key_stride: tl.int32,
    value_stride: tl.int32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    HALF: tl.constexpr,
    PADDED_HALF: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    LIMIT: tl.constexpr,
    STEP: tl.constexpr,
    KV_STEP: tl.constexpr,
) -> None:
    """A program takes `STEP` of a token's query heads, and `KV_STEP` of its KV heads."""
    token = tl.program_id(0).to(tl.int64)
    if partials is not None:
        WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * HEAD_DIM
        row = query + token * query_stride
        own = tl.program_id(1) * STEP + tl.arange(0, STEP)[:, None]
        _sum_heads(row, partials, bias, splits, own, HEADS, WIDTH, HEAD_DIM, PADDED_DIM)
        own_kv = tl.program_id(1) * KV_STEP + tl.arange(0, KV_STEP)[:, None]
        for first in tl.static_range(HEADS, HEADS + 2 * KV_HEADS, KV_HEADS):
            _sum_heads(
                row,
                partials,
                bias,
                splits,
                first + own_kv,
                first + KV_HEADS,
                WIDTH,
                HEAD_DIM,
                PADDED_DIM,
            )
        tl.debug_barrier()  # other threads read them below

    if query is not None:
        pairs = tl.arange(0, PADDED_HALF)[None, :]
        angles = table + tl.load(positions + token).to(tl.int64) * (2 * HALF) + pairs
        cos, sin = _wide(angles, pairs < HALF), _wide(angles + HALF, pairs < HALF)
        heads = tl.program_id(1) * STEP + tl.arange(0, STEP)[:, None]
        queries = query + token * query_stride + heads * HEAD_DIM + pairs
        is_query = (heads < HEADS) & (pairs < HALF)
        query_1, query_2 = _rotated(queries, is_query, cos, sin, HALF)

    if key is not None:
        slot = tl.load(slots + token).to(tl.int64)
        kv_heads = tl.program_id(1) * KV_STEP + tl.arange(0, KV_STEP)[:, None]
        is_cached = kv_heads < tl.where(slot == _NO_SLOT, 0, KV_HEADS)
        keys = key + token * key_stride + kv_heads * HEAD_DIM
        entry = slot // BLOCK_SIZE * BLOCK_STRIDE + slot % BLOCK_SIZE * TOKEN_STRIDE
        cells, dims = entry + kv_heads.to(tl.int64) * HEAD_STRIDE, tl.arange(0, PADDED_DIM)[None, :]
        if query is not None:
            is_key = is_cached & (pairs < HALF)
            key_1, key_2 = _rotated(keys + pairs, is_key, cos, sin, HALF)
        if value is not None:
            inside = is_cached & (dims < HEAD_DIM)
            values = _wide(value + token * value_stride + kv_heads * HEAD_DIM + dims, inside)
            _cache(value_cache + cells + dims, values, inside, LIMIT)
        if 2 * HALF < HEAD_DIM:
            inside = is_cached & (dims >= 2 * HALF) & (dims < HEAD_DIM)
            _cache(key_cache + cells + dims, _wide(keys + dims, inside), inside, LIMIT)
        if query is not None:
            _cache(key_cache + cells + pairs, key_1, is_key, LIMIT)
            _cache(key_cache + cells + pairs + HALF, key_2, is_key, LIMIT)

    if query is not None:
        # Where threads outnumber values, several read each: none may see it already rotated.
        tl.debug_barrier()
        store(queries, query_1, is_query)
        store(queries + HALF, query_2, is_query)


class RotaryOp:
    def __init__(
        self, tunings: Tunings, problem: RotaryProblem, device: Device, table: Tensor | None = None
    ) -> None:
        self.problem = problem
        self._table = None if table is None else table.contiguous().to(device.torch_device)
        half = problem.rotary_dim // 2 if problem.rotates else 0
        heads = problem.heads if problem.rotates else problem.kv_heads
        self._programs = cdiv(heads, _HEADS_A_PROGRAM)
        self._constants = {
            "HEADS": problem.heads,
            "KV_HEADS": problem.kv_heads,
            "HEAD_DIM": problem.head_dim,
            "PADDED_DIM": power_of_two(problem.head_dim),
            "HALF": half,
            "PADDED_HALF": power_of_two(half),
            "BLOCK_SIZE": problem.block_size,
            "LIMIT": torch.finfo(getattr(torch, problem.cache_dtype)).max,
            "STEP": _HEADS_A_PROGRAM,
            "KV_STEP": min(_HEADS_A_PROGRAM, power_of_two(problem.kv_heads)),
        }

    def __call__(
        self,
        query: Tensor | None,
        key: Tensor | None,
        value: Tensor | None,
        key_cache: Tensor | None,
        value_cache: Tensor | None,
        batch: Batch,
        *,
        product: tuple[Tensor | None, Tensor | None, int] = (None, None, 1),
    ) -> None:
        """`product` has the splits that are to make all three inputs, their bias and number."""
        if tokens := len(batch.positions):
            over(_rotary, tokens, self._programs)(
                query if self.problem.rotates else None,
                key,
                value,
                as_bits(key_cache),
                as_bits(value_cache),
                self._table,
                batch.positions,
                batch.slots,
                *product,
                *(0 if rows is None else rows.stride(0) for rows in (query, key, value)),
                **cache_strides(key_cache),
                **self._constants,
            )


def cache_strides(cache: Tensor | None) -> dict[str, int]:
    """As constants, since a cache keeps them for life."""
    blocks, heads, tokens, _ = (0, 0, 0, 0) if cache is None else cache.stride()
    return {"BLOCK_STRIDE": blocks, "HEAD_STRIDE": heads, "TOKEN_STRIDE": tokens}
