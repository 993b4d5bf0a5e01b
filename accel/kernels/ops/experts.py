"""The experts op: the weighted sum of each token's expert MLPs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

from torch import Tensor

from accel.kernels.ops.activation import CLAMPED_SWIGLU, activated
from accel.kernels.ops.base import (
    LOW_BIT_TOLERANCE,
    MANY_EXPERTS,
    SMALL_GROUPS,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    both_products,
    changed,
    int32,
    shortened,
    whole_blocks,
)
from accel.kernels.ops.linear import bind_linear
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS
from accel.spi import BoundOp, Device, ExpertsProblem, LinearProblem, Weight

_SMALL_WIDTH = 256
_LARGE_WIDTH = 4096 + 256


def bind_experts(problem: ExpertsProblem, device: Device, *constants: Any) -> BoundOp:
    def linears(weights: Sequence[Weight], bias: Tensor | None) -> list[BoundOp]:
        wide = LinearProblem(
            dtype="float32",
            format=weights[0].format.name,
            in_features=weights[0].columns,
            out_features=weights[0].rows,
            bias=bias is not None,
        )
        each = zip(weights, by_expert(bias, problem.experts), strict=True)
        return [bind_linear(wide, device, *constants) for constants in each]

    products = list(zip(*starmap(linears, problem.with_biases(constants)), strict=True))

    def experts(x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        hidden = weights.new_empty(len(x), problem.gate_up_rows)
        total, result = weights.new_zeros(x.shape), weights.new_empty(x.shape)
        for expert, (*widening, narrow) in enumerate(products):
            chosen = expert_ids == expert
            # Only the host can tell without a wait that no token has chosen an expert.
            if x.is_cpu and not chosen.any():
                continue
            for widen, part in zip(widening, hidden.chunk(len(widening), 1), strict=True):
                widen(x, part)
            narrow(activated(problem.activation, hidden), result)
            total += result * (weights * chosen).sum(-1, keepdim=True)
        out.copy_(total)

    return experts


def by_expert(bias: Tensor | None, experts: int) -> Sequence[Tensor | None]:
    return [None] * experts if bias is None else bias.chunk(experts)


class ExpertsDefinition(OpDefinition[ExpertsProblem]):
    has_weights = True
    large_input = 8
    model_steps = tuple(((tokens,), None) for tokens in (1, 20, 400))

    def case(self, problem: ExpertsProblem, seeded: Seeded) -> Case:
        experts, width = range(problem.experts), problem.width
        chosen = [seeded.random.sample(experts, problem.top_k) for _ in range(seeded.tokens)]
        exact = all(format in DENSE_DTYPES for format in problem.formats)
        tolerance = seeded.tolerance if exact else LOW_BIT_TOLERANCE
        matrices = zip(problem.formats, problem.shapes, strict=True)
        return Case(
            (
                *([seeded.weight(format, *shape) for _ in experts] for format, shape in matrices),
                *(seeded.normal(len(experts) * rows) for rows, _ in problem.shapes if problem.bias),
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
        small = ExpertsProblem(
            dtype=dtype, format=DENSE_FORMATS[dtype].name, experts=3, top_k=2, width=96, inner=19
        )
        for function in ("gelu", "gelu-tanh", "squared-relu"):
            yield function, [replace(small, function=function)]
        yield "clamped-swiglu", [replace(small, **CLAMPED_SWIGLU)]
        yield "ungated", [replace(small, gated=False, function="squared-relu")]
        low_bit = replace(small, format="sym_int4", inner=64)
        yield "bias", changed([small, low_bit], bias=True)
        yield (
            "two-formats",
            [
                replace(small, format="sym_int4", down_format=small.format),
                replace(low_bit, down_format="sym_int8"),
            ],
        )
        yield (
            "separate-up",
            [
                # The first also runs on thousands of tokens. With 19 inner values, one of them
                # then dominates some row, and the rounding of x to 8 bits is not averaged out.
                replace(low_bit, up_format="sym_int8"),
                replace(small, up_format="sym_int4"),
                replace(low_bit, up_format=small.format, down_format="sym_int8", bias=True),
            ],
        )

    def large(self, problem: ExpertsProblem) -> Iterator[Large]:
        few = replace(problem, experts=2, top_k=2)
        yield Large("wide experts", replace(few, width=_LARGE_WIDTH), ((3,), None))
        yield Large("tall experts", replace(few, inner=_LARGE_WIDTH), ((3,), None))
        # Finding an expert is the same in each format, and quantizing many of them is slow.
        if (
            problem.format in (DENSE_FORMATS[problem.dtype].name, "sym_int4")
            and not problem.features
        ):
            yield from both_products(
                "many experts", replace(problem, experts=MANY_EXPERTS, top_k=10)
            )

    def model_sized(self, dtype: str) -> Iterator[ExpertsProblem]:
        for format in (DENSE_FORMATS[dtype].name, "sym_int4"):
            yield ExpertsProblem(
                dtype=dtype, format=format, experts=8, top_k=2, width=512, inner=512
            )
        sizes: dict[str, Any] = {"experts": 8, "top_k": 2, "width": 512, "inner": 512}
        yield ExpertsProblem(dtype=dtype, format=format, bias=True, **sizes, **CLAMPED_SWIGLU)

    def smaller(self, problem: ExpertsProblem) -> ExpertsProblem:
        return replace(
            problem,
            experts=min(problem.experts, problem.top_k + SMALL_GROUPS),
            width=shortened(problem.width, _SMALL_WIDTH),
            inner=shortened(problem.inner, _SMALL_WIDTH),
        )


definition = ExpertsDefinition()
