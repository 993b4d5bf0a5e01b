"""Reads a tile of a portable weight into registers. One reader serves every `Encoding`."""

from __future__ import annotations

import triton
import triton.language as tl

from accel.kernels.triton.fp8 import from_e4m3, from_e5m2
from accel.lowbit.formats import FORMATS, FP4_LEVELS, FP8_BLOCK_SIZE

_FP8_BLOCK = tl.constexpr(FP8_BLOCK_SIZE)
#: An e2m1 code in the place of an e5m2 code is this much too small.
_E2M1_FROM_E5M2 = tl.constexpr(2.0**14)
#: 2 ** -127, the least of e8m0, is subnormal in float32.
_LEAST_E8M0_BITS = tl.constexpr(1 << 22)

# Converting an integer to float32 is slow on most GPUs. Instead a code is written into the
# mantissa of the power of two at which bit 12, or bit 16, is worth 1. That gives `power + code`,
# whose product with a float16 scale is still exact.
_LOW_POWER = tl.constexpr(2.0**11)
_LOW_POWER_BITS = tl.constexpr(0x45000000)
_HIGH_POWER = tl.constexpr(2.0**7)
_HIGH_POWER_BITS = tl.constexpr(0x43000000)
_INT8_SIGN = tl.constexpr(0x80)


class FormatConstant(str):
    """The `FORMAT` of a kernel: a format's name, by which Triton caches it, with its encoding.

    After the name, `QUICK` asks for the ways of `nibbles.py`.
    """

    QUICK = "+quick"

    def __init__(self, name: str) -> None:
        encoding = FORMATS[name.removesuffix(self.QUICK)].encoding
        self.is_encoded = encoding is not None
        self.is_quick = name.endswith(self.QUICK)
        # A product of two scales may be too small for float16.
        self.in_pairs = self.is_quick and encoding is not None and not encoding.super_group
        if encoding is None:
            return
        vars(self).update(vars(encoding), low_bits=encoding.low_bits, high_bits=encoding.high_bits)
        self.levels = tuple(map(float, encoding.levels))
        self.is_uniform, self.is_e2m1 = not self.levels, self.levels == FP4_LEVELS
        # Each part's name gives its place among the parts.
        names = [*encoding.part_bits, *["row_scales"] * encoding.has_row_scales]
        vars(self).update({part: place for place, part in enumerate(sorted(names))})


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
    if FORMAT.is_encoded:
        tile = _read_encoded(parts, rows, first, FORMAT, COLUMNS, DEPTH, one)
    else:
        tile = read_part(parts[0], rows, first, COLUMNS, DEPTH, 1)
        if FORMAT == "fp8_e4m3":
            tile = from_e4m3(tile) * tl.load(parts[1] + rows)[:, None]
        elif FORMAT == "fp8_e5m2":
            tile = from_e5m2(tile) * tl.load(parts[1] + rows)[:, None]
        elif FORMAT == "fp8_block":
            bands = tl.load(parts[1] + rows)
            scales = read_blocks(parts[2], bands, first, COLUMNS, DEPTH, _FP8_BLOCK)
            tile = _affine(from_e4m3(tile), scales, None)
    return tile


@triton.jit
def _read_encoded(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    one: tl.tensor,
) -> tl.tensor:
    BITS: tl.constexpr = FORMAT.bits
    GROUP: tl.constexpr = FORMAT.group
    scales = read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, False)
    minimums = None
    if FORMAT.has_minimums:
        minimums = read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, True)
    if FORMAT.has_zeros:
        zeros = read_blocks(parts[FORMAT.zeros], rows, first, COLUMNS, DEPTH, GROUP)
    else:
        zeros = tl.full((1, 1, 1), FORMAT.offset, tl.float32)

    if BITS == 4:
        pairs = read_part(parts[0], rows, first, COLUMNS, DEPTH, 2).to(tl.int32)
        if FORMAT.is_uniform:
            even = ((pairs << 12) & 0x0F000) | one * _LOW_POWER_BITS
            odd = ((pairs << 12) & 0xF0000) | one * _HIGH_POWER_BITS
            even = _uniform(even, zeros + _LOW_POWER, scales, minimums, FORMAT)
            odd = _uniform(odd, zeros + _HIGH_POWER, scales, minimums, FORMAT)
        else:
            even = _affine(_level(pairs, FORMAT), scales, minimums)
            odd = _affine(_level(pairs >> 4, FORMAT), scales, minimums)
        tile = tl.interleave(even, odd)
    elif BITS == 8:
        codes = read_part(parts[0], rows, first, COLUMNS, DEPTH, 1).to(tl.uint8, bitcast=True)
        # Flipping the sign bit adds 128.
        bits = (codes.to(tl.int32) << 12) ^ (_LOW_POWER_BITS | _INT8_SIGN << 12)
        tile = _uniform(bits, zeros + (_LOW_POWER + _INT8_SIGN), scales, minimums, FORMAT)
    else:
        LOW: tl.constexpr = FORMAT.low_bits
        HIGH: tl.constexpr = FORMAT.high_bits
        bits = _read_fields(parts[0], rows, first, COLUMNS, DEPTH, 1, LOW, 12)
        bits |= one * _LOW_POWER_BITS
        if HIGH > 0:
            high_codes = parts[FORMAT.high_codes]
            bits |= _read_fields(high_codes, rows, first, COLUMNS, DEPTH, 1, HIGH, 12 + LOW)
        tile = _uniform(bits, zeros + _LOW_POWER, scales, minimums, FORMAT)
    return tile


@triton.jit
def _uniform(
    bits: tl.tensor, zeros: tl.tensor, scales: tl.tensor, minimums: tl.tensor, FORMAT: tl.constexpr
) -> tl.tensor:
    """`(power + code - zeros) * scales + minimums`, from the bits of `power + code`."""
    shifted = bits.to(tl.float32, bitcast=True)
    if minimums is None and FORMAT.scale_type == "float16" and FORMAT.group > 0:
        tile = _affine(shifted, scales, scales * -zeros)
    else:
        blocks = tl.reshape(
            shifted, (bits.shape[0], scales.shape[1], bits.shape[1] // scales.shape[1])
        )
        tile = _affine(tl.reshape(blocks - zeros, bits.shape), scales, minimums)
    return tile


@triton.jit
def _level(codes: tl.tensor, FORMAT: tl.constexpr) -> tl.tensor:
    """The level of the code in the lowest four bits."""
    if FORMAT.is_e2m1:
        level = from_e5m2((codes & 8) << 4 | (codes & 7) << 1) * _E2M1_FROM_E5M2
    else:
        # Picks by each bit in turn: a load from a table would keep the tile out of registers.
        is_low = (codes & 4) == 0
        low = tl.where(is_low, _one_of_four(codes, FORMAT, 0), _one_of_four(codes, FORMAT, 4))
        high = tl.where(is_low, _one_of_four(codes, FORMAT, 8), _one_of_four(codes, FORMAT, 12))
        level = tl.where((codes & 8) == 0, low, high)
    return level


@triton.jit
def _one_of_four(codes: tl.tensor, FORMAT: tl.constexpr, LEAST: tl.constexpr) -> tl.tensor:
    low = tl.where((codes & 1) == 0, FORMAT.levels[LEAST], FORMAT.levels[LEAST + 1])
    high = tl.where((codes & 1) == 0, FORMAT.levels[LEAST + 2], FORMAT.levels[LEAST + 3])
    return tl.where((codes & 2) == 0, low, high)


@triton.jit
def read_factors(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    MINIMUMS: tl.constexpr,
) -> tl.tensor:
    """Each group's scale or minimum, with its second level multiplied in: `[rows, groups, 1]`."""
    GROUP: tl.constexpr = FORMAT.group
    SUPER_GROUP: tl.constexpr = FORMAT.super_group
    TYPE: tl.constexpr = FORMAT.scale_type
    if GROUP > 0:
        own = parts[FORMAT.minimums if MINIMUMS else FORMAT.scales]
    if GROUP == 0:
        factors = tl.full((rows.shape[0], 1), 1, tl.float32)
    elif TYPE == "uint4":
        factors = _read_fields(own, rows, first, COLUMNS, DEPTH, GROUP, 4, 0).to(tl.float32)
    else:
        stored = read_part(own, rows, first, COLUMNS, DEPTH, GROUP)
        if TYPE == "e4m3":
            factors = from_e4m3(stored)
        elif TYPE == "e8m0":
            bits = tl.maximum(stored.to(tl.int32) << 23, _LEAST_E8M0_BITS)
            factors = bits.to(tl.float32, bitcast=True)
        else:
            factors = stored.to(tl.float32)
    if SUPER_GROUP > 0:
        supers = parts[FORMAT.super_minimums if MINIMUMS else FORMAT.super_scales]
        factors = _affine(
            factors, read_blocks(supers, rows, first, COLUMNS, DEPTH, SUPER_GROUP), None
        )
    if FORMAT.has_row_scales:
        factors *= tl.load(parts[FORMAT.row_scales] + rows)[:, None]
    return factors[:, :, None]


@triton.jit
def _read_fields(
    part: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    SHARED_BY: tl.constexpr,
    BITS: tl.constexpr,
    SHIFT: tl.constexpr,
) -> tl.tensor:
    """As `read_part`, for cells of 1, 2 or 4 bits. Each comes as an int32, from bit `SHIFT` up."""
    fields = read_part(part, rows, first, COLUMNS, DEPTH, SHARED_BY * 8 // BITS).to(tl.int32)
    fields <<= SHIFT
    fields = tl.interleave(fields, fields >> 4)
    if BITS < 4:
        fields = tl.interleave(fields, fields >> 2)
    if BITS < 2:
        fields = tl.interleave(fields, fields >> 1)
    return fields & (((1 << BITS) - 1) << SHIFT)


@triton.jit
def read_part(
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
def read_blocks(
    part: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A float32 for each of the tile's blocks, as `[rows, blocks, 1]`."""
    return read_part(part, rows, first, COLUMNS, DEPTH, BLOCK).to(tl.float32)[:, :, None]


@triton.jit
def _affine(tile: tl.tensor, scales: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    """Each block of the tile times its scale, plus its offset if there are any."""
    blocks = tl.reshape(tile, (tile.shape[0], scales.shape[1], tile.shape[1] // scales.shape[1]))
    blocks = blocks * scales if offsets is None else tl.fma(blocks, scales, offsets)
    return tl.reshape(blocks, tile.shape)
