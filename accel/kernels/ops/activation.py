"""The activation op: an MLP's gated or plain nonlinearity, and the logits' soft cap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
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
from accel.spi import ActivationProblem, BoundOp, Device

#: Those that take no parameter.
FUNCTIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu-tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "squared-relu": lambda x: x.relu().square(),
    "sigmoid": Tensor.sigmoid,
}
#: Low enough to bend a check's random inputs.
CLAMPED_SWIGLU: dict[str, Any] = {"function": "clamped-swiglu", "cap": 1.5, "slope": 1.702}
#: Its square is within float16's range.
_LARGEST_GATE = 250


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    def activation(gate_up: Tensor, out: Tensor) -> None:
        out.copy_(activated(problem, gate_up))

    return activation


def activated(problem: ActivationProblem, gate_up: Tensor) -> Tensor:
    """The op's result, in float32."""
    wide, cap = gate_up.float(), problem.cap
    gate, up = wide[:, : problem.width], wide[:, problem.width :]
    if problem.function == "clamped-swiglu":
        gate, up = gate.clamp(max=cap), up.clamp(-cap, cap) + 1
        result = gate * (problem.slope * gate).sigmoid()
    elif problem.function == "soft-cap":
        result = soft_capped(gate, cap)
    else:
        result = FUNCTIONS[problem.function](gate)
    return result * up if problem.gated else result


def soft_capped(x: Tensor, cap: float) -> Tensor:
    return (x / cap).tanh() * cap


class ActivationDefinition(OpDefinition[ActivationProblem]):
    large_input = 40

    def case(self, problem: ActivationProblem, seeded: Seeded) -> Case:
        gate_up = seeded.activations(problem.width * (2 if problem.gated else 1)) * max(
            3, problem.cap
        )
        return Case(
            (), {"gate_up": gate_up, "out": seeded.blank(problem.width)}, {"out": seeded.tolerance}
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        plain = [ActivationProblem(dtype=dtype, width=width) for width in (67, 256, 2100)]
        names = "gelu", "gelu-tanh", "squared-relu"
        functions = {name: changed(plain, function=name) for name in names}
        functions["soft-cap"] = changed(plain, function="soft-cap", cap=30.0)
        yield PLAIN, plain
        yield from functions.items()
        yield "clamped-swiglu", changed(plain, **CLAMPED_SWIGLU)
        yield (
            "ungated",
            changed([*plain[:2], *(each[0] for each in functions.values())], gated=False),
        )

    def large(self, problem: ActivationProblem) -> Iterator[Large]:
        return wide_rows(replace(problem, width=WIDE))

    def model_sized(self, dtype: str) -> Iterator[ActivationProblem]:
        for function in ("silu", "gelu", "gelu-tanh"):
            yield ActivationProblem(dtype=dtype, width=14336, function=function)

    def works_in_place(self, problem: ActivationProblem) -> bool:
        return not problem.gated

    def make_extreme(self, problem: ActivationProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        arguments["gate_up"][1, problem.width :] = 1  # or the product would be beyond float16
        if problem.function == "squared-relu":
            arguments["gate_up"][1].clamp_(max=_LARGEST_GATE)


definition = ActivationDefinition()
