"""Expands rows of a weight: for the embedding, and for a dense product on the vendor's BLAS."""

from __future__ import annotations

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.linear import over_tiles
from accel.kernels.portable.pieces import piecewise, split_weight
from accel.kernels.triton.common import cdiv, over, store
from accel.kernels.triton.products import StoredParts
from accel.kernels.triton.readers import read_tile
from accel.kernels.triton.tunings import Tunings
from accel.spi import BoundOp, Device, EmbeddingProblem, LinearProblem, Weight

_ROWS = 8
_DEPTH = 512
_WARPS = 4


@triton.jit(
    do_not_specialize=["count", "shift", "row_count"], do_not_specialize_on_alignment=["ids"]
)
def _expand(
    ids: tl.tensor,
    parts: tl.tuple,
    out: tl.tensor,
    count: tl.int32,
    shift: tl.int32,
    row_count: tl.int32,
    out_stride: tl.int32,
    SCALE: tl.constexpr,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """`out[i]` becomes row `ids[i] + shift`, or without ids `i + shift`, if there is such a row."""
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = shift + (places if ids is None else tl.load(ids + places, mask=places < count, other=0))
    found = (places < count) & (rows >= 0) & (rows < row_count)
    first = tl.program_id(1) * DEPTH
    tile = read_tile(parts, tl.where(found, rows, 0).to(tl.int64), first, FORMAT, COLUMNS, DEPTH)
    columns = first + tl.arange(0, DEPTH)[None, :]
    out_rows = out + places.to(tl.int64)[:, None] * out_stride
    store(out_rows + columns, tile.to(tl.float32) * SCALE, found[:, None] & (columns < COLUMNS))


def expand_rows(
    tunings: Tunings,
    weight: StoredParts,
    ids: Tensor | None,
    shift: int,
    out: Tensor,
    scale: float = 1.0,
) -> None:
    over(_expand, cdiv(len(out), _ROWS), cdiv(weight.columns, _DEPTH))(
        ids,
        weight.parts,
        out,
        len(out),
        shift,
        weight.rows,
        out.stride(0),
        SCALE=scale,
        ROWS=_ROWS,
        DEPTH=_DEPTH,
        num_warps=_WARPS * tunings.warps_factor,
        **weight.constants,
    )


def bind_embedding(
    tunings: Tunings, problem: EmbeddingProblem, device: Device, weight: Weight
) -> BoundOp:
    pieces = [
        (rows.start, StoredParts(piece, device)) for rows, piece in split_weight(weight, device)
    ]

    def embedding(token_ids: Tensor, out: Tensor) -> None:
        for first_row, piece in pieces if len(out) else ():
            expand_rows(tunings, piece, token_ids, -first_row, out, problem.scale)

    return embedding


def bind_tiles(
    tunings: Tunings, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    """Over a long prompt, expanding a weight once costs less than unpacking it for every tile."""
    return piecewise(partial(_bind_tiles, tunings))(problem, device, weight, bias)


def _bind_tiles(
    tunings: Tunings, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    stored, dtype = StoredParts(weight, device), getattr(torch, problem.dtype)

    def tile(rows: slice) -> Tensor:
        shape = (rows.stop - rows.start, problem.in_features)
        values = torch.empty(shape, dtype=dtype, device=device.torch_device)
        expand_rows(tunings, stored, None, rows.start, values)
        return values

    return over_tiles(problem, device, tile, bias)
