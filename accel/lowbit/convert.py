"""Turns matrices into portable weights, a few rows at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

import torch
from torch import Tensor

from accel.lowbit.deferred import joined
from accel.lowbit.encoded import has_nan_scales
from accel.lowbit.formats import (
    ASYM_INT4,
    FP8_BLOCK_SIZE,
    FP8_DTYPES,
    FP8_E4M3,
    FP8_E5M2,
    NF4,
    SYM_INT4,
    SYM_INT8,
)
from accel.spi import Device, Finding, Format, InputError, Weight

#: Values converted at once: few enough that the quantizer's temporaries stay in the CPU's cache.
_CHUNK_VALUES = 2**18
#: The same on a GPU: enough to fill it, and some 100 MiB of temporaries.
_DEVICE_CHUNK_VALUES = 2**22
#: Their quantizers' sums are exact, and so the same in any order.
_ANY_DEVICE = SYM_INT4, ASYM_INT4, NF4, SYM_INT8, FP8_E4M3, FP8_E5M2
_FP8_MAGNITUDE = 0x7F


def quantize(
    matrix: Tensor | Weight, format: Format, name: str = "the weight", device: Device | None = None
) -> Weight:
    """Convert a `[rows, columns]` matrix. `name` is for error messages.

    A GPU does the work if it is given and finds the same values. The result is on the host.
    """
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
    where, values = "cpu", _CHUNK_VALUES
    if device and _rounds_as_the_host(format, device.torch_device, _device_chunk(device)):
        where, values = device.torch_device, _device_chunk(device)
    parts: dict[str, Tensor] = {}
    for span, chunk in _chunks(matrix, max(1, values // columns)):
        for part_name, part in _quantize_chunk(chunk.to(where), format, name).parts.items():
            if part_name not in parts:
                parts[part_name] = part.new_empty(rows, *part.shape[1:], device="cpu")
            parts[part_name][span] = part.cpu()
    return Weight(format, rows, columns, parts)


def _device_chunk(device: Device) -> int:
    """Half of what the largest allocation holds in float32, at most."""
    return min(_DEVICE_CHUNK_VALUES, (device.max_allocation or sys.maxsize) // 8)


@cache
def _rounds_as_the_host(format: Format, torch_device: str, most_values: int) -> bool:
    """A format has the same values everywhere, and not every GPU divides exactly."""
    if torch_device == "cpu" or format not in _ANY_DEVICE:
        return False
    rows = max(2, min(_CHUNK_VALUES, most_values) // FP8_BLOCK_SIZE)
    sample = torch.randn(rows, FP8_BLOCK_SIZE, generator=torch.Generator().manual_seed(0))

    def results(values: Tensor) -> list[Tensor]:
        return [values[1:] / values[:-1], values.reciprocal(), *format.quantize(values).values()]

    pairs = zip(results(sample), results(sample.to(torch_device)), strict=True)
    return all(torch.equal(on_host, on_device.cpu()) for on_host, on_device in pairs)


def float_rows(weight: Weight) -> Iterator[Tensor]:
    """Its values, in stretches of rows that stay in the CPU's cache."""
    # A file's blocks are taken apart once, and not again for each stretch.
    plain = Weight(weight.format, *weight.shape, dict(weight.parts))
    return (chunk for _, chunk in _chunks(plain, max(1, _CHUNK_VALUES // weight.columns)))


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
