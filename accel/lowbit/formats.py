"""The built-in formats. Importing this module does not import torch.

| format   | parts                                                 | value              |
|----------|-------------------------------------------------------|--------------------|
| sym_int4 | codes uint8 [rows, n/2], scales float16 [rows, n/32]  | (code - 8) * scale |
| sym_int8 | codes int8 [rows, n], scales float16 [rows, n/32]     | code * scale       |
| dense    | values [rows, n] in float16, bfloat16 or float32      | value              |

In sym_int4 an even column has the low half of its byte. In sym_int8 codes run from -127 to 127.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from accel.spi import DTYPE_BYTES, Format, lazy

BLOCK_SIZE = 32
INT4_OFFSET = 8
INT8_LIMIT = 127
_SCALE_BYTES = 2


def _dense(name: str, dtype: str) -> Format:
    return Format(
        name=name,
        block_size=1,
        block_bytes=DTYPE_BYTES[dtype],
        quantize=partial(lazy("accel.lowbit.codecs:quantize_dense"), dtype=dtype),
        dequantize=lazy("accel.lowbit.codecs:dequantize_dense"),
    )


def _blockwise(name: str, bits: int) -> Format:
    return Format(
        name=name,
        block_size=BLOCK_SIZE,
        block_bytes=BLOCK_SIZE * bits // 8 + _SCALE_BYTES,
        quantize=lazy(f"accel.lowbit.codecs:quantize_{name}"),
        dequantize=lazy(f"accel.lowbit.codecs:dequantize_{name}"),
    )


#: The dtype of each dense format's values.
DENSE_DTYPES: Mapping[str, str] = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
#: The dense format for each dtype.
DENSE_FORMATS: Mapping[str, Format] = {
    dtype: _dense(name, dtype) for name, dtype in DENSE_DTYPES.items()
}
SYM_INT4 = _blockwise("sym_int4", bits=4)
SYM_INT8 = _blockwise("sym_int8", bits=8)

FORMATS: Mapping[str, Format] = {
    format.name: format for format in (SYM_INT4, SYM_INT8, *DENSE_FORMATS.values())
}
