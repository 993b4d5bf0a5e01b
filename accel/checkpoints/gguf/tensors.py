"""Turns ggml's blocks into portable weights."""

from __future__ import annotations

from collections.abc import Mapping

import gguf
import torch
from torch import Tensor

from accel.checkpoints.base import unsupported
from accel.checkpoints.gguf.ggml_types import EXACT_TYPES, FLOAT_TYPES, SCALED_PARTS
from accel.checkpoints.gguf.header import TensorInfo
from accel.lowbit.deferred import DeferredWeight, FileRows
from accel.lowbit.ggml import read_blocks
from accel.spi import Format, Weight


def decode(info: TensorInfo, interleaved_head_dim: int, scale: float = 1.0) -> Tensor | Weight:
    """`scale` is for the types in `SCALED_PARTS`."""
    data = torch.from_numpy(info.read())
    if info.type in FLOAT_TYPES:
        values = data.view(getattr(torch, FLOAT_TYPES[info.type])).view(info.shape)
        return _in_halves(values, interleaved_head_dim)
    data, columns = _in_halves(data, interleaved_head_dim), info.shape[-1]
    if info.type not in EXACT_TYPES:
        return Weight(_foreign_format(info.type), info.rows, columns, {"blocks": data})
    format, name = (
        EXACT_TYPES[info.type],
        f"A {info.type} tensor at byte {info.offset} of {info.path}",
    )
    if info.type in SCALED_PARTS:  # their blocks are not the format's, so cannot be cut as they are
        parts = read_blocks(data, format, name).parts if format.encoding else {"codes": data}
        scales = {SCALED_PARTS[info.type]: data.new_full((info.rows,), scale, dtype=torch.float32)}
        return Weight(format, info.rows, columns, {**parts, **scales})
    return DeferredWeight.of(format, columns, [FileRows(name, data)], read_blocks)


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
