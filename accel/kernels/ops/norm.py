"""The norm op: RMSNorm or LayerNorm, after the residual's addition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    MODEL_WIDTH,
    PLAIN,
    WIDE,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
    wide_rows,
)
from accel.spi import BoundOp, Device, NormProblem


def bind_norm(
    problem: NormProblem, device: Device, scale: Tensor, shift: Tensor | None = None
) -> BoundOp:
    scale = scale.to(device.torch_device)
    device_shift = None if shift is None else shift.to(device.torch_device)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if addend is not None:
            x.add_(addend)
        wide = x.float().unflatten(1, (problem.groups, problem.width))
        if problem.centered:
            wide = wide - wide.mean(-1, keepdim=True)
        unit = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + problem.eps)
        scaled = unit.flatten(1) * scale
        out.copy_(scaled if device_shift is None else scaled + device_shift)

    return norm


class NormDefinition(OpDefinition[NormProblem]):
    large_input = 1e5

    def case(self, problem: NormProblem, seeded: Seeded) -> Case:
        width = problem.groups * problem.width
        # Inputs of the size of eps and off centre, or a kernel that ignored either would pass.
        size = problem.eps**0.5 * 4
        x, addend = ((seeded.activations(width) + 0.5) * size for _ in range(2))
        # The model calls it both ways; the number of tokens picks one.
        adds = seeded.tokens != 1
        return Case(
            tuple(seeded.normal(width) for _ in range(2 if problem.centered else 1)),
            {"x": x, "addend": addend if adds else None, "out": seeded.blank(width)},
            {"x": seeded.tolerance, "out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        sizes = ((67, 1e-5), (256, 1e-6), (4544, 1e-5), (3, 0.1))
        plain = [NormProblem(dtype=dtype, width=width, eps=eps) for width, eps in sizes]
        yield PLAIN, plain
        yield "layer-norm", changed(plain[:3], centered=True)
        yield "grouped", changed(plain[:2], groups=3) + changed(plain[:1], groups=2, centered=True)

    def large(self, problem: NormProblem) -> Iterator[Large]:
        return wide_rows(replace(problem, width=WIDE))

    def model_sized(self, dtype: str) -> Iterator[NormProblem]:
        yield NormProblem(dtype=dtype, width=MODEL_WIDTH, eps=1e-5)
        yield NormProblem(dtype=dtype, width=128, eps=1e-5, groups=32, centered=True)

    def works_in_place(self, problem: NormProblem) -> bool:
        return True

    def make_extreme(self, problem: NormProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        arguments["addend"][0] = 0


definition = NormDefinition()
