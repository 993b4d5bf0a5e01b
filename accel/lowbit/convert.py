"""Turns matrices into portable weights, a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from accel.lowbit.deferred import joined
from accel.lowbit.encoded import has_nan_scales
from accel.lowbit.formats import FP8_BLOCK_SIZE, FP8_DTYPES
from accel.spi import Finding, Format, InputError, Weight

#: Values converted at once: few enough that the quantizer's temporaries stay in the CPU's cache.
_CHUNK_VALUES = 2**18
_FP8_MAGNITUDE = 0x7F


def quantize(matrix: Tensor | Weight, format: Format, name: str = "the weight") -> Weight:
    """Convert a `[rows, columns]` matrix. `name` is for error messages."""
    rows, columns = matrix.shape
    if columns % format.block_size:
        raise InputError(
            Finding.error(
                "width-unsuited-to-format",
                f"{name} has {columns} columns, and {format.name} needs a multiple of "
                f"{format.block_size}.",
                "Keep it in a 16-bit format.",
            )
        )
    if format.tables:
        chunks = _chunks(matrix, FP8_BLOCK_SIZE)
        return stack([_quantize_chunk(chunk, format, name) for _, chunk in chunks])
    parts: dict[str, Tensor] = {}
    for span, chunk in _chunks(matrix, max(1, _CHUNK_VALUES // columns)):
        for part_name, part in _quantize_chunk(chunk, format, name).parts.items():
            if part_name not in parts:
                parts[part_name] = part.new_empty(rows, *part.shape[1:])
            parts[part_name][span] = part
    return Weight(format, rows, columns, parts)


def _chunks(matrix: Tensor | Weight, rows: int) -> Iterator[tuple[slice, Tensor]]:
    for first in range(0, matrix.shape[0], rows):
        span = slice(first, first + rows)
        yield (
            span,
            matrix[span] if isinstance(matrix, Tensor) else matrix.take_rows(span).dequantize(),
        )


def _quantize_chunk(chunk: Tensor, format: Format, name: str) -> Weight:
    require_finite(chunk, name)
    weight = Weight(format, len(chunk), chunk.shape[1], format.quantize(chunk))
    require_in_range(weight, chunk, name)
    return weight


def require_in_range(weight: Weight, original: Tensor, name: str) -> None:
    """Refuse a weight in which a value or a scale has overflowed."""
    for part in weight.parts.values():
        if part is not original and part.is_floating_point() and not _is_finite(part):
            raise InputError(
                Finding.error(
                    "weights-out-of-range",
                    f"{name} has values up to {original.abs().max().item():.3g}, more than "
                    f"{weight.format.name} can hold.",
                    "Use bf16 for this model.",
                )
            )


def require_finite(values: Tensor | Weight, name: str) -> None:
    parts = values.parts.values() if isinstance(values, Weight) else [values]
    finite = all(_is_finite(part) for part in parts if part.is_floating_point())
    if isinstance(values, Weight) and values.format.name in FP8_DTYPES:
        dtype = getattr(torch, FP8_DTYPES[values.format.name])
        largest = (values.parts["codes"] & _FP8_MAGNITUDE).amax()
        finite = finite and _is_finite(largest.view(dtype).float())
    if isinstance(values, Weight) and (encoding := values.format.encoding):
        finite = finite and not has_nan_scales(values.parts, encoding)
    if not finite:
        raise InputError(
            Finding.error(
                "weights-not-finite",
                f"{name} holds NaN or infinity.",
                "The checkpoint is damaged: download or export it again.",
            )
        )


def stack(weights: Sequence[Weight]) -> Weight:
    """Join weights of one format and width, one below the other."""
    first = weights[0]
    if len(weights) == 1:
        return first
    if deferred := joined(weights):
        return deferred
    parts = {name: torch.cat([weight.parts[name] for weight in weights]) for name in first.parts}
    for table, index in first.format.tables.items():
        starts = accumulate((len(weight.parts[table]) for weight in weights[:-1]), initial=0)
        moved = (weight.parts[index] + start for weight, start in zip(weights, starts, strict=True))
        parts[index] = torch.cat(list(moved))
    return Weight(first.format, sum(weight.rows for weight in weights), first.columns, parts)


def _is_finite(values: Tensor) -> bool:
    # NaN and infinity both reach the extremes, which are much cheaper than a test of each value.
    return bool(values.amax().isfinite() & values.amin().isfinite())
