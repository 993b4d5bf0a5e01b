"""The experts op: the weighted sum of each token's expert MLPs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
    LOW_BIT_TOLERANCE,
    SMALL_GROUPS,
    SMALL_ROWS,
    Case,
    Formats,
    OpDefinition,
    Seeded,
    Variants,
    int32,
    shortened,
    whole_blocks,
)
from accel.kernels.ops.linear import bind_linear
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS
from accel.spi import BoundOp, Device, ExpertsProblem, LinearProblem, Weight

_SMALL_WIDTH = 256


def bind_experts(
    problem: ExpertsProblem, device: Device, gate_up: Sequence[Weight], down: Sequence[Weight]
) -> BoundOp:
    def linear(weight: Weight) -> BoundOp:
        wide = LinearProblem(
            dtype="float32",
            format=problem.format,
            in_features=weight.columns,
            out_features=weight.rows,
        )
        return bind_linear(wide, device, weight, None)

    pairs = [(linear(first), linear(second)) for first, second in zip(gate_up, down, strict=True)]

    def experts(x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        hidden = weights.new_empty(len(x), 2 * problem.inner)
        total, result = weights.new_zeros(x.shape), weights.new_empty(x.shape)
        for expert, (widen, narrow) in enumerate(pairs):
            chosen = expert_ids == expert
            # Only the host can tell without a wait that no token has chosen an expert.
            if x.is_cpu and not chosen.any():
                continue
            widen(x, hidden)
            gate, up = hidden.split(problem.inner, dim=1)
            narrow(functional.silu(gate) * up, result)
            total += result * (weights * chosen).sum(-1, keepdim=True)
        out.copy_(total)

    return experts


class ExpertsDefinition(OpDefinition[ExpertsProblem]):
    has_weights = True
    large_input = 8
    model_steps = tuple(((tokens,), None) for tokens in (1, 20, 400))

    def case(self, problem: ExpertsProblem, seeded: Seeded) -> Case:
        experts, width, inner = range(problem.experts), problem.width, problem.inner
        chosen = [seeded.random.sample(experts, problem.top_k) for _ in range(seeded.tokens)]
        tolerance = seeded.tolerance if problem.format in DENSE_DTYPES else LOW_BIT_TOLERANCE
        return Case(
            (
                [seeded.weight(problem.format, 2 * inner, width) for _ in experts],
                [seeded.weight(problem.format, width, inner) for _ in experts],
            ),
            {
                "x": seeded.activations(width),
                "expert_ids": int32(chosen).view(-1, problem.top_k),
                "weights": seeded.normal(seeded.tokens, problem.top_k).softmax(-1),
                "out": seeded.blank(width),
            },
            # Two products, one after the other.
            {"out": 2 * tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        for name, format in formats.items():
            problem = partial(ExpertsProblem, dtype=dtype, format=name)
            yield (
                name,
                [
                    problem(
                        experts=3,
                        top_k=2,
                        width=whole_blocks(67, format),
                        inner=whole_blocks(19, format),
                    ),
                    problem(
                        experts=8,
                        top_k=3,
                        width=whole_blocks(256, format),
                        inner=whole_blocks(128, format),
                    ),
                ],
            )

    def model_sized(self, dtype: str) -> Iterator[ExpertsProblem]:
        for format in (DENSE_FORMATS[dtype].name, "sym_int4"):
            yield ExpertsProblem(
                dtype=dtype, format=format, experts=8, top_k=2, width=512, inner=512
            )

    def smaller(self, problem: ExpertsProblem) -> ExpertsProblem:
        return replace(
            problem,
            experts=min(problem.experts, problem.top_k + SMALL_GROUPS),
            width=shortened(problem.width, _SMALL_WIDTH),
            inner=shortened(problem.inner, SMALL_ROWS),
        )


definition = ExpertsDefinition()
