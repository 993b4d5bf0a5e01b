"""The linear op: a matrix-vector path, split columns for small batches, and plain tiles."""

from __future__ import annotations

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import piecewise, scratch_bytes
from accel.kernels.triton.common import cdiv, over, store
from accel.kernels.triton.products import StoredParts, times_matrix, times_vector
from accel.kernels.triton.tunings import Tunings
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight

#: A split has at least this many turns, or its pipeline would never fill.
_LEAST_TURNS = 4
_MOST_SPLITS = 8
#: Beyond this many, writing and reading the splits costs more than idle processors do.
_MOST_SPLIT_TOKENS = 256
#: Tiles of tokens that run side by side, and so find each tile of the weight in the cache.
_TOKEN_TILES_TOGETHER = tl.constexpr(8)
_SUM_WIDTH = 256


@triton.jit
def _matvec(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    out: tl.tensor,
    row_count: tl.int32,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """One token. Memory sets its speed, so it uses no tensor cores and many small programs."""
    group = tl.program_id(1)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    read_rows = (group * row_count + tl.minimum(rows, row_count - 1)).to(tl.int64)
    result = times_vector(parts, read_rows, x + group * COLUMNS, FORMAT, COLUMNS, DEPTH, STAGES)
    if bias is not None:
        result += tl.load(bias + read_rows)
    store(out + group * row_count + rows, result, rows < row_count)


@triton.jit(do_not_specialize=["token_count", "turns"])
def _matmul(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    token_count: tl.int32,
    turns: tl.int32,
    row_count: tl.int32,
    x_stride: tl.int32,
    out_stride: tl.int32,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Split `s` sums `turns` tiles of columns into `partials[s]`, of `[splits, tokens, rows]`,
    or into `out` if it is the only one. One binary does both, so a small weight can test it."""
    program, split, group = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    band_programs = _TOKEN_TILES_TOGETHER * tl.cdiv(row_count, ROWS)
    band_start = program // band_programs * _TOKEN_TILES_TOGETHER
    band_height = tl.minimum(tl.cdiv(token_count, TOKENS) - band_start, _TOKEN_TILES_TOGETHER)
    place = program % band_programs
    tokens = (band_start + place % band_height) * TOKENS + tl.arange(0, TOKENS)
    rows = place // band_height * ROWS + tl.arange(0, ROWS)
    read_rows = (group * row_count + tl.minimum(rows, row_count - 1)).to(tl.int64)
    x_rows = x + tl.minimum(tokens, token_count - 1).to(tl.int64) * x_stride + group * COLUMNS
    end_turn = tl.minimum((split + 1) * turns, tl.cdiv(COLUMNS, DEPTH))
    total = times_matrix(parts, read_rows, x_rows, split * turns, end_turn, FORMAT, COLUMNS, DEPTH)
    inside = (rows[:, None] < row_count) & (tokens[None, :] < token_count)
    places, tokens = (group * row_count + rows)[:, None], tokens.to(tl.int64)[None, :]
    if tl.num_programs(1) > 1:
        width = tl.num_programs(2) * row_count
        store(partials + (split * token_count + tokens) * width + places, total, inside)
    else:
        if bias is not None:
            total += tl.load(bias + read_rows)[:, None]
        store(out + tokens * out_stride + places, total, inside)


@triton.jit(do_not_specialize=["splits"])
def _sum_splits(
    partials: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    splits: tl.int32,
    row_count: tl.int32,
    out_stride: tl.int32,
    MOST_SPLITS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Adding the splits atomically would save this launch, but vary from run to run."""
    token = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    inside = rows < row_count
    total = tl.zeros((WIDTH,), tl.float32)
    for split in tl.static_range(MOST_SPLITS):
        start = partials + (split * tl.num_programs(0) + token) * row_count
        total += tl.load(
            start + rows, mask=rows < tl.where(split < splits, row_count, 0), other=0.0
        )
    if bias is not None:
        total += tl.load(bias + rows, mask=inside)
    store(out + token * out_stride + rows, total, inside)


def bind_fused(
    tunings: Tunings, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    return piecewise(partial(_Fused, tunings))(problem, device, weight, bias)


class _Fused:
    def __init__(
        self,
        tunings: Tunings,
        problem: LinearProblem,
        device: Device,
        weight: Weight,
        bias: Tensor | None,
    ) -> None:
        self._tunings = tunings
        self._rows, self._groups = problem.out_features, problem.groups
        self._weight = StoredParts(weight, device)
        self._bias = None if bias is None else bias.to(device.torch_device)
        self._most_partials = scratch_bytes(device) // DTYPE_BYTES["float32"]

    def __call__(self, x: Tensor, out: Tensor) -> None:
        if len(x) == 1:
            tile, weight = self._tunings.matvec, self._weight
            over(_matvec, cdiv(self._rows, tile.rows), self._groups)(
                x, weight.parts, self._bias, out, self._rows, **weight.matvec_constants(tile)
            )
        elif len(x):
            self._many_tokens(x, out)

    def _many_tokens(self, x: Tensor, out: Tensor) -> None:
        tokens, width = out.shape
        tile = self._tunings.matmul_for(tokens)
        constants = self._weight.matmul_constants(tile)
        programs = cdiv(tokens, tile.tokens) * cdiv(self._rows, tile.rows)
        all_turns = cdiv(self._weight.columns, constants["DEPTH"])
        wanted = min(
            cdiv(self._tunings.programs, programs * self._groups),
            all_turns // _LEAST_TURNS,
            self._most_partials // out.numel(),
            _MOST_SPLITS if tokens <= _MOST_SPLIT_TOKENS else 1,
        )
        turns = cdiv(all_turns, max(1, wanted))
        splits = cdiv(all_turns, turns)
        partials = out.new_empty(splits * tokens if splits > 1 else 1, width, dtype=torch.float32)
        over(_matmul, programs, splits, self._groups)(
            x,
            self._weight.parts,
            self._bias,
            out,
            partials,
            tokens,
            turns,
            self._rows,
            x.stride(0),
            out.stride(0),
            **constants,
        )
        if splits > 1:
            over(_sum_splits, tokens, cdiv(width, _SUM_WIDTH))(
                partials, self._bias, out, splits, width, out.stride(0), _MOST_SPLITS, _SUM_WIDTH
            )
