"""Holds each kernel to the reference on the inputs that a real model gives it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from accel.conversion.passes import HOST
from accel.kernels.batches import run_prepared
from accel.kernels.ops import make_case, smaller
from accel.kernels.reference import reference_kernel
from accel.lowbit.formats import BLOCK_SIZE, DENSE_DTYPES, INT8_LIMIT
from accel.lowbit.grids import inverse
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, BoundOp, ExpertsProblem, LinearProblem, Problem

#: Real activations have outliers that seeded cases lack, so one row may be this much further off.
_WORST_ROW = 10


@dataclass
class CheckingPicker(KernelPicker):
    _contracts: dict[Problem, dict[str, float | None]] = dataclasses.field(default_factory=dict)

    def bind(self, problem: Problem, *constants: Any) -> BoundOp:
        if problem not in self._contracts:
            case = make_case(smaller(problem), (1,), formats=self.registry.formats)
            self._contracts[problem] = {name: case.outputs.get(name) for name in case.arguments}
        return Checked(
            problem,
            self.choose(problem).kernel.name,
            super().bind(problem, *constants),
            reference_kernel(problem, HOST.backend).bind(problem, HOST, *constants),
            list(self._contracts[problem].values()),
        )


@dataclass
class Checked:
    """A bound op, held to the reference on the very inputs that it gets."""

    problem: Problem
    kernel: str
    op: BoundOp
    reference: BoundOp
    #: For each argument that the op writes, its tolerance.
    tolerances: list[float | None]
    #: The first error that was too large, and what was allowed.
    fault: tuple[float, float] | None = None

    def __call__(self, *arguments: Any) -> None:
        expected = _on_host(arguments)
        run_prepared(self.op, *arguments)
        self.reference(*expected)
        fault = self._fault(arguments, expected)
        if fault and self._may_round_its_input():
            # Beside an outlier, that rounding alone can cost more than the tolerance.
            expected[0] = _in_eight_bits(expected[0])
            self.reference(*expected)
            fault = self._fault(arguments, expected) and fault
        self.fault = self.fault or fault

    def _may_round_its_input(self) -> bool:
        problem = self.problem
        if isinstance(problem, ExpertsProblem):
            return any(format not in DENSE_DTYPES for format in problem.formats[:-1])
        return isinstance(problem, LinearProblem) and problem.format not in DENSE_DTYPES

    def _fault(self, actual: Sequence[Any], expected: Sequence[Any]) -> tuple[float, float] | None:
        for ours, theirs, allowed in zip(actual, expected, self.tolerances, strict=True):
            if allowed is not None and ours is not None:
                errors = _row_errors(ours.to("cpu").float(), theirs.float())
                error = max(float(errors.mean()), float(errors.max()) / _WORST_ROW)
                if error > allowed:
                    return error, allowed
        return None


def _row_errors(actual: Tensor, expected: Tensor) -> Tensor:
    size = expected.norm(dim=-1).clamp(min=torch.finfo(torch.float32).tiny)
    errors: Tensor = (actual - expected).norm(dim=-1) / size
    return errors.nan_to_num(math.inf, math.inf)


def _in_eight_bits(x: Tensor) -> Tensor:
    blocks = functional.pad(x.float(), (0, -x.shape[1] % BLOCK_SIZE)).view(len(x), -1, BLOCK_SIZE)
    steps = blocks.abs().amax(-1, keepdim=True) / INT8_LIMIT
    return ((blocks * inverse(steps)).round() * steps).flatten(1)[:, : x.shape[1]]


def _on_host(arguments: Sequence[Any]) -> list[Any]:
    """Copies, in which an argument that is given twice is still one tensor."""

    def copied(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to("cpu", copy=True)
        if isinstance(value, Batch):
            return Batch(**{name: copied(field) for name, field in vars(value).items()})
        return value

    copies = {id(argument): copied(argument) for argument in arguments}
    return [copies[id(argument)] for argument in arguments]
