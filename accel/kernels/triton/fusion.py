"""Joins a product to the calls that follow it, so that a recorded step has fewer launches.

- A gated activation becomes the end of the product before it.
- With one token, a norm between two products is shared out between them.
- With more, a norm or a rotation adds up the splits of the product before it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from accel.kernels.triton.common import power_of_two
from accel.kernels.triton.fused import ActivationOp, NormOp
from accel.kernels.triton.linear import LinearOp
from accel.kernels.triton.rotary import RotaryOp
from accel.spi import Call, Fusion


def fuse(linear: LinearOp, calls: Sequence[Call]) -> Fusion | None:
    """`calls` begin with that of `linear`."""
    x, out = calls[0].args
    if linear.problem.groups > 1 or len(calls) < 2:
        return None
    if gating := _gating(linear, calls[:2]):
        key = linear.problem, gating["ACTIVATION"]
        return Fusion(2, partial(linear, x, out, **gating), key)
    if isinstance(calls[1].op, RotaryOp):
        return _before_rotary(linear, calls[1].op, calls)
    norm, arguments = calls[1]
    if not isinstance(norm, NormOp) or norm.problem.groups > 1 or not _same(arguments[1], out):
        return None
    residual, _, normed = arguments
    if linear.splits(len(x)) > 1:

        def run() -> None:
            partials, splits = linear.matmul(x, out)
            norm(residual, out, normed, (partials, linear.bias, splits))

        return Fusion(2, run, (linear.problem, norm.problem))
    return _around_norm(linear, norm, calls) if len(x) == 1 and len(calls) > 2 else None


def _gating(linear: LinearOp, calls: Sequence[Call]) -> dict[str, Any]:
    """The arguments with which a product does the next call's work, if it can."""
    if len(calls) < 2 or not isinstance(activation := calls[1].op, ActivationOp):
        return {}
    (x, out), (gate_up, activated) = calls[0].args, calls[1].args
    whole = activation.problem.gated and _same(gate_up, out) and linear.splits(len(x)) == 1
    if not (whole and _apart(x, out, activated)):
        return {}
    return {"gating": (activated, activated.stride(0)), "ACTIVATION": activation.constant}


def _before_rotary(linear: LinearOp, rotary: RotaryOp, calls: Sequence[Call]) -> Fusion | None:
    (x, out), arguments = calls[0].args, calls[1].args
    problem = rotary.problem
    widths = [heads * problem.head_dim for heads in (problem.heads, *[problem.kv_heads] * 2)]
    if linear.splits(len(x)) == 1 or not (problem.rotates and problem.writes):
        return None
    inputs = (heads.flatten(1) for heads in arguments[:3])
    if sum(widths) != out.shape[1] or not all(map(_same, inputs, out.split(widths, 1))):
        return None

    def run() -> None:
        partials, splits = linear.matmul(x, out)
        rotary(*arguments, product=(partials, linear.bias, splits))

    return Fusion(2, run, (linear.problem, problem))


def _around_norm(first: LinearOp, norm: NormOp, calls: Sequence[Call]) -> Fusion | None:
    (x, update), (residual, _, normed) = calls[0].args, calls[1].args
    second, arguments = calls[2]
    if not (isinstance(second, LinearOp) and second.problem.groups == 1):
        return None
    out = arguments[1]
    if norm.problem.centered or not _same(arguments[0], normed):
        return None
    if not (_apart(x, update, residual) and _apart(normed, out)):
        return None
    gating = _gating(second, calls[2:4])
    # The scaled residual has not been divided yet, and may be beyond float16's range.
    dtype = torch.bfloat16 if x.dtype == torch.bfloat16 else torch.float32
    scaled = torch.empty_like(normed, dtype=dtype)
    squares = x.new_zeros(power_of_two(first.matvec_programs), dtype=torch.float32)

    def run() -> None:
        first(x, update, feeds=(residual, norm.scale, scaled, squares))
        ending = {"fed": (squares, normed), "EPS": norm.problem.eps, "SQUARES": len(squares)}
        second(scaled, out, **ending, **gating)

    key = first.problem, norm.problem, second.problem, gating.get("ACTIVATION")
    return Fusion(4 if gating else 3, run, key)


def _same(first: Tensor | None, second: Tensor) -> bool:
    if first is None or (first.data_ptr(), first.shape) != (second.data_ptr(), second.shape):
        return False
    return len(first) == 1 or first.stride() == second.stride()


def _apart(*tensors: Tensor) -> bool:
    """Programs of one launch must not write what others read."""

    def span(rows: Tensor) -> tuple[int, int]:
        cells = (len(rows) - 1) * rows.stride(0) + rows.shape[1]
        return rows.data_ptr(), rows.data_ptr() + cells * rows.itemsize

    return all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(map(span, tensors))))
