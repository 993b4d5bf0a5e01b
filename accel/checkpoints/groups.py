"""Integer codes with a scale for each group of columns, as a portable weight."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered, Stored, mismatch, unsupported
from accel.lowbit.formats import BLOCK_SIZE, FORMATS, SMALL_BLOCKS
from accel.lowbit.grids import pack_nibbles, unpack_nibbles
from accel.spi import Encoding, Format, Weight

_INT8_SIGN = 0x80


class Groups(NamedTuple):
    """A matrix of `(code - zero) * scale`."""

    #: uint8: a code in each byte, or two.
    codes: Tensor
    #: `[rows, groups]`, as are the zero points. Without those, zero is in the middle of the codes.
    scales: Tensor
    zeros: Tensor | None = None
    #: Each column's group, where the file says.
    of_columns: Tensor | None = None


def encoding_of(stored: Stored) -> Encoding:
    encoding = FORMATS[stored.format].encoding
    assert encoding is not None
    return encoding


def grouped(module: str, stored: Stored, groups: Groups) -> Weight | Reordered | Tensor:
    """A group that is wider than the format's repeats its scale."""
    codes, scales, zeros, of_columns = groups
    format, encoding = FORMATS[stored.format], encoding_of(stored)
    rows, columns, count = len(codes), codes.shape[1] * 8 // encoding.bits, scales.shape[1]
    size = min(columns, stored.group_size or columns)
    if columns % BLOCK_SIZE:
        raise unsupported(f"blocks of {BLOCK_SIZE} that do not fill {module}")
    if -(-columns // size) != count:
        raise mismatch(f"{module} has {count} groups, and the config implies groups of {size}.")
    in_order, middle = torch.arange(columns) // size, 1 << encoding.bits - 1
    of_columns = in_order if of_columns is None else of_columns.long()
    order = of_columns.argsort(stable=True)
    if not torch.equal(
        of_columns[order] if stored.scattered_groups or stored.foreign else of_columns, in_order
    ):
        raise mismatch(f"The groups of {module} are not those that the config describes.")
    is_asymmetric = bool(stored.foreign) or encoding.has_zeros or encoding.has_minimums
    zeros = torch.full(scales.shape, middle) if zeros is None else zeros.int()
    if not is_asymmetric and (zeros != middle).any():
        raise mismatch(f"{module} has zero points, but the config calls it symmetric.")

    if columns % format.block_size:
        format = SMALL_BLOCKS.get(format.name, format)
    if stored.foreign or columns % format.block_size:
        levels = unpack_nibbles(codes) if encoding.bits == 4 else codes
        return (levels - zeros[:, of_columns]) * scales.float()[:, of_columns]
    if stored.scattered_groups and encoding.bits == 4:
        codes = pack_nibbles(unpack_nibbles(codes).index_select(1, order))
    elif stored.scattered_groups:
        codes = codes.index_select(1, order)
    if encoding.bits == 8:
        codes, zeros = (codes ^ _INT8_SIGN).view(torch.int8), zeros - middle
    if encoding.has_row_scales:
        return Weight(format, rows, columns, {"codes": codes, "row_scales": scales[:, 0].float()})
    blocks = in_order[:: format.block_size]
    weight = _weight(format, columns, codes, scales.half()[:, blocks], zeros[:, blocks])
    return Reordered(weight, order.int(), size) if stored.scattered_groups else weight


def in_format(stored: Tensor | Weight | Reordered, format: Format) -> Tensor | Weight | Reordered:
    """The same codes in smaller blocks, if that is what `format` is to the stored one."""
    if isinstance(stored, Reordered):
        weight = in_format(stored.weight, format)
        assert isinstance(weight, Weight)
        return Reordered(weight, stored.order, stored.group_size)
    if not isinstance(stored, Weight) or SMALL_BLOCKS.get(stored.format.name) != format:
        return stored
    parts, repeats = stored.parts, stored.format.block_size // format.block_size
    scales = parts["scales"].repeat_interleave(repeats, 1)
    zeros = parts["zeros"].repeat_interleave(repeats, 1) if "zeros" in parts else scales
    return _weight(format, stored.columns, parts["codes"], scales, zeros)


def _weight(format: Format, columns: int, codes: Tensor, scales: Tensor, zeros: Tensor) -> Weight:
    """A symmetric format leaves the zero points aside."""
    parts, encoding = {"codes": codes, "scales": scales}, format.encoding
    assert encoding is not None
    if encoding.has_zeros:
        parts["zeros"] = zeros.to(torch.int8)
    elif encoding.has_minimums:
        parts["minimums"] = (-scales.float() * zeros).half()
    return Weight(format, len(codes), columns, parts)
