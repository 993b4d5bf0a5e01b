"""The built-in formats. Importing this module does not import torch.

Most are an `Encoding`, which says what parts they have. The rest, for `n` columns:

| format    | codes           | other parts                    | value                  |
|-----------|-----------------|--------------------------------|------------------------|
| fp8_e4m3  | uint8 [rows, n] | scales float32 [rows]          | e4m3(code) * scale     |
| fp8_e5m2  | uint8 [rows, n] | scales float32 [rows]          | e5m2(code) * scale     |
| fp8_block | uint8 [rows, n] | scales float32 [bands, n/128], | e4m3(code) *           |
|           |                 | row_bands int32 [rows]         | scales[row_bands[row]] |

A dense format has one part, `values [rows, n]`, in float16, bfloat16 or float32.

A scale may be negative or zero. No code or scale is NaN or infinity.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from accel.spi import DTYPE_BYTES, Encoding, Finding, Format, lazy

#: What a plugin may import.
__all__ = [
    "ASYM_INT4",
    "ASYM_INT4_G128",
    "DENSE_DTYPES",
    "FORMATS",
    "FP8_BLOCK",
    "FP8_BLOCK_SIZE",
    "FP8_DTYPES",
    "FP8_E4M3",
    "FP8_E5M2",
    "INT4_OFFSET",
    "SYM_INT4",
    "SYM_INT4_G128",
]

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
#: The levels of ggml's IQ4 types.
IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
#: The 4-bit float of the OCP's microscaling standard, E2M1.
FP4_LEVELS = tuple(sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6))
_WORD_BYTES = 4


def _dense(name: str, dtype: str) -> Format:
    return Format(
        name=name,
        block_size=1,
        block_bytes=DTYPE_BYTES[dtype],
        quantize=partial(lazy("accel.lowbit.codecs:quantize_dense"), dtype=dtype),
        dequantize=lazy("accel.lowbit.codecs:dequantize_dense"),
    )


def _encoded(name: str, encoding: Encoding, searched: bool = False) -> Format:
    """A `searched` format has a grid on which scales are searched. The rest are just rounded."""
    block_size = max(encoding.group, encoding.super_group, BLOCK_SIZE)
    return Format(
        name=name,
        block_size=block_size,
        block_bytes=int(block_size * sum(encoding.part_bits.values())) // 8,
        row_bytes=_WORD_BYTES * encoding.has_row_scales,
        quantize=partial(lazy("accel.lowbit.codecs:quantize_on_grid"), name=name)
        if searched
        else partial(lazy("accel.lowbit.encoded:quantize"), encoding=encoding),
        dequantize=partial(lazy("accel.lowbit.encoded:dequantize"), encoding=encoding),
        encoding=encoding,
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
SYM_INT4 = _encoded("sym_int4", Encoding(bits=4, offset=INT4_OFFSET), searched=True)
ASYM_INT4 = _encoded("asym_int4", Encoding(bits=4, has_minimums=True), searched=True)
NF4 = _encoded("nf4", Encoding(bits=4, levels=NF4_LEVELS), searched=True)
SYM_INT8 = _encoded("sym_int8", Encoding(bits=8))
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

_two_level = partial(Encoding, scale_type="int8", super_group=256)
Q2_K = _encoded("q2_k", _two_level(bits=2, group=16, scale_type="uint4", has_minimums=True))
Q3_K = _encoded("q3_k", _two_level(bits=3, offset=4, group=16))
Q4_K = _encoded("q4_k", _two_level(bits=4, has_minimums=True))
Q5_K = _encoded("q5_k", _two_level(bits=5, has_minimums=True))
Q6_K = _encoded("q6_k", _two_level(bits=6, offset=32, group=16))
IQ4_XS = _encoded("iq4_xs", _two_level(bits=4, levels=IQ4_LEVELS))
IQ4_NL = _encoded("iq4_nl", Encoding(bits=4, levels=IQ4_LEVELS))
SYM_INT5 = _encoded("sym_int5", Encoding(bits=5, offset=16))
ASYM_INT5 = _encoded("asym_int5", Encoding(bits=5, has_minimums=True))
MXFP4 = _encoded("mxfp4", Encoding(bits=4, levels=FP4_LEVELS, scale_type="e8m0"))
NVFP4 = _encoded(
    "nvfp4", Encoding(bits=4, levels=FP4_LEVELS, group=16, scale_type="e4m3", has_row_scales=True)
)
SYM_INT4_G128 = _encoded("sym_int4_g128", Encoding(bits=4, offset=INT4_OFFSET, group=128))
ASYM_INT4_G128 = _encoded("asym_int4_g128", Encoding(bits=4, group=128, has_zeros=True))
SYM_INT8_G128 = _encoded("sym_int8_g128", Encoding(bits=8, group=128))
ASYM_INT8_G128 = _encoded("asym_int8_g128", Encoding(bits=8, group=128, has_zeros=True))
INT8_ROW = _encoded("int8_row", Encoding(bits=8, group=0, has_row_scales=True))

#: For a format with wide groups, the one that holds its codes where those groups do not fit.
SMALL_BLOCKS: Mapping[str, Format] = {
    SYM_INT4_G128.name: SYM_INT4,
    ASYM_INT4_G128.name: ASYM_INT4,
    SYM_INT8_G128.name: SYM_INT8,
}

#: The formats that a 16-bit model is best converted to.
CONVERSION_FORMATS: Mapping[str, Format] = {
    format.name: format
    for format in (
        *(SYM_INT4, ASYM_INT4, NF4, SYM_INT8, FP8_E4M3, FP8_E5M2, FP8_BLOCK),
        *DENSE_FORMATS.values(),
    )
}
#: The formats that are there to hold other libraries' files exactly.
FILE_FORMATS: Mapping[str, Format] = {
    format.name: format
    for format in (
        *(Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS, IQ4_NL, SYM_INT5, ASYM_INT5, MXFP4, NVFP4),
        *(SYM_INT4_G128, ASYM_INT4_G128, SYM_INT8_G128, ASYM_INT8_G128, INT8_ROW),
    )
}
FORMATS: Mapping[str, Format] = {**CONVERSION_FORMATS, **FILE_FORMATS}


def resolve_alias(name: str) -> tuple[str, tuple[Finding, ...]]:
    """The format that a name given by a user stands for, and what they should be told."""
    if name != "fp8":
        return name, ()
    message = f"fp8 means {FP8_E4M3.name}. In ipex-llm it means the coarser {FP8_E5M2.name}."
    return FP8_E4M3.name, (Finding.info("fp8-means-e4m3", message),)
