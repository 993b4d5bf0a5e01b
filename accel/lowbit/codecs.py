"""The quantizer and dequantizer of each built-in format."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor

from accel.lowbit.formats import BLOCK_SIZE, FP8_BLOCK_SIZE, INT4_OFFSET, INT8_LIMIT, NF4_LEVELS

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


def quantize_asym_int4(rows: Tensor) -> dict[str, Tensor]:
    blocks = _blocks(rows)
    low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
    scales = (high - low) / _NIBBLE_MAX
    codes = pack_nibbles(((blocks - low) * _inverse(scales)).round_().flatten(1))
    return {"codes": codes, "scales": scales.squeeze(-1).half(), "minimums": low.squeeze(-1).half()}


def dequantize_asym_int4(parts: Mapping[str, Tensor]) -> Tensor:
    steps = _blocks(_scaled(unpack_nibbles(parts["codes"]).float(), parts["scales"]))
    return (steps + parts["minimums"].float().unsqueeze(-1)).flatten(1)


def quantize_nf4(rows: Tensor) -> dict[str, Tensor]:
    blocks, levels = _blocks(rows), _nf4_levels(rows.device)
    scales = blocks.abs().amax(-1, keepdim=True)
    codes = torch.bucketize(blocks * _inverse(scales), (levels[1:] + levels[:-1]) / 2)
    return {"codes": pack_nibbles(codes.flatten(1)), "scales": scales.squeeze(-1).half()}


def dequantize_nf4(parts: Mapping[str, Tensor]) -> Tensor:
    codes = unpack_nibbles(parts["codes"])
    levels = _nf4_levels(codes.device).index_select(0, codes.flatten().int())
    return _scaled(levels.view(codes.shape), parts["scales"])


@cache
def _nf4_levels(device: torch.device) -> Tensor:
    return torch.tensor(NF4_LEVELS).to(device)


def quantize_fp8(rows: Tensor, dtype: str) -> dict[str, Tensor]:
    wide, narrow = rows.float(), getattr(torch, dtype)
    scales = wide.abs().amax(-1, keepdim=True) / torch.finfo(narrow).max
    return {"codes": _fp8_codes(wide * _inverse(scales), narrow), "scales": scales.squeeze(-1)}


def dequantize_fp8(parts: Mapping[str, Tensor], dtype: str) -> Tensor:
    return parts["codes"].view(getattr(torch, dtype)).float() * parts["scales"].unsqueeze(-1)


def quantize_fp8_block(rows: Tensor) -> dict[str, Tensor]:
    blocks = rows.float().unflatten(1, (-1, FP8_BLOCK_SIZE))
    sizes = torch.stack([band.abs().amax((0, 2)) for band in blocks.split(FP8_BLOCK_SIZE)])
    scales = sizes / torch.finfo(torch.float8_e4m3fn).max
    row_bands = torch.arange(len(rows), dtype=torch.int32) // FP8_BLOCK_SIZE
    codes = _fp8_codes(blocks * _inverse(scales)[row_bands].unsqueeze(-1), torch.float8_e4m3fn)
    return {"codes": codes.flatten(1), "scales": scales, "row_bands": row_bands}


def dequantize_fp8_block(parts: Mapping[str, Tensor]) -> Tensor:
    blocks = parts["codes"].view(torch.float8_e4m3fn).float().unflatten(1, (-1, FP8_BLOCK_SIZE))
    return (blocks * parts["scales"].index_select(0, parts["row_bands"]).unsqueeze(-1)).flatten(1)


def _fp8_codes(values: Tensor, dtype: torch.dtype) -> Tensor:
    limit = torch.finfo(dtype).max
    return values.clamp_(-limit, limit).to(dtype).view(torch.uint8)


def pack_nibbles(codes: Tensor) -> Tensor:
    pairs = codes.to(torch.uint8).unflatten(1, (-1, 2))
    return pairs[..., 0] | (pairs[..., 1] << _NIBBLE_BITS)


def unpack_nibbles(packed: Tensor) -> Tensor:
    return torch.stack((packed & _NIBBLE_MAX, packed >> _NIBBLE_BITS), dim=-1).flatten(1)


def _blocks(rows: Tensor) -> Tensor:
    return rows.float().unflatten(1, (-1, BLOCK_SIZE))


def _inverse(scales: Tensor) -> Tensor:
    """`1 / scales`, and 0 for a block that is all zeros or too small to invert."""
    return scales.reciprocal().nan_to_num_(posinf=0.0, neginf=0.0)


def _scaled(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.unflatten(1, (-1, BLOCK_SIZE)) * scales.float().unsqueeze(-1)).flatten(1)
