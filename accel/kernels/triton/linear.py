"""Matrix products that unpack the weights in registers."""

from __future__ import annotations

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import piecewise, scratch_bytes
from accel.kernels.triton.common import cdiv, dot, over, power_of_two, store
from accel.kernels.triton.readers import read_tile, stored
from accel.kernels.triton.tunings import Tunings
from accel.lowbit.formats import BLOCK_SIZE
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight

#: A matrix product reads at most this much of a row in a turn, which bounds its shared memory.
_MATMUL_ROW_BYTES = 128
#: A split has at least this many turns, or its pipeline would never fill.
_LEAST_TURNS = 4
_MOST_SPLITS = 8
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
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    read_rows = tl.minimum(rows, row_count - 1).to(tl.int64)
    # A thread holds a run of neighbouring columns, so threads exchange nothing until the end.
    RUNS: tl.constexpr = min(DEPTH // 8, 64)
    totals = tl.zeros((ROWS, RUNS), tl.float32)
    for first in tl.range(0, COLUMNS, DEPTH, num_stages=STAGES):
        columns = first + tl.arange(0, DEPTH)
        inputs = tl.load(x + columns, mask=columns < COLUMNS, other=0.0)
        weights = read_tile(parts, read_rows, first, FORMAT, COLUMNS, DEPTH, tl.num_programs(1))
        products = weights.to(tl.float32) * inputs[None, :].to(tl.float32)
        totals += tl.sum(tl.reshape(products, (ROWS, RUNS, DEPTH // RUNS)), axis=2)
    result = tl.sum(totals, axis=1)
    if bias is not None:
        result += tl.load(bias + read_rows)
    store(out + rows, result, rows < row_count)


@triton.jit(do_not_specialize=["token_count", "turns"])
def _matmul(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    out: tl.tensor,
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
    """Split `s` sums `turns` tiles of columns into `out[s]`, of `[splits, tokens, rows]`."""
    program, split = tl.program_id(0), tl.program_id(1)
    band_programs = _TOKEN_TILES_TOGETHER * tl.cdiv(row_count, ROWS)
    band_start = program // band_programs * _TOKEN_TILES_TOGETHER
    band_height = tl.minimum(tl.cdiv(token_count, TOKENS) - band_start, _TOKEN_TILES_TOGETHER)
    place = program % band_programs
    tokens = (band_start + place % band_height) * TOKENS + tl.arange(0, TOKENS)
    rows = place // band_height * ROWS + tl.arange(0, ROWS)
    read_rows = tl.minimum(rows, row_count - 1).to(tl.int64)
    x_rows = x + tl.minimum(tokens, token_count - 1).to(tl.int64) * x_stride

    # The weights are the left operand. That is the one which Hopper's tensor cores take from
    # registers, and the one that needs 64 rows, which a small batch does not have.
    total = tl.zeros((ROWS, TOKENS), tl.float32)
    for turn in range(split * turns, tl.minimum((split + 1) * turns, tl.cdiv(COLUMNS, DEPTH))):
        columns = turn * DEPTH + tl.arange(0, DEPTH)
        inputs = tl.load(x_rows[None, :] + columns[:, None], columns[:, None] < COLUMNS, other=0.0)
        weights = read_tile(parts, read_rows, turn * DEPTH, FORMAT, COLUMNS, DEPTH)
        if weights.dtype != inputs.dtype:
            weights = weights.to(tl.float32).to(inputs.dtype)
        total = dot(weights, inputs, total)
    if bias is not None:
        total += tl.load(bias + read_rows)[:, None]
    out_rows = out + (split * token_count + tokens).to(tl.int64) * out_stride
    inside = (rows[:, None] < row_count) & (tokens[None, :] < token_count)
    store(out_rows[None, :] + rows[:, None], total, inside)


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
        self._rows, self._columns = problem.out_features, problem.in_features
        self._parts, self._bits = stored(weight, device)
        self._bias = None if bias is None else bias.to(device.torch_device)
        self._weight_constants = {"FORMAT": problem.format, "COLUMNS": problem.in_features}
        self._most_partials = scratch_bytes(device) // DTYPE_BYTES["float32"]

    def __call__(self, x: Tensor, out: Tensor) -> None:
        if len(x) == 1:
            self._one_token(x, out)
        elif len(x):
            self._many_tokens(x, out)

    def _depth(self, row_bytes: int) -> int:
        """The columns in that many bytes, but never far more than the weight has."""
        return max(BLOCK_SIZE, min(8 * row_bytes // self._bits, power_of_two(self._columns)))

    def _one_token(self, x: Tensor, out: Tensor) -> None:
        tile = self._tunings.matvec
        over(_matvec, cdiv(self._rows, tile.rows))(
            x,
            self._parts,
            self._bias,
            out,
            self._rows,
            ROWS=tile.rows,
            DEPTH=self._depth(tile.row_bytes),
            STAGES=tile.stages,
            num_warps=tile.warps,
            **self._weight_constants,
        )

    def _many_tokens(self, x: Tensor, out: Tensor) -> None:
        tokens, tiles = len(x), self._tunings.matmul
        tile = next((tile for tile in tiles if tokens <= tile.tokens), tiles[-1])
        depth = min(tile.depth, self._depth(_MATMUL_ROW_BYTES))
        programs = cdiv(tokens, tile.tokens) * cdiv(self._rows, tile.rows)
        all_turns = cdiv(self._columns, depth)
        wanted = min(
            cdiv(self._tunings.programs, programs) if tile is not tiles[-1] else 1,
            all_turns // _LEAST_TURNS,
            self._most_partials // out.numel(),
            _MOST_SPLITS,
        )
        turns = cdiv(all_turns, max(1, wanted))
        splits = cdiv(all_turns, turns)
        target = (
            out.new_empty(splits * tokens, self._rows, dtype=torch.float32) if splits > 1 else out
        )
        over(_matmul, programs, splits)(
            x,
            self._parts,
            None if splits > 1 else self._bias,
            target,
            tokens,
            turns,
            self._rows,
            x.stride(0),
            target.stride(0),
            TOKENS=tile.tokens,
            ROWS=tile.rows,
            DEPTH=depth,
            num_warps=tile.warps,
            num_stages=tile.stages,
            **self._weight_constants,
        )
        if splits > 1:
            over(_sum_splits, tokens, cdiv(self._rows, _SUM_WIDTH))(
                target,
                self._bias,
                out,
                splits,
                self._rows,
                out.stride(0),
                MOST_SPLITS=_MOST_SPLITS,
                WIDTH=_SUM_WIDTH,
            )
