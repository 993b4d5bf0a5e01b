"""The built-in formats. Importing this module does not import torch.

| format    | codes             | other parts                           | value                    |
|-----------|-------------------|---------------------------------------|--------------------------|
| sym_int4  | uint8 [rows, n/2] | scales float16 [rows, n/32]           | (code - 8) * scale       |
| asym_int4 | uint8 [rows, n/2] | scales, minimums float16 [rows, n/32] | code * scale + minimum   |
| nf4       | uint8 [rows, n/2] | scales float16 [rows, n/32]           | NF4_LEVELS[code] * scale |
| sym_int8  | int8 [rows, n]    | scales float16 [rows, n/32]           | code * scale             |
| fp8_e4m3  | uint8 [rows, n]   | scales float32 [rows]                 | e4m3(code) * scale       |
| fp8_e5m2  | uint8 [rows, n]   | scales float32 [rows]                 | e5m2(code) * scale       |
| fp8_block | uint8 [rows, n]   | scales float32 [bands, n/128],        | e4m3(code) *             |
|           |                   | row_bands int32 [rows]                | scales[row_bands[row]]   |

A dense format has one part, `values [rows, n]`, in float16, bfloat16 or float32.

In the 4-bit formats an even column has the low half of its byte. A scale may be negative or zero.
In sym_int8 codes run from -127 to 127. No fp8 code is NaN or infinity.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from accel.spi import DTYPE_BYTES, Finding, Format, lazy

BLOCK_SIZE = 32
INT4_OFFSET = 8
INT8_LIMIT = 127
#: The columns that share a scale in fp8_block, and the rows that its quantizer puts in a band.
FP8_BLOCK_SIZE = 128
#: The dtype whose bits each fp8 format's codes are.
FP8_DTYPES: Mapping[str, str] = {
    "fp8_e4m3": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
    "fp8_block": "float8_e4m3fn",
}
#: QLoRA's NormalFloat levels, in float32: quantiles of the normal distribution, with an exact 0.
NF4_LEVELS = (
    -1.0,
    -0.6961928009986877,
    -0.5250730514526367,
    -0.39491748809814453,
    -0.28444138169288635,
    -0.18477343022823334,
    -0.09105003625154495,
    0.0,
    0.07958029955625534,
    0.16093020141124725,
    0.24611230194568634,
    0.33791524171829224,
    0.44070982933044434,
    0.5626170039176941,
    0.7229568362236023,
    1.0,
)
_HALF_BYTES = 2
_WORD_BYTES = 4


def _dense(name: str, dtype: str) -> Format:
    return Format(
        name=name,
        block_size=1,
        block_bytes=DTYPE_BYTES[dtype],
        quantize=partial(lazy("accel.lowbit.codecs:quantize_dense"), dtype=dtype),
        dequantize=lazy("accel.lowbit.codecs:dequantize_dense"),
    )


def _blockwise(name: str, bits: int, halves: int = 1) -> Format:
    on_grid = partial(lazy("accel.lowbit.codecs:quantize_on_grid"), name=name)
    return Format(
        name=name,
        block_size=BLOCK_SIZE,
        block_bytes=BLOCK_SIZE * bits // 8 + halves * _HALF_BYTES,
        quantize=on_grid if bits == 4 else lazy(f"accel.lowbit.codecs:quantize_{name}"),
        dequantize=lazy(f"accel.lowbit.codecs:dequantize_{name}"),
    )


def _fp8(name: str) -> Format:
    return Format(
        name=name,
        block_size=1,
        block_bytes=1,
        row_bytes=_WORD_BYTES,
        quantize=partial(lazy("accel.lowbit.codecs:quantize_fp8"), dtype=FP8_DTYPES[name]),
        dequantize=partial(lazy("accel.lowbit.codecs:dequantize_fp8"), dtype=FP8_DTYPES[name]),
    )


#: The dtype of each dense format's values.
DENSE_DTYPES: Mapping[str, str] = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
#: The dense format for each dtype.
DENSE_FORMATS: Mapping[str, Format] = {
    dtype: _dense(name, dtype) for name, dtype in DENSE_DTYPES.items()
}
SYM_INT4 = _blockwise("sym_int4", bits=4)
SYM_INT8 = _blockwise("sym_int8", bits=8)
ASYM_INT4 = _blockwise("asym_int4", bits=4, halves=2)
NF4 = _blockwise("nf4", bits=4)
FP8_E4M3 = _fp8("fp8_e4m3")
FP8_E5M2 = _fp8("fp8_e5m2")
FP8_BLOCK = Format(
    name="fp8_block",
    block_size=FP8_BLOCK_SIZE,
    block_bytes=FP8_BLOCK_SIZE + _WORD_BYTES / FP8_BLOCK_SIZE,
    row_bytes=_WORD_BYTES,
    tables={"scales": "row_bands"},
    quantize=lazy("accel.lowbit.codecs:quantize_fp8_block"),
    dequantize=lazy("accel.lowbit.codecs:dequantize_fp8_block"),
)

_LOW_BIT = (SYM_INT4, ASYM_INT4, NF4, SYM_INT8, FP8_E4M3, FP8_E5M2, FP8_BLOCK)
FORMATS: Mapping[str, Format] = {
    format.name: format for format in (*_LOW_BIT, *DENSE_FORMATS.values())
}


def resolve_alias(name: str) -> tuple[str, tuple[Finding, ...]]:
    """The format that a name given by a user stands for, and what they should be told."""
    if name != "fp8":
        return name, ()
    message = f"fp8 means {FP8_E4M3.name}. In ipex-llm it means the coarser {FP8_E5M2.name}."
    return FP8_E4M3.name, (Finding.info("fp8-means-e4m3", message),)
