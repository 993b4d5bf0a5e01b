"""The inner loops of matrix products, which unpack the weights in registers."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from accel.kernels.triton.common import dot, power_of_two
from accel.kernels.triton.readers import FormatConstant, read_tile
from accel.kernels.triton.tunings import MatmulTile, MatvecTile
from accel.lowbit.formats import BLOCK_SIZE
from accel.spi import Device, Weight

#: A matrix product reads at most this much of a row in a turn, which bounds its shared memory.
_MATMUL_ROW_BYTES = 128
#: Narrower codes count as this wide, since their tile would not fit the registers.
_LEAST_CODE_BITS = 4
_MOST_RUNS = tl.constexpr(64)


class StoredParts:
    """A portable weight on the device. It does not keep the host's copy alive."""

    def __init__(self, weight: Weight, device: Device) -> None:
        parts = weight.parts_on(device.torch_device)
        #: In the order of their names, which puts the codes or the values first.
        self.parts = tuple(parts[name].contiguous() for name in sorted(parts))
        self.rows, self.columns = weight.rows, weight.columns
        self.constants = {"FORMAT": FormatConstant(weight.format.name), "COLUMNS": weight.columns}
        self._code_bits = max(_LEAST_CODE_BITS, 8 * self.parts[0][0].nbytes // weight.columns)

    def matvec_constants(self, tile: MatvecTile) -> dict[str, Any]:
        sizes = {"ROWS": tile.rows, "DEPTH": self._depth(tile.row_bytes), "STAGES": tile.stages}
        return {**self.constants, **sizes, "num_warps": tile.warps}

    def matmul_constants(self, tile: MatmulTile) -> dict[str, Any]:
        depth = min(tile.depth, self._depth(_MATMUL_ROW_BYTES))
        sizes = {"TOKENS": tile.tokens, "ROWS": tile.rows, "DEPTH": depth}
        return {**self.constants, **sizes, "num_warps": tile.warps, "num_stages": tile.stages}

    def _depth(self, row_bytes: int) -> int:
        """The columns in that many bytes, but never far more than the weight has."""
        return max(BLOCK_SIZE, min(8 * row_bytes // self._code_bits, power_of_two(self.columns)))


@triton.jit
def times_vector(
    parts: tl.tuple,
    rows: tl.tensor,
    x: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """`weight[rows] @ x`, without tensor cores, in a grid of at most two dimensions."""
    # A thread holds a run of neighbouring columns, so threads exchange nothing until the end.
    RUNS: tl.constexpr = DEPTH // 8 if DEPTH // 8 < _MOST_RUNS else _MOST_RUNS
    totals = tl.zeros((rows.shape[0], RUNS), tl.float32)
    for first in tl.range(0, COLUMNS, DEPTH, num_stages=STAGES):
        columns = first + tl.arange(0, DEPTH)
        inputs = tl.load(x + columns, mask=columns < COLUMNS, other=0.0)
        weights = read_tile(parts, rows, first, FORMAT, COLUMNS, DEPTH, tl.num_programs(2))
        products = weights.to(tl.float32) * inputs[None, :].to(tl.float32)
        totals += tl.sum(tl.reshape(products, (rows.shape[0], RUNS, DEPTH // RUNS)), axis=2)
    return tl.sum(totals, axis=1)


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
        weights = read_tile(parts, rows, turn * DEPTH, FORMAT, COLUMNS, DEPTH)
        if weights.dtype != inputs.dtype:
            weights = weights.to(tl.float32).to(inputs.dtype)
        total = dot(weights, inputs, total)
    return total
