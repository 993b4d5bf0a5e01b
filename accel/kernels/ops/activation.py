"""The activation op: an MLP's gated or plain nonlinearity, and the logits' soft cap."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
    PLAIN,
    Arguments,
    Case,
    Formats,
    OpDefinition,
    Seeded,
    Variants,
    changed,
)
from accel.spi import ActivationProblem, BoundOp, Device


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "silu": functional.silu,
        "gelu": functional.gelu,
        "gelu-tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "soft-cap": lambda x: soft_capped(x, problem.cap),
    }
    function = functions[problem.function]

    def activation(gate_up: Tensor, out: Tensor) -> None:
        wide = gate_up.float()
        activated = function(wide[:, : problem.width])
        out.copy_(activated * wide[:, problem.width :] if problem.gated else activated)

    return activation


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
        functions = {name: changed(plain, function=name) for name in ("gelu", "gelu-tanh")}
        functions["soft-cap"] = changed(plain, function="soft-cap", cap=30.0)
        yield PLAIN, plain
        yield from functions.items()
        yield (
            "ungated",
            changed([*plain[:2], *(each[0] for each in functions.values())], gated=False),
        )

    def model_sized(self, dtype: str) -> Iterator[ActivationProblem]:
        for function in ("silu", "gelu", "gelu-tanh"):
            yield ActivationProblem(dtype=dtype, width=14336, function=function)

    def works_in_place(self, problem: ActivationProblem) -> bool:
        return not problem.gated

    def make_extreme(self, problem: ActivationProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        arguments["gate_up"][1, problem.width :] = 1  # or the product would be beyond float16


definition = ActivationDefinition()
