"""The quantizer and dequantizer of each built-in format."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from accel.lowbit.formats import BLOCK_SIZE, INT4_OFFSET, INT8_LIMIT

_NIBBLE_BITS = 4
_NIBBLE_MAX = 15


def quantize_dense(rows: Tensor, dtype: str) -> dict[str, Tensor]:
    return {"values": rows.to(getattr(torch, dtype))}


def dequantize_dense(parts: Mapping[str, Tensor]) -> Tensor:
    return parts["values"].float()


def quantize_sym_int4(rows: Tensor) -> dict[str, Tensor]:
    blocks = _blocks(rows)
    low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
    # The codes reach -8 but only +7, so the scale's sign puts the largest value at -8.
    scales = torch.where(high > -low, high, low) / -INT4_OFFSET
    rounded = (blocks * _inverse(scales)).add_(INT4_OFFSET + 0.5).clamp_(0, _NIBBLE_MAX)
    pairs = rounded.to(torch.uint8).flatten(1).unflatten(1, (-1, 2))
    codes = pairs[..., 0] | (pairs[..., 1] << _NIBBLE_BITS)
    return {"codes": codes, "scales": scales.squeeze(-1).half()}


def dequantize_sym_int4(parts: Mapping[str, Tensor]) -> Tensor:
    packed = parts["codes"]
    codes = torch.stack((packed & _NIBBLE_MAX, packed >> _NIBBLE_BITS), dim=-1).flatten(1)
    return _scaled(codes.float() - INT4_OFFSET, parts["scales"])


def quantize_sym_int8(rows: Tensor) -> dict[str, Tensor]:
    blocks = _blocks(rows)
    scales = blocks.abs().amax(-1, keepdim=True) / INT8_LIMIT
    codes = (blocks * _inverse(scales)).round_().to(torch.int8)
    return {"codes": codes.flatten(1), "scales": scales.squeeze(-1).half()}


def dequantize_sym_int8(parts: Mapping[str, Tensor]) -> Tensor:
    return _scaled(parts["codes"].float(), parts["scales"])


def _blocks(rows: Tensor) -> Tensor:
    return rows.float().unflatten(1, (-1, BLOCK_SIZE))


def _inverse(scales: Tensor) -> Tensor:
    """`1 / scales`, and 0 for a block that is all zeros or too small to invert."""
    return scales.reciprocal().nan_to_num_(posinf=0.0, neginf=0.0)


def _scaled(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.unflatten(1, (-1, BLOCK_SIZE)) * scales.float().unsqueeze(-1)).flatten(1)
