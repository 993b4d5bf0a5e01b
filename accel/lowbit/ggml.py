"""Turns ggml's blocks into the parts of the format that has the same codes and scales."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from accel.lowbit.convert import require_finite
from accel.lowbit.encoded import pack_fields, unpack_fields
from accel.spi import Format, Weight

_BYTE_BITS = 8
_SIX_BIT_CENTRE = 32
_CHUNK_BYTES = 2**19


class _Plane(NamedTuple):
    """Where some bits of each code lie in a block.

    Neighbouring columns have neighbouring bytes for `run` bytes, and the next columns then take
    the next bits of the same bytes.
    """

    offset: int
    run: int


class _Block(NamedTuple):
    size: int
    low: _Plane
    high: _Plane | None
    #: Blocks to the parts that are no codes.
    scales: Callable[[Tensor], dict[str, Tensor]]


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """The fields of a plane, in the order of their columns."""
    runs = torch.unflatten(data, 1, (-1, run))
    layers = [runs >> shift & (1 << bits) - 1 for shift in range(0, _BYTE_BITS, bits)]
    return torch.stack(layers, dim=2).flatten(1)


def _half(blocks: Tensor, offset: int) -> Tensor:
    return blocks[:, offset : offset + 2].reshape(-1).clone().view(torch.float16)


def _scale(blocks: Tensor) -> dict[str, Tensor]:
    return {"scales": _half(blocks, 0)}


def _scale_and_minimum(blocks: Tensor) -> dict[str, Tensor]:
    return {"scales": _half(blocks, 0), "minimums": _half(blocks, 2)}


def _supers(blocks: Tensor, offset: int) -> dict[str, Tensor]:
    # ggml subtracts its minimum.
    return {"super_scales": _half(blocks, offset), "super_minimums": -_half(blocks, offset + 2)}


def _q2_scales(blocks: Tensor) -> dict[str, Tensor]:
    scales, minimums = _fields(blocks[:, :16], 4, 16).chunk(2, dim=1)
    small = {"scales": pack_fields(scales, 4), "minimums": pack_fields(minimums, 4)}
    return small | _supers(blocks, 80)


def _centred(low: Tensor, high: Tensor) -> Tensor:
    return (low | high << 4).view(torch.int8) - _SIX_BIT_CENTRE


def _q3_scales(blocks: Tensor) -> dict[str, Tensor]:
    scales = _centred(_fields(blocks[:, 96:104], 4, 8), _fields(blocks[:, 104:108], 2, 4))
    return {"scales": scales, "super_scales": _half(blocks, 108)}


def _q4_scales(blocks: Tensor) -> dict[str, Tensor]:
    """Six bits each. The last four borrow their top two from the bytes of the first four."""
    first, last = torch.unflatten(blocks[:, 4:12], 1, (2, 4)), _fields(blocks[:, 12:16], 4, 4)
    both = torch.cat((first & 0x3F, last.view(first.shape) | first >> 6 << 4), 2).view(torch.int8)
    return {"scales": both[:, 0], "minimums": both[:, 1]} | _supers(blocks, 0)


def _q6_scales(blocks: Tensor) -> dict[str, Tensor]:
    return {"scales": blocks[:, 192:208].view(torch.int8), "super_scales": _half(blocks, 208)}


def _iq4_scales(blocks: Tensor) -> dict[str, Tensor]:
    scales = _centred(unpack_fields(blocks[:, 4:8], 4), unpack_fields(blocks[:, 2:4], 2))
    return {"scales": scales, "super_scales": _half(blocks, 0)}


def _nvfp4_scales(blocks: Tensor) -> dict[str, Tensor]:
    # ggml reads no sign, and takes e4m3's NaN for zero.
    sizes = blocks[:, :4] & 0x7F
    return {"scales": sizes.masked_fill(blocks[:, :4] == 0x7F, 0)}


_BLOCKS: Mapping[str, _Block] = {
    "sym_int4": _Block(18, _Plane(2, 16), None, _scale),
    "asym_int4": _Block(20, _Plane(4, 16), None, _scale_and_minimum),
    "sym_int5": _Block(22, _Plane(6, 16), _Plane(2, 1), _scale),
    "asym_int5": _Block(24, _Plane(8, 16), _Plane(4, 1), _scale_and_minimum),
    "sym_int8": _Block(34, _Plane(2, 32), None, _scale),
    "iq4_nl": _Block(18, _Plane(2, 16), None, _scale),
    "mxfp4": _Block(17, _Plane(1, 16), None, lambda blocks: {"scales": blocks[:, :1]}),
    "nvfp4": _Block(36, _Plane(4, 8), None, _nvfp4_scales),
    "iq4_xs": _Block(136, _Plane(8, 16), None, _iq4_scales),
    "q2_k": _Block(84, _Plane(16, 32), None, _q2_scales),
    "q3_k": _Block(110, _Plane(32, 32), _Plane(0, 32), _q3_scales),
    "q4_k": _Block(144, _Plane(16, 32), None, _q4_scales),
    "q5_k": _Block(176, _Plane(48, 32), _Plane(16, 32), _q4_scales),
    "q6_k": _Block(210, _Plane(0, 64), _Plane(128, 32), _q6_scales),
}
#: ggml's block of NVFP4 is two of ours.
_NVFP4_COLUMNS = 64


def read_blocks(data: Tensor, format: Format, name: str) -> Weight:
    """From `[rows, bytes]` of uint8. `name` is for error messages."""
    block, encoding = _BLOCKS[format.name], format.encoding
    assert encoding is not None
    block_columns = _NVFP4_COLUMNS if encoding.has_row_scales else format.block_size
    planes = {
        "codes": (block.low, encoding.low_bits),
        "high_codes": (block.high, encoding.high_bits),
    }
    rows, step = len(data), max(1, _CHUNK_BYTES // data.shape[1])
    parts: dict[str, Tensor] = {}
    # A few rows at a time, so that the temporaries stay in the CPU's cache.
    for first in range(0, rows, step):
        chunk = data[first : first + step]
        blocks = chunk.reshape(-1, block.size)
        found = block.scales(blocks)
        for key, (plane, bits) in planes.items():
            if plane:
                cells = blocks[:, plane.offset :][:, : block_columns * bits // _BYTE_BITS]
                found[key] = _in_order(cells, bits, plane.run)
        for key, part in found.items():
            if key not in parts:
                parts[key] = part.new_empty(rows, part.numel() // len(chunk))
            parts[key][first : first + step] = part.reshape(len(chunk), -1)
    if encoding.has_row_scales:
        parts["row_scales"] = data.new_ones(rows, dtype=torch.float32)
    weight = Weight(format, rows, data.shape[1] // block.size * block_columns, parts)
    require_finite(weight, name)
    return weight


def _in_order(cells: Tensor, bits: int, run: int) -> Tensor:
    if bits == _BYTE_BITS:
        return cells.view(torch.int8)
    return cells if run == 1 else pack_fields(_fields(cells, bits, run), bits)
