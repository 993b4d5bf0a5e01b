"""The quantizers and dequantizers that `encoded` does not cover."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from accel.lowbit.formats import BLOCK_SIZE, FP8_BLOCK_SIZE
from accel.lowbit.grids import GRIDS, divided, inverse


def quantize_dense(rows: Tensor, dtype: str) -> dict[str, Tensor]:
    return {"values": rows.to(getattr(torch, dtype))}


def dequantize_dense(parts: Mapping[str, Tensor]) -> Tensor:
    return parts["values"].float()


def quantize_on_grid(rows: Tensor, name: str) -> dict[str, Tensor]:
    grid, blocks = GRIDS[name], _blocks(rows)
    fit = grid.fit(blocks)
    return grid.parts(grid.levels(blocks, fit), fit)


def quantize_fp8(rows: Tensor, dtype: str) -> dict[str, Tensor]:
    wide, narrow = rows.float(), getattr(torch, dtype)
    scales = divided(wide.abs().amax(-1, keepdim=True), torch.finfo(narrow).max)
    return {"codes": _fp8_codes(wide * inverse(scales), narrow), "scales": scales.squeeze(-1)}


def dequantize_fp8(parts: Mapping[str, Tensor], dtype: str) -> Tensor:
    return parts["codes"].view(getattr(torch, dtype)).float() * parts["scales"].unsqueeze(-1)


def quantize_fp8_block(rows: Tensor) -> dict[str, Tensor]:
    blocks = _blocks(rows, FP8_BLOCK_SIZE)
    sizes = torch.stack([band.abs().amax((0, 2)) for band in blocks.split(FP8_BLOCK_SIZE)])
    scales = sizes / torch.finfo(torch.float8_e4m3fn).max
    row_bands = torch.arange(len(rows), dtype=torch.int32) // FP8_BLOCK_SIZE
    codes = _fp8_codes(blocks * inverse(scales)[row_bands].unsqueeze(-1), torch.float8_e4m3fn)
    return {"codes": codes.flatten(1), "scales": scales, "row_bands": row_bands}


def dequantize_fp8_block(parts: Mapping[str, Tensor]) -> Tensor:
    scales = parts["scales"].index_select(0, parts["row_bands"])
    return _scaled(parts["codes"].view(torch.float8_e4m3fn), scales, FP8_BLOCK_SIZE)


def _fp8_codes(values: Tensor, dtype: torch.dtype) -> Tensor:
    limit = torch.finfo(dtype).max
    return values.clamp_(-limit, limit).to(dtype).view(torch.uint8)


def _blocks(rows: Tensor, size: int = BLOCK_SIZE) -> Tensor:
    return torch.unflatten(rows.float(), 1, (-1, size))


def _scaled(codes: Tensor, scales: Tensor, size: int = BLOCK_SIZE) -> Tensor:
    return (_blocks(codes, size) * scales.float().unsqueeze(-1)).flatten(1)
