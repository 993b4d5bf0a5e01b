"""The gate op: a product, element by element, and a sum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor

from accel.kernels.ops.activation import FUNCTIONS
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
from accel.spi import BoundOp, Device, GateProblem

#: Its exponential overflows float32.
_LARGE_GATE = 100.0


def bind_gate(problem: GateProblem, device: Device, scale: Tensor | None) -> BoundOp:
    function, factor = FUNCTIONS[problem.function], 1.0 if scale is None else float(scale)

    def gated(x: Tensor, gate: Tensor | None, addend: Tensor | None, out: Tensor) -> None:
        result = x.float() * factor
        if gate is not None:
            result = result * function(gate.float())
        out.copy_(result if addend is None else result + addend)

    return gated


class GateDefinition(OpDefinition[GateProblem]):
    def case(self, problem: GateProblem, seeded: Seeded) -> Case:
        width = problem.width
        return Case(
            (1 + seeded.normal(1).abs() if problem.scaled else None,),
            {
                "x": seeded.activations(width),
                "gate": seeded.activations(problem.gates) * 2 if problem.gates else None,
                "addend": seeded.activations(width) if problem.adds else None,
                "out": seeded.blank(width),
            },
            {"out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        gate = partial(GateProblem, dtype=dtype)
        whole = [gate(width=67, gates=67, scaled=True), gate(width=2100, gates=2100, adds=True)]
        others = gate(width=256, gates=1, adds=True), gate(width=256, scaled=True)
        yield PLAIN, [*whole, *others]
        yield "gelu-tanh", changed(whole, function="gelu-tanh")

    def large(self, problem: GateProblem) -> Iterator[Large]:
        return wide_rows(replace(problem, width=WIDE, gates=WIDE))

    def model_sized(self, dtype: str) -> Iterator[GateProblem]:
        for gates in (1, MODEL_WIDTH):
            yield GateProblem(dtype=dtype, width=MODEL_WIDTH, gates=gates, adds=gates == 1)

    def works_in_place(self, problem: GateProblem) -> bool:
        return True

    def make_extreme(self, problem: GateProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        if problem.gates:
            arguments["gate"][1, ::2], arguments["gate"][1, 1::2] = _LARGE_GATE, -_LARGE_GATE


definition = GateDefinition()
