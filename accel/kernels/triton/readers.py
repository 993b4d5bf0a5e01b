"""Reads a tile of a portable weight into registers. A new format needs a reader and no more."""

from __future__ import annotations

import triton
import triton.language as tl

from accel.kernels.triton.fp8 import from_e4m3, from_e5m2
from accel.lowbit.formats import BLOCK_SIZE, FP8_BLOCK_SIZE, INT4_OFFSET, NF4_LEVELS

_BLOCK = tl.constexpr(BLOCK_SIZE)
_FP8_BLOCK = tl.constexpr(FP8_BLOCK_SIZE)
_INT4_OFFSET = tl.constexpr(INT4_OFFSET)
_NF4_LEVELS = tl.constexpr(NF4_LEVELS)

# Converting an integer to float32 is slow on most GPUs. Instead a code is written into the
# mantissa of the power of two at which bit 12, or bit 16, is worth 1. That gives `power + code`,
# whose product with a float16 scale is still exact.
_LOW_POWER = tl.constexpr(2.0**11)
_LOW_POWER_BITS = tl.constexpr(0x45000000)
_HIGH_POWER = tl.constexpr(2.0**7)
_HIGH_POWER_BITS = tl.constexpr(0x43000000)
_INT8_SIGN = tl.constexpr(0x80)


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

    `parts` are in the order of their names. Masking a code and merging it into its power are one
    instruction only if the power is in a register, which a kernel can bring about by passing a
    `one` that the compiler cannot see through.
    """
    if FORMAT == "sym_int4" or FORMAT == "asym_int4" or FORMAT == "nf4":
        tile = _read_nibbles(parts, rows, first, FORMAT, COLUMNS, DEPTH, one)
    else:
        tile = _read_part(parts[0], rows, first, COLUMNS, DEPTH, 1)
        if FORMAT == "sym_int8":
            # Flipping the sign bit adds 128.
            bits = tile.to(tl.uint8, bitcast=True).to(tl.int32) << 12
            shifted = (bits ^ (_LOW_POWER_BITS | _INT8_SIGN << 12)).to(tl.float32, bitcast=True)
            scales = _read_blocks(parts[1], rows, first, COLUMNS, DEPTH, _BLOCK)
            tile = _affine(shifted, scales, scales * -(_LOW_POWER + _INT8_SIGN))
        elif FORMAT == "fp8_e4m3":
            tile = from_e4m3(tile) * tl.load(parts[1] + rows)[:, None]
        elif FORMAT == "fp8_e5m2":
            tile = from_e5m2(tile) * tl.load(parts[1] + rows)[:, None]
        elif FORMAT == "fp8_block":
            bands = tl.load(parts[1] + rows)
            scales = _read_blocks(parts[2], bands, first, COLUMNS, DEPTH, _FP8_BLOCK)
            tile = _affine(from_e4m3(tile), scales, None)
    return tile


@triton.jit
def _read_nibbles(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    one: tl.tensor,
) -> tl.tensor:
    pairs = _read_part(parts[0], rows, first, COLUMNS, DEPTH, 2).to(tl.int32)
    scales = _read_blocks(parts[len(parts) - 1], rows, first, COLUMNS, DEPTH, _BLOCK)
    if FORMAT == "nf4":
        even = _affine(_nf4_level(pairs), scales, None)
        odd = _affine(_nf4_level(pairs >> 4), scales, None)
    else:
        even = (((pairs << 12) & 0x0F000) | one * _LOW_POWER_BITS).to(tl.float32, bitcast=True)
        odd = (((pairs << 12) & 0xF0000) | one * _HIGH_POWER_BITS).to(tl.float32, bitcast=True)
        if FORMAT == "sym_int4":
            even = _affine(even, scales, scales * -(_LOW_POWER + _INT4_OFFSET))
            odd = _affine(odd, scales, scales * -(_HIGH_POWER + _INT4_OFFSET))
        else:
            minimums = _read_blocks(parts[1], rows, first, COLUMNS, DEPTH, _BLOCK)
            even = _affine(even - _LOW_POWER, scales, minimums)
            odd = _affine(odd - _HIGH_POWER, scales, minimums)
    return tl.interleave(even, odd)


@triton.jit
def _nf4_level(codes: tl.tensor) -> tl.tensor:
    """Picks by each bit in turn: a load from a table would keep the tile out of registers."""
    low = tl.where((codes & 4) == 0, _one_of_four(codes, 0), _one_of_four(codes, 4))
    high = tl.where((codes & 4) == 0, _one_of_four(codes, 8), _one_of_four(codes, 12))
    return tl.where((codes & 8) == 0, low, high)


@triton.jit
def _one_of_four(codes: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    low = tl.where((codes & 1) == 0, _NF4_LEVELS[LEAST], _NF4_LEVELS[LEAST + 1])
    high = tl.where((codes & 1) == 0, _NF4_LEVELS[LEAST + 2], _NF4_LEVELS[LEAST + 3])
    return tl.where((codes & 2) == 0, low, high)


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
    CELLS: tl.constexpr = (DEPTH + SHARED_BY - 1) // SHARED_BY
    cells = tl.multiple_of(first // SHARED_BY, CELLS) + tl.arange(0, CELLS)
    pointers = part + rows[:, None] * WIDTH + cells[None, :]
    if COLUMNS % DEPTH == 0:
        tile = tl.load(pointers)
    else:
        tile = tl.load(pointers, mask=cells[None, :] < WIDTH, other=0)
    return tile


@triton.jit
def _read_blocks(
    part: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A float32 for each of the tile's blocks, as `[rows, blocks, 1]`."""
    return _read_part(part, rows, first, COLUMNS, DEPTH, BLOCK).to(tl.float32)[:, :, None]


@triton.jit
def _affine(tile: tl.tensor, scales: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    """Each block of the tile times its scale, plus its offset if there are any."""
    blocks = tl.reshape(tile, (tile.shape[0], scales.shape[1], tile.shape[1] // scales.shape[1]))
    blocks = blocks * scales if offsets is None else tl.fma(blocks, scales, offsets)
    return tl.reshape(blocks, tile.shape)
