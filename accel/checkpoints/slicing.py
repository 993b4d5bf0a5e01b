"""Cuts a rank's slice out of a stored matrix, so that it holds the values that the whole would."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered
from accel.lowbit import convert
from accel.lowbit.convert import require_finite
from accel.lowbit.deferred import DeferredWeight, FileRows
from accel.lowbit.encoded import pack_codes, unpack_codes
from accel.spi import Device, Format, Weight


def cut(
    stored: Tensor | Weight | Reordered,
    rows: Sequence[range],
    columns: range,
    format: Format,
    name: str,
    device: Device | None = None,
) -> Weight:
    """These rows and columns in a format. What is in that format already is not rounded again."""
    quantize = partial(convert.quantize, device=device)
    if isinstance(stored, Reordered):
        stored = stored.weight.dequantize().index_select(1, stored.order.argsort())
    if isinstance(stored, Weight) and stored.format.name == format.name:
        weight = _weight_rows(stored, rows)
        if isinstance(weight, DeferredWeight):
            return weight.take_columns(columns, name)
        weight = _weight_columns(weight, columns)
        require_finite(weight, name)
        return weight
    # Scales that reach across the cut have to see both sides of it.
    if format.tables:
        return _weight_columns(_weight_rows(quantize(stored, format, name), rows), columns)
    if isinstance(stored, Weight):
        return _weight_columns(quantize(_weight_rows(stored, rows), format, name), columns)
    if format.row_bytes:
        return _weight_columns(quantize(take(stored, rows), format, name), columns)
    # These are views of the mapped file, so only the pages of the slice are read.
    values = take(stored[:, _as_slice(columns)], rows)
    if format.encoding and len(columns) % format.block_size == 0:
        return DeferredWeight.of(format, len(columns), [FileRows(name, values)], quantize)
    return quantize(values, format, name)


def cut_reordered(
    stored: Reordered, rows: Sequence[range], columns: range, width: int, name: str
) -> Reordered:
    """A weight of `width` for these input columns. In its order, -1 stands for padding.

    A slice has a part of every group, and each part is padded to whole blocks.
    """
    weight = _weight_rows(stored.weight, rows)
    require_finite(weight, name)
    if len(columns) == weight.columns:
        return Reordered(weight, stored.order, stored.group_size)
    if weight.format.encoding and weight.format.encoding.super_group:
        # Such a block cannot be taken apart, so all stay, and others' columns meet zeros.
        is_own = (stored.order >= columns.start) & (stored.order < columns.stop)
        assert width == weight.columns
        return Reordered(
            weight, (stored.order - columns.start).where(is_own, -1), stored.group_size
        )
    kept = ((stored.order >= columns.start) & (stored.order < columns.stop)).nonzero().flatten()
    counts = (kept // stored.group_size).bincount()
    block_size, encoding = weight.format.block_size, weight.format.encoding
    assert encoding is not None
    padding = -counts % block_size
    places = torch.arange(len(kept)) + (padding.cumsum(0) - padding).repeat_interleave(counts)
    sources = torch.zeros(width, dtype=torch.int64).index_copy_(0, places, kept)
    order = torch.full((width,), -1, dtype=torch.int32)
    order[places] = stored.order[kept] - columns.start
    blocks = sources[::block_size] // block_size
    parts = {key: part[:, blocks] for key, part in weight.parts.items() if key != "codes"}
    parts |= pack_codes(unpack_codes(weight.parts, encoding).index_select(1, sources), encoding)
    return Reordered(Weight(weight.format, weight.rows, width, parts), order, stored.group_size)


def take(tensor: Tensor, rows: Sequence[range]) -> Tensor:
    """These rows, in this order; without a copy where they are one range."""
    parts = [tensor[_as_slice(span)] for span in rows]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _weight_rows(weight: Weight, rows: Sequence[range]) -> Weight:
    if len(rows) == 1:
        return weight.take_rows(_as_slice(rows[0]))
    return weight.take_rows(take(torch.arange(weight.rows), rows))


def _weight_columns(weight: Weight, columns: range) -> Weight:
    def cells(part: Tensor) -> Tensor:
        if part.dim() == 1:
            return part
        start, stop = (at * part.shape[1] // weight.columns for at in (columns.start, columns.stop))
        return part[:, start:stop]

    parts = {name: cells(part).contiguous() for name, part in weight.parts.items()}
    return Weight(weight.format, weight.rows, len(columns), parts)


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop, span.step)
