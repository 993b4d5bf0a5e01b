"""The inner loops of matrix products, which unpack the weights in registers."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from accel.kernels.triton.common import INTERPRETED, dot, power_of_two
from accel.kernels.triton.nibbles import RUN_COLUMNS, read_pairs, run_products
from accel.kernels.triton.readers import FormatConstant, read_tile
from accel.kernels.triton.tunings import MatmulTile, MatvecTile, Tunings
from accel.lowbit.formats import BLOCK_SIZE
from accel.spi import Device, Weight

#: A matrix product reads at most this much of a row in a turn, which bounds its shared memory.
_MATMUL_ROW_BYTES = 128
#: Narrower codes count as this wide, since their tile would not fit the registers.
_LEAST_CODE_BITS = 4
_MOST_RUNS = tl.constexpr(64)
_RUN_COLUMNS = tl.constexpr(RUN_COLUMNS)


def _has_uniform_nibbles(weight: Weight) -> bool:
    encoding = weight.format.encoding
    if encoding is None or encoding.bits != 4 or encoding.levels or encoding.has_row_scales:
        return False
    return encoding.group > 0 and encoding.group % RUN_COLUMNS == 0


class StoredParts:
    """A portable weight on the device. It does not keep the host's copy alive."""

    def __init__(self, weight: Weight, device: Device, tunings: Tunings | None = None) -> None:
        parts = weight.parts_on(device.torch_device)
        #: In the order of their names, which puts the codes or the values first.
        self.parts = tuple(parts[name].contiguous() for name in sorted(parts))
        self.rows, self.columns = weight.rows, weight.columns
        self._quick = tunings and tunings.quick_nibbles and _has_uniform_nibbles(weight)
        name = weight.format.name + (FormatConstant.QUICK if self._quick else "")
        self.constants = {"FORMAT": FormatConstant(name), "COLUMNS": weight.columns}
        self._code_bits = max(_LEAST_CODE_BITS, 8 * self.parts[0][0].nbytes // weight.columns)

    def matvec_constants(self, tile: MatvecTile) -> dict[str, Any]:
        sizes = {"ROWS": tile.rows, "DEPTH": self._depth(tile.row_bytes), "STAGES": tile.stages}
        # Codes that stay packed take few registers, so a thread's inputs can serve more rows.
        warps = max(1, tile.warps // 2) if self._quick else tile.warps
        return {**self.constants, **sizes, "num_warps": warps}

    def matmul_constants(self, tile: MatmulTile) -> dict[str, Any]:
        depth = min(tile.depth, self._depth(_MATMUL_ROW_BYTES))
        sizes = {"TOKENS": tile.tokens, "ROWS": tile.rows, "DEPTH": depth}
        return {**self.constants, **sizes, "num_warps": tile.warps, "num_stages": tile.stages}

    def _depth(self, row_bytes: int) -> int:
        """The columns in that many bytes, but never far more than the weight has."""
        return max(BLOCK_SIZE, min(8 * row_bytes // self._code_bits, power_of_two(self.columns)))


@triton.jit
def _turn(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    x: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    RUNS: tl.constexpr,
) -> tl.tensor:
    """`[rows, runs]`: one token's products over `DEPTH` columns."""
    if FORMAT.is_quick:
        sums = run_products(parts, rows, first, x, FORMAT, COLUMNS, DEPTH)
    else:
        columns = first + tl.arange(0, DEPTH)
        inputs = tl.load(x + columns, mask=columns < COLUMNS, other=0.0).to(tl.float32)
        weights = read_tile(parts, rows, first, FORMAT, COLUMNS, DEPTH, tl.num_programs(2))
        products = weights.to(tl.float32) * inputs[None, :]
        sums = tl.sum(tl.reshape(products, (rows.shape[0], RUNS, DEPTH // RUNS)), axis=2)
    return sums


@triton.jit
def times_vectors(
    parts: tl.tuple,
    rows: tl.tensor,
    x: tl.tensor,
    x_stride: tl.tensor,
    token_count: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """`weight[rows] @ x.T` for 1, 2 or up to 4 tokens, without tensor cores, in a grid of at most
    two dimensions. The compiler merges the tokens' reads of the weight."""
    # A thread holds a run of neighbouring columns, so threads exchange nothing until the end.
    PLAIN_RUNS: tl.constexpr = DEPTH // 8 if DEPTH // 8 < _MOST_RUNS else _MOST_RUNS
    RUNS: tl.constexpr = DEPTH // _RUN_COLUMNS if FORMAT.is_quick else PLAIN_RUNS
    a = tl.zeros((rows.shape[0], RUNS), tl.float32)
    b, c, d = a, a, a
    for first in tl.range(0, COLUMNS, DEPTH, num_stages=STAGES):
        a += _turn(parts, rows, first, x, FORMAT, COLUMNS, DEPTH, RUNS)
        if TOKENS > 1:
            b += _turn(parts, rows, first, x + x_stride, FORMAT, COLUMNS, DEPTH, RUNS)
        if TOKENS > 2:
            last = x + (token_count - 1) * x_stride
            c += _turn(parts, rows, first, x + 2 * x_stride, FORMAT, COLUMNS, DEPTH, RUNS)
            d += _turn(parts, rows, first, last, FORMAT, COLUMNS, DEPTH, RUNS)
    total, tokens = tl.sum(a, axis=1)[:, None], tl.arange(0, TOKENS)[None, :]
    if TOKENS > 1:
        total = tl.where(tokens == 1, tl.sum(b, axis=1)[:, None], total)
    if TOKENS > 2:
        total = tl.where(tokens == 2, tl.sum(c, axis=1)[:, None], total)
        total = tl.where(tokens == 3, tl.sum(d, axis=1)[:, None], total)
    return total


@triton.jit
def times_matrix(
    parts: tl.tuple,
    rows: tl.tensor,
    x_rows: tl.tensor,
    first_turn: tl.tensor,
    end_turn: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """`weight[rows] @ x.T`, as `[rows, tokens]`, over turns of `DEPTH` columns.

    The weights are the left operand. That is the one which Hopper's tensor cores take from
    registers, and the one that needs 64 rows, which a small batch does not have.
    """
    total = tl.zeros((rows.shape[0], x_rows.shape[0]), tl.float32)
    for turn in range(first_turn, end_turn):
        columns = turn * DEPTH + tl.arange(0, DEPTH)
        inputs = tl.load(x_rows[None, :] + columns[:, None], columns[:, None] < COLUMNS, other=0.0)
        if FORMAT.in_pairs and not INTERPRETED:
            weights = read_pairs(parts, rows, turn * DEPTH, FORMAT, COLUMNS, DEPTH, inputs.dtype)
        else:
            weights = read_tile(parts, rows, turn * DEPTH, FORMAT, COLUMNS, DEPTH)
        if weights.dtype != inputs.dtype:
            weights = weights.to(tl.float32).to(inputs.dtype)
        total = dot(weights, inputs, total)
    return total
