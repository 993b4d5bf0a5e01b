"""8-bit floats from and to their bits, since most GPUs have no instruction for them."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

_E4M3_LARGEST = tl.constexpr(448.0)
_E4M3_LEAST_NORMAL = tl.constexpr(2.0**-6)
_E4M3_NAN = tl.constexpr(0x7F)
#: float16's exponent bias is 8 more than e4m3's, and float32's 120 more.
_E4M3_FROM_HALF = tl.constexpr(2.0**8)
_E4M3_REBIAS = tl.constexpr(120 << 3)
#: The last bit of this float32 is worth e4m3's least subnormal.
_SUBNORMAL_ANCHOR = tl.constexpr(2.0**14)
_SUBNORMAL_ANCHOR_BITS = tl.constexpr(0x46800000)


def as_bits(cache: Tensor | None) -> Tensor | None:
    """An 8-bit cache as uint8: Triton refuses even a pointer to e4m3 on GPUs that lack it."""
    return cache.view(torch.uint8) if cache is not None and cache.itemsize == 1 else cache


@triton.jit
def _half(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def from_e5m2(codes: tl.tensor) -> tl.tensor:
    return _half(codes.to(tl.int32) << 8)


@triton.jit
def from_e4m3(codes: tl.tensor) -> tl.tensor:
    wide = codes.to(tl.int32)
    # Adding the sign bit to itself moves it up one, from e4m3's place to float16's.
    return _half((wide + (wide & 0x80)) << 7) * _E4M3_FROM_HALF


@triton.jit
def load_cached(pointers: tl.tensor, readable: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Entries of a cache in any dtype, an 8-bit one `as_bits`."""
    entries = tl.load(pointers, mask=readable, other=0)
    if entries.dtype == tl.uint8:
        entries = from_e4m3(entries).to(DTYPE)
    elif entries.dtype != DTYPE:
        entries = entries.to(tl.float32).to(DTYPE)
    return entries


@triton.jit
def to_e4m3(values: tl.tensor) -> tl.tensor:
    """The nearest code to each float32, with ties to even, and the largest beyond the range."""
    size = tl.minimum(tl.abs(values), _E4M3_LARGEST)
    bits = size.to(tl.int32, bitcast=True)
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - _E4M3_REBIAS
    subnormal = (size + _SUBNORMAL_ANCHOR).to(tl.int32, bitcast=True) - _SUBNORMAL_ANCHOR_BITS
    codes = tl.where(size < _E4M3_LEAST_NORMAL, subnormal, normal)
    sign = (values.to(tl.int32, bitcast=True) >> 24) & 0x80
    return (tl.where(values != values, _E4M3_NAN, codes) | sign).to(tl.uint8)
