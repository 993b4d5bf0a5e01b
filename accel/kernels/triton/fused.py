"""The small ops, each in one launch: norm with residual, gated activation, rotary with KV write."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two, store
from accel.kernels.triton.tunings import Tunings
from accel.spi import NO_SLOT, ActivationProblem, Batch, BoundOp, Device, NormProblem, RotaryProblem

_NO_SLOT = tl.constexpr(NO_SLOT)
#: A warp's share of a row: one 16-byte load for each thread.
_WARP_VALUES = 256
_MOST_WARPS = 16
_ACTIVATION_WIDTH = 1024
_ROTARY_HEADS = 8


@triton.jit
def _norm(
    x: tl.tensor,
    addend: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    x_stride: tl.int32,
    addend_stride: tl.int32,
    out_stride: tl.int32,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, PADDED)
    inside = columns < WIDTH
    own = x + token * x_stride + columns
    factors = tl.load(scale + columns, mask=inside, other=0.0)
    row = tl.load(own, mask=inside, other=0.0).to(tl.float32)
    if addend is not None:
        added = tl.load(addend + token * addend_stride + columns, mask=inside, other=0.0)
        rounded = (row + added.to(tl.float32)).to(x.dtype.element_ty)
        # Where threads outnumber values, several read each: none may see it already replaced.
        tl.debug_barrier()
        tl.store(own, rounded, mask=inside)
        row = rounded.to(tl.float32)
    inverse = tl.rsqrt(tl.sum(row * row) / WIDTH + EPS)
    store(out + token * out_stride + columns, row * inverse * factors, inside)


def bind_norm(tunings: Tunings, problem: NormProblem, device: Device, scale: Tensor) -> BoundOp:
    scale = scale.to(device.torch_device)
    padded = power_of_two(problem.width)
    warps = min(cdiv(padded, _WARP_VALUES), _MOST_WARPS)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if len(x):
            over(_norm, len(x))(
                x,
                addend,
                scale,
                out,
                x.stride(0),
                0 if addend is None else addend.stride(0),
                out.stride(0),
                EPS=problem.eps,
                WIDTH=problem.width,
                PADDED=padded,
                num_warps=warps,
            )

    return norm


@triton.jit
def _activation(
    gate_up: tl.tensor,
    out: tl.tensor,
    gate_up_stride: tl.int32,
    out_stride: tl.int32,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    inside = columns < WIDTH
    gates = gate_up + token * gate_up_stride + columns
    gate = tl.load(gates, mask=inside, other=0.0).to(tl.float32)
    up = tl.load(gates + WIDTH, mask=inside, other=0.0).to(tl.float32)
    store(out + token * out_stride + columns, gate * tl.sigmoid(gate) * up, inside)


def bind_activation(tunings: Tunings, problem: ActivationProblem, device: Device) -> BoundOp:
    def activation(gate_up: Tensor, out: Tensor) -> None:
        if len(out):
            over(_activation, len(out), cdiv(problem.width, _ACTIVATION_WIDTH))(
                gate_up,
                out,
                gate_up.stride(0),
                out.stride(0),
                WIDTH=problem.width,
                STEP=_ACTIVATION_WIDTH,
            )

    return activation


@triton.jit
def _halves(
    pointers: tl.tensor, inside: tl.tensor, HALF: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    first = tl.load(pointers, mask=inside, other=0.0).to(tl.float32)
    return first, tl.load(pointers + HALF, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _store_within(
    pointers: tl.tensor, values: tl.tensor, inside: tl.tensor, LIMIT: tl.constexpr
) -> None:
    store(
        pointers, tl.where(values > LIMIT, LIMIT, tl.where(values < -LIMIT, -LIMIT, values)), inside
    )


@triton.jit(do_not_specialize_on_alignment=["positions", "slots"])
def _rotary(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    query_stride: tl.int32,
    key_stride: tl.int32,
    value_stride: tl.int32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    PADDED_HALF: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    LIMIT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A program takes `STEP` of a token's query heads, and its KV heads of the same numbers."""
    token = tl.program_id(0).to(tl.int64)
    heads = tl.program_id(1) * STEP + tl.arange(0, STEP)[:, None]
    pairs = tl.arange(0, PADDED_HALF)[None, :]
    offsets = heads * (2 * HALF) + pairs
    position, slot = tl.load(positions + token).to(tl.int64), tl.load(slots + token).to(tl.int64)
    cos, sin = _halves(table + position * (2 * HALF) + pairs, pairs < HALF, HALF)

    own = query + token * query_stride + offsets
    is_query = (heads < HEADS) & (pairs < HALF)
    is_cached = (heads < tl.where(slot == _NO_SLOT, 0, KV_HEADS)) & (pairs < HALF)
    query_1, query_2 = _halves(own, is_query, HALF)
    key_1, key_2 = _halves(key + token * key_stride + offsets, is_cached, HALF)
    value_1, value_2 = _halves(value + token * value_stride + offsets, is_cached, HALF)
    # Where threads outnumber values, several read each: none may see it already rotated.
    tl.debug_barrier()
    store(own, query_1 * cos - query_2 * sin, is_query)
    store(own + HALF, query_2 * cos + query_1 * sin, is_query)

    cache_rows = (slot // BLOCK_SIZE * KV_HEADS + heads) * BLOCK_SIZE + slot % BLOCK_SIZE
    cells = cache_rows * (2 * HALF) + pairs
    _store_within(key_cache + cells, key_1 * cos - key_2 * sin, is_cached, LIMIT)
    _store_within(key_cache + cells + HALF, key_2 * cos + key_1 * sin, is_cached, LIMIT)
    _store_within(value_cache + cells, value_1, is_cached, LIMIT)
    _store_within(value_cache + cells + HALF, value_2, is_cached, LIMIT)


def bind_rotary(tunings: Tunings, problem: RotaryProblem, device: Device, table: Tensor) -> BoundOp:
    table = table.contiguous().to(device.torch_device)
    constants = {
        "HEADS": problem.heads,
        "KV_HEADS": problem.kv_heads,
        "HALF": problem.head_dim // 2,
        "PADDED_HALF": power_of_two(problem.head_dim // 2),
        "BLOCK_SIZE": problem.block_size,
        "LIMIT": torch.finfo(getattr(torch, problem.cache_dtype)).max,
        "STEP": _ROTARY_HEADS,
    }

    def rotary(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        batch: Batch,
    ) -> None:
        if len(query):
            over(_rotary, len(query), cdiv(problem.heads, _ROTARY_HEADS))(
                query,
                key,
                value,
                key_cache,
                value_cache,
                table,
                batch.positions,
                batch.slots,
                query.stride(0),
                key.stride(0),
                value.stride(0),
                **constants,
            )

    return rotary
