"""Turns matrices into portable weights, a few rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from accel.spi import Finding, Format, InputError, Weight

#: Values converted at once: few enough that the quantizer's temporaries stay in the CPU's cache.
_CHUNK_VALUES = 2**18


def quantize(matrix: Tensor, format: Format, name: str = "the weight") -> Weight:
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
    parts: dict[str, Tensor] = {}
    chunk_rows = rows if format.tables else max(1, _CHUNK_VALUES // columns)
    for first in range(0, rows, chunk_rows):
        chunk = matrix[first : first + chunk_rows]
        require_finite(chunk, name)
        for part_name, part in format.quantize(chunk).items():
            if part.is_floating_point() and not _is_finite(part):
                raise InputError(
                    Finding.error(
                        "weights-out-of-range",
                        f"{name} has values up to {chunk.abs().max().item():.3g}, more than "
                        f"{format.name} can hold.",
                        "Use bf16 for this model.",
                    )
                )
            if part_name not in parts:
                parts[part_name] = part.new_empty(
                    len(part) if format.tables else rows, *part.shape[1:]
                )
            parts[part_name][first : first + chunk_rows] = part
    return Weight(format, rows, columns, parts)


def require_finite(values: Tensor, name: str) -> None:
    if not _is_finite(values):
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
    parts = {name: torch.cat([weight.parts[name] for weight in weights]) for name in first.parts}
    for table, index in first.format.tables.items():
        starts = accumulate((len(weight.parts[table]) for weight in weights[:-1]), initial=0)
        moved = (weight.parts[index] + start for weight, start in zip(weights, starts, strict=True))
        parts[index] = torch.cat(list(moved))
    return Weight(first.format, sum(weight.rows for weight in weights), first.columns, parts)


def _is_finite(values: Tensor) -> bool:
    # NaN and infinity both reach the extremes, which are much cheaper than a test of each value.
    return bool(values.amax().isfinite() & values.amin().isfinite())
