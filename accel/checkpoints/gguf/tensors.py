"""Turns ggml's blocks into portable weights."""

from __future__ import annotations

from collections.abc import Mapping

import gguf
import torch
from torch import Tensor

from accel.checkpoints.base import unsupported
from accel.checkpoints.gguf.checkpoint import EXACT_TYPES, FLOAT_TYPES
from accel.checkpoints.gguf.header import TensorInfo
from accel.lowbit.formats import ASYM_INT4, BLOCK_SIZE, SYM_INT8
from accel.lowbit.grids import NIBBLE_BITS, NIBBLE_MAX, pack_nibbles
from accel.spi import Format, Weight


def decode(info: TensorInfo, interleaved_head_dim: int) -> Tensor | Weight:
    data = torch.from_numpy(info.read())
    if info.type in FLOAT_TYPES:
        values = data.view(getattr(torch, FLOAT_TYPES[info.type])).view(info.shape)
        return _in_halves(values, interleaved_head_dim)
    data, columns = _in_halves(data, interleaved_head_dim), info.shape[-1]
    if info.type not in EXACT_TYPES:
        return Weight(_foreign_format(info.type), info.rows, columns, {"blocks": data})
    format = EXACT_TYPES[info.type]
    # A block is one or two float16 numbers and then its codes, which are copied two at a time.
    blocks = data.view(torch.int16).unflatten(1, (columns // BLOCK_SIZE, -1))
    names = ("scales", "minimums") if format is ASYM_INT4 else ("scales",)
    parts = {name: blocks[..., i].contiguous().view(torch.float16) for i, name in enumerate(names)}
    codes = blocks[..., len(names) :].contiguous().view(torch.uint8)
    if format is SYM_INT8:
        parts["codes"] = codes.view(torch.int8).flatten(1)
    else:
        # There the low nibbles are a block's first half, and the high ones its second.
        halves = [pack_nibbles(half) for half in (codes & NIBBLE_MAX, codes >> NIBBLE_BITS)]
        parts["codes"] = (
            torch.stack([h.view(torch.int64) for h in halves], -2).view(torch.uint8).flatten(1)
        )
    return Weight(format, info.rows, columns, parts)


def _in_halves(rows: Tensor, head_dim: int) -> Tensor:
    if not head_dim:
        return rows
    return torch.unflatten(rows, 0, (-1, head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)


def _foreign_format(name: str) -> Format:
    """A type that only the gguf package reads. As a format, it is expanded a few rows at a time."""
    type = gguf.GGMLQuantizationType[name]

    def dequantize(parts: Mapping[str, Tensor]) -> Tensor:
        try:
            return torch.from_numpy(gguf.dequantize(parts["blocks"].numpy(), type))
        except NotImplementedError:
            raise unsupported(f"GGUF type {name}") from None

    def quantize(rows: Tensor) -> dict[str, Tensor]:
        return {"blocks": torch.from_numpy(gguf.quantize(rows.float().numpy(), type))}

    block_size, block_bytes = gguf.GGML_QUANT_SIZES[type]
    return Format(
        name=name,
        block_size=block_size,
        block_bytes=block_bytes,
        quantize=quantize,
        dequantize=dequantize,
    )
