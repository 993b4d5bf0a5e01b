"""Chooses between the two 16-bit KV caches, from the weights.

float16 has three more bits of precision, and bfloat16 has float32's range. Keys and values are
projections of a norm's output, whose length is fixed, so the weights alone bound them for every
input. A model keeps its float16 cache where that bound proves it safe.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from accel.models.layout import ModelLayout
from accel.models.parts import Matrix, Op, Vector, View
from accel.models.precision import BFLOAT16_CACHE
from accel.models.weights import Weights
from accel.spi import Finding, GatherProblem, LinearProblem, NormProblem, RotaryProblem

#: Leaves a factor of 4 for RoPE, with its scaling, and for the rounding of low-bit weights.
_LARGEST_BOUND = torch.finfo(torch.float16).max / 4
#: Usual values are some 64 times below their bound. Under this, they are so deep among float16's
#: subnormals that bfloat16 keeps more of their bits.
_SMALLEST_BOUND = 2.0**-10


def with_safe_cache(layout: ModelLayout, weights: Weights) -> tuple[ModelLayout, list[Finding]]:
    """The layout, or the same with a bfloat16 cache, which takes the same memory."""
    if not layout.precision.cache_follows_weights:
        return layout, []
    if all(_float16_holds(ops, weights) for ops in layout.layers):
        return layout, []
    message = "This model's keys or values may leave float16's range, so its KV cache is bfloat16."
    findings = [Finding.info(BFLOAT16_CACHE, message)]
    return ModelLayout(layout.spec, layout.precision.after(findings), layout.shard), findings


def _float16_holds(ops: Sequence[Op], weights: Weights) -> bool:
    for index, op in enumerate(ops):
        if isinstance(op.what, RotaryProblem):
            key_and_value = (view for view in op.arguments[1:3] if isinstance(view, View))
            for view in key_and_value:
                sizes = bounds(view, ops[:index], weights)
                if not (sizes.max() <= _LARGEST_BOUND and sizes.median() >= _SMALLEST_BOUND):
                    return False
    return True


def bounds(view: View, ops: Sequence[Op], weights: Weights) -> Tensor:
    """The largest magnitude of each column after these ops; infinity where none is known."""
    sizes = torch.full((view.width,), math.inf)
    writers = [
        (index, op, out, shared)
        for index, op in enumerate(ops)
        if isinstance(out := op.arguments[-1], View) and (shared := _overlap(out, view))
    ]
    # A norm of the keys overwrites their projection, whose weights then need not be read.
    whole = [place for place, (*_, shared) in enumerate(writers) if len(shared) == view.width]
    for index, op, out, shared in writers[max(whole, default=0) :]:
        own = range(shared.start - out.start, shared.stop - out.start)
        target = sizes[shared.start - view.start : shared.stop - view.start]
        if isinstance(op.what, NormProblem):
            scale, shift = _scale_and_shift(op, weights)
            target[:] = (op.what.width**0.5 * scale.abs() + shift.abs())[own.start : own.stop]
        elif isinstance(op.what, LinearProblem) and (norm := _norm_before(op, ops[:index])):
            target[:] = _projection_bounds(op, own, norm, weights)
        else:
            target[:] = math.inf
    return sizes


def _projection_bounds(linear: Op, rows: range, norm: Op, weights: Weights) -> Tensor:
    """By Cauchy-Schwarz: before its scale, a norm's output has a length of at most `sqrt(n)`."""
    matrix, bias = linear.constants
    assert isinstance(matrix, Matrix)
    scale, shift = _scale_and_shift(norm, weights)
    sizes, start = torch.empty(matrix.rows), 0
    for piece in matrix.pieces:
        end = start + piece.height
        # One piece at a time, and not the queries'.
        if start < rows.stop and rows.start < end:
            each = [
                (part * scale).norm(dim=1) * len(scale) ** 0.5 + (part @ shift).abs()
                for part in weights.values(piece)
            ]
            sizes[start:end] = torch.cat(each)
        start = end
    if isinstance(bias, Vector):
        sizes += weights.vector(bias).abs()
    return sizes[rows.start : rows.stop]


def _norm_before(op: Op, earlier: Sequence[Op]) -> Op | None:
    """The norm whose whole output is this op's input, if there is one."""
    x = op.arguments[0]
    for index, writer in reversed(list(enumerate(earlier))):
        out = writer.arguments[-1]
        if not (isinstance(x, View) and isinstance(out, View) and _overlap(out, x)):
            continue
        if out == x and isinstance(writer.what, GatherProblem):
            # It only follows the order of the weight's columns.
            return _norm_before(writer, earlier[:index])
        return writer if out == x and isinstance(writer.what, NormProblem) else None
    return None


def _scale_and_shift(norm: Op, weights: Weights) -> tuple[Tensor, Tensor]:
    scale, *shift = (weights.vector(each) for each in norm.constants if isinstance(each, Vector))
    return scale, shift[0] if shift else torch.zeros_like(scale)


def _overlap(first: View, second: View) -> range:
    """The columns of one buffer that both have."""
    end = min(first.start + first.width, second.start + second.width)
    return range(max(first.start, second.start), end if first.buffer == second.buffer else 0)
