"""Reads a tile of a portable weight into registers. A new format needs a reader and no more."""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from accel.lowbit.formats import BLOCK_SIZE, INT4_OFFSET
from accel.spi import Device, Weight

_BLOCK = tl.constexpr(BLOCK_SIZE)
_INT4_OFFSET = tl.constexpr(INT4_OFFSET)

# Converting an integer to float32 is slow on most GPUs. Instead a code is written into the
# mantissa of the power of two at which bit 12, or bit 16, is worth 1. That gives `power + code`,
# whose product with a float16 scale is still exact.
_LOW_POWER = tl.constexpr(2.0**11)
_LOW_POWER_BITS = tl.constexpr(0x45000000)
_HIGH_POWER = tl.constexpr(2.0**7)
_HIGH_POWER_BITS = tl.constexpr(0x43000000)
_INT8_SIGN = tl.constexpr(0x80)


class Stored(NamedTuple):
    """A weight on the device, as `read_tile` takes it."""

    parts: tuple[Tensor, ...]
    #: Bits in each code, without its share of a scale.
    bits: int


def stored(weight: Weight, device: Device) -> Stored:
    """The parts in the order of their names, with the codes or the values first."""
    parts = weight.parts_on(device.torch_device)
    ordered = tuple(parts[name].contiguous() for name in sorted(parts))
    return Stored(ordered, 8 * ordered[0][0].nbytes // weight.columns)


@triton.jit
def read_tile(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    one: tl.tensor = 1,
) -> tl.tensor:
    """The values of int64 `rows` in `DEPTH` columns from `first` on, and 0 past the last column.

    Masking a code and merging it into its power are one instruction only if the power is in a
    register. A kernel can bring that about by passing a `one` that the compiler cannot see through.
    """
    if FORMAT == "sym_int4":
        tile = _read_sym_int4(parts, rows, first, COLUMNS, DEPTH, one)
    elif FORMAT == "sym_int8":
        tile = _read_sym_int8(parts, rows, first, COLUMNS, DEPTH)
    else:
        tile = _read_part(parts[0], rows, first, COLUMNS, DEPTH, 1)
    return tile


@triton.jit
def _read_part(
    part: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARED_BY: tl.constexpr,
) -> tl.tensor:
    """The tile's cells of a part that has one cell for every `SHARED_BY` columns."""
    WIDTH: tl.constexpr = COLUMNS // SHARED_BY
    cells = tl.multiple_of(first // SHARED_BY, DEPTH // SHARED_BY) + tl.arange(
        0, DEPTH // SHARED_BY
    )
    pointers = part + rows[:, None] * WIDTH + cells[None, :]
    if COLUMNS % DEPTH == 0:
        tile = tl.load(pointers)
    else:
        tile = tl.load(pointers, mask=cells[None, :] < WIDTH, other=0)
    return tile


@triton.jit
def _scaled(shifted: tl.tensor, scales: tl.tensor, SHIFT: tl.constexpr) -> tl.tensor:
    """`(shifted - SHIFT) * scale` in one multiply-add, with a scale for each run of a row."""
    runs = tl.reshape(
        shifted, (scales.shape[0], scales.shape[1], shifted.shape[1] // scales.shape[1])
    )
    scales = scales.to(tl.float32)[:, :, None]
    return tl.reshape(tl.fma(runs, scales, scales * -SHIFT), shifted.shape)


@triton.jit
def _read_sym_int4(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    one: tl.tensor,
) -> tl.tensor:
    pairs = _read_part(parts[0], rows, first, COLUMNS, DEPTH, 2).to(tl.int32) << 12
    scales = _read_part(parts[1], rows, first, COLUMNS, DEPTH, _BLOCK)
    even = ((pairs & 0x0F000) | one * _LOW_POWER_BITS).to(tl.float32, bitcast=True)
    odd = ((pairs & 0xF0000) | one * _HIGH_POWER_BITS).to(tl.float32, bitcast=True)
    return tl.interleave(
        _scaled(even, scales, _LOW_POWER + _INT4_OFFSET),
        _scaled(odd, scales, _HIGH_POWER + _INT4_OFFSET),
    )


@triton.jit
def _read_sym_int8(
    parts: tl.tuple, rows: tl.tensor, first: tl.tensor, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
) -> tl.tensor:
    codes = _read_part(parts[0], rows, first, COLUMNS, DEPTH, 1).to(tl.uint8, bitcast=True)
    scales = _read_part(parts[1], rows, first, COLUMNS, DEPTH, _BLOCK)
    # Flipping the sign bit adds 128.
    bits = (codes.to(tl.int32) << 12) ^ (_LOW_POWER_BITS | _INT8_SIGN << 12)
    return _scaled(bits.to(tl.float32, bitcast=True), scales, _LOW_POWER + _INT8_SIGN)
