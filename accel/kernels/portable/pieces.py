"""Keeps each allocation under a device's limit, by cutting weights and work into pieces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from accel.lowbit.convert import stack
from accel.spi import BoundOp, Device, LinearProblem, Weight

LinearBinder = Callable[[LinearProblem, Device, Weight, Tensor | None], BoundOp]

#: Pieces start at multiples of this, which keeps every kernel's rows and outputs aligned.
_ROW_STEP = 128
#: The largest temporary tensor. Enough work to fill a GPU, and little beside a model.
_SCRATCH_BYTES = 2**27


def scratch_bytes(device: Device) -> int:
    """The size that a kernel's temporary tensors stay within."""
    if device.max_allocation is None:
        return _SCRATCH_BYTES
    return min(_SCRATCH_BYTES, device.max_allocation // 2)


def fits(size: int, device: Device) -> bool:
    """Whether the device can allocate that many bytes at once."""
    return device.max_allocation is None or size < device.max_allocation


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut `range(length)` into slices of `step`, or of 1 where `step` is 0."""
    step = max(1, step)
    return (slice(first, min(first + step, length)) for first in range(0, length, step))


def row_spans(rows: int, most: int) -> Iterator[slice]:
    """Slices of at most `most` rows, aligned where they are long enough for that."""
    return spans(rows, most // _ROW_STEP * _ROW_STEP or most)


def side_by_side(results: list[Tensor]) -> Tensor:
    """The results of a matrix's pieces as one. A single one is not copied."""
    return results[0] if len(results) == 1 else torch.cat(results, dim=1)


def split_weight(weight: Weight, device: Device) -> list[tuple[slice, Weight]]:
    """The weight as pieces that are each smaller than the largest allocation, with their rows."""
    if device.max_allocation is None or fits(
        weight.format.bytes_for(weight.rows, weight.columns), device
    ):
        return [(slice(0, weight.rows), weight)]
    most_rows = (device.max_allocation - 1) // weight.format.bytes_for(1, weight.columns)
    # Kept with the weight, so that two kernels get the same pieces and share their device memory.
    return weight.packed(
        ("pieces", most_rows),
        lambda _: [(rows, weight.take_rows(rows)) for rows in row_spans(weight.rows, most_rows)],
    )


def stacked(weights: Sequence[Weight]) -> Weight:
    """Experts' weights as one, which is kept with the first so that kernels share its memory."""
    return weights[0].packed(("stacked", *map(id, weights)), lambda _: stack(weights))


def piecewise(bind: LinearBinder) -> LinearBinder:
    """Let a linear kernel's `bind` take weights that are too large for one allocation."""

    @functools.wraps(bind)
    def bind_pieces(
        problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
    ) -> BoundOp:
        pieces = split_weight(weight, device)
        # A grouped weight is a few matrices of one head's size, far below any device's limit.
        if len(pieces) == 1 or problem.groups > 1:
            return bind(problem, device, weight, bias)
        bound = []
        for rows, piece in pieces:
            narrower = replace(problem, out_features=piece.rows)
            bound.append(
                (rows, bind(narrower, device, piece, None if bias is None else bias[rows]))
            )

        def linear(x: Tensor, out: Tensor) -> None:
            for rows, op in bound:
                op(x, out[:, rows])

        return linear

    return bind_pieces
