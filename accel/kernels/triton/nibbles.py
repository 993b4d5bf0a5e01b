"""Two quicker ways through uniform 4-bit codes, which instructions limit as much as memory does.

Both are for NVIDIA's cards, and a backend asks for them in its `Tunings`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from accel.kernels.triton.readers import read_blocks, read_factors, read_part

#: A thread takes this many columns of a row: 16 bytes, which share their scale.
RUN_COLUMNS = 32
_RUN = tl.constexpr(RUN_COLUMNS)
_WORD_CODES = tl.constexpr(8)

# A code that is masked out of its word is, as it stands, the subnormal float32 `code * 2**-149`
# times a power of 16. Inputs are scaled up to meet it, as far as leaves room for large ones.
_INPUT_GAIN = tl.constexpr(2.0**90)
_SUM_GAIN = tl.constexpr(2.0**59)

_PAIR_MASK = tl.constexpr(0x000F000F)
#: A product with this puts a byte's high nibble in the upper half of a word.
_SPREAD = tl.constexpr(0x1001)
_BOTH_HALVES = tl.constexpr(0x10001)


@triton.jit
def _halves(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The even and the odd elements along the last of three dimensions."""
    pairs = tl.reshape(values, (values.shape[0], values.shape[1], values.shape[2] // 2, 2))
    even, odd = tl.split(pairs)
    return even, odd


@triton.jit
def _add_nibble(
    total: tl.tensor, words: tl.tensor, inputs: tl.tensor, NIBBLE: tl.constexpr
) -> tl.tensor:
    codes = (words & (0xF << 4 * NIBBLE)).to(tl.float32, bitcast=True)
    return tl.fma(codes, inputs * (_INPUT_GAIN / 16**NIBBLE), total)


@triton.jit
def _add_word(
    total: tl.tensor,
    sums: tl.tensor,
    words: tl.tensor,
    x: tl.tensor,
    starts: tl.tensor,
    WORD: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Adds the products of one word of each run to `total`, and its inputs to `sums`.

    A thread loads the inputs that it multiplies, so that none passes between threads.
    """
    columns = starts[:, None] + (tl.arange(0, _WORD_CODES) + WORD * _WORD_CODES)[None, :]
    inputs = tl.load(x + columns, mask=columns < COLUMNS, other=0.0).to(tl.float32)[None, :, :]
    even, odd = _halves(inputs)
    x_0_4, x_2_6 = _halves(even)
    x_1_5, x_3_7 = _halves(odd)
    x_0, x_4 = _halves(x_0_4)
    x_1, x_5 = _halves(x_1_5)
    x_2, x_6 = _halves(x_2_6)
    x_3, x_7 = _halves(x_3_7)
    total = _add_nibble(_add_nibble(total, words, x_0, 0), words, x_1, 1)
    total = _add_nibble(_add_nibble(total, words, x_2, 2), words, x_3, 3)
    total = _add_nibble(_add_nibble(total, words, x_4, 4), words, x_5, 5)
    # The last two nibbles lie in the exponent.
    total = _add_nibble(_add_nibble(total, words >> 8, x_6, 4), words >> 8, x_7, 5)
    return total, sums + tl.sum(inputs, axis=2, keep_dims=True)


@triton.jit
def run_products(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    x: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """`[rows, runs]`: each run's weights times its inputs, at two instructions a weight.

    Nothing is unpacked. Scales, zeros and minimums are applied to a run's sums.
    """
    ROWS: tl.constexpr = rows.shape[0]
    RUNS: tl.constexpr = DEPTH // _RUN
    codes = parts[0].to(tl.pointer_type(tl.int32))
    words = read_part(codes, rows, first, COLUMNS, DEPTH, _WORD_CODES)
    even, odd = _halves(tl.reshape(words, (ROWS, RUNS, _RUN // _WORD_CODES)))
    word_0, word_2 = _halves(even)
    word_1, word_3 = _halves(odd)
    starts = first + tl.arange(0, RUNS) * _RUN
    total, sums = tl.zeros((ROWS, RUNS, 1), tl.float32), tl.zeros((1, RUNS, 1), tl.float32)
    total, sums = _add_word(total, sums, word_0, x, starts, 0, COLUMNS)
    total, sums = _add_word(total, sums, word_1, x, starts, 1, COLUMNS)
    total, sums = _add_word(total, sums, word_2, x, starts, 2, COLUMNS)
    total, sums = _add_word(total, sums, word_3, x, starts, 3, COLUMNS)

    scales = read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, False)
    GROUPS: tl.constexpr = scales.shape[1]
    total = tl.reshape(total, (ROWS, GROUPS, RUNS // GROUPS)) * _SUM_GAIN
    sums = tl.reshape(sums, (1, GROUPS, RUNS // GROUPS))
    total = (total - _zeros(parts, rows, first, FORMAT, COLUMNS, DEPTH) * sums) * scales
    if FORMAT.has_minimums:
        total += read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, True) * sums
    return tl.reshape(total, (ROWS, RUNS))


@triton.jit
def _zeros(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    if FORMAT.has_zeros:
        zeros = read_blocks(parts[FORMAT.zeros], rows, first, COLUMNS, DEPTH, FORMAT.group)
    else:
        zeros = tl.full((1, 1, 1), FORMAT.offset, tl.float32)
    return zeros


@triton.jit
def _twice(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Words with the value in both halves."""
    return values.to(DTYPE).to(tl.uint16, bitcast=True).to(tl.int32) * _BOTH_HALVES


@triton.jit
def read_pairs(
    parts: tl.tuple,
    rows: tl.tensor,
    first: tl.tensor,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """As `read_tile`, in a 16-bit dtype, with each instruction working on both codes of a byte.

    The codes go into the mantissas of the power of two whose last bit is worth 1. Taking off that
    power and the zero is exact. Scales and minimums are rounded to the dtype.
    """
    POWER: tl.constexpr = 128.0 if tl.bfloat16 == DTYPE else 1024.0
    POWER_BITS: tl.constexpr = 0x43004300 if tl.bfloat16 == DTYPE else 0x64006400
    FMA: tl.constexpr = "fma.rn.bf16x2" if tl.bfloat16 == DTYPE else "fma.rn.f16x2"
    scales = read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, False)
    if FORMAT.has_minimums:
        minimums = _twice(read_factors(parts, rows, first, FORMAT, COLUMNS, DEPTH, True), DTYPE)
    else:
        minimums = tl.zeros((1, 1, 1), tl.int32)
    codes = read_part(parts[0], rows, first, COLUMNS, DEPTH, 2).to(tl.int32)
    codes = tl.reshape(codes, (rows.shape[0], scales.shape[1], DEPTH // 2 // scales.shape[1]))
    even, odd = tl.inline_asm_elementwise(
        "{ .reg .b32 pair; lop3.b32 pair, $2, $3, $4, 0xEA; "  # ($2 & $3) | $4
        + FMA
        + " pair, pair, $5, $6; "
        + FMA
        + " pair, pair, $7, $8; mov.b32 {$0, $1}, pair; }",
        "=h,=h,r,r,r,r,r,r,r",
        [
            codes * _SPREAD,
            tl.full((1, 1, 1), _PAIR_MASK, tl.int32),
            tl.full((1, 1, 1), POWER_BITS, tl.int32),
            _twice(tl.full((1, 1, 1), 1.0, tl.float32), DTYPE),
            _twice(-POWER - _zeros(parts, rows, first, FORMAT, COLUMNS, DEPTH), DTYPE),
            _twice(scales, DTYPE),
            minimums,
        ],
        (tl.int16, tl.int16),
        is_pure=True,
        pack=1,
    )
    return tl.reshape(tl.join(even, odd), (rows.shape[0], DEPTH)).to(DTYPE, bitcast=True)
