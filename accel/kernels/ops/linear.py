"""The linear op: a matmul with a dense or low-bit weight."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
    LOW_BIT_TOLERANCE,
    MODEL_ROWS,
    MODEL_WIDTH,
    SMALL_GROUPS,
    SMALL_ROWS,
    TALL,
    WIDE,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    both_products,
    model_formats,
    shortened,
    whole_blocks,
)
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS
from accel.spi import BoundOp, Device, Format, LinearProblem, Weight

#: Weights that are expanded at once, so that a low-bit model never exists at full size.
_TILE_VALUES = 2**20
#: Rounding x to bfloat16 costs about 0.0017, and more in a short row.
_ROUNDED_X_TOLERANCE = 5e-3


def bind_linear(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    parts, format = weight.parts_on(device.torch_device), weight.format
    device_bias = None if bias is None else bias.to(device.torch_device)
    tile_rows = max(1, _TILE_VALUES // problem.in_features)

    def linear(x: Tensor, out: Tensor) -> None:
        for group, wide in enumerate(x.float().split(problem.in_features, dim=1)):
            end = (group + 1) * problem.out_features
            for first in range(end - problem.out_features, end, tile_rows):
                rows = slice(first, min(first + tile_rows, end))
                tile = format.dequantize(format.take_rows(parts, rows))
                tile_bias = None if device_bias is None else device_bias[rows]
                out[:, rows] = functional.linear(wide, tile, tile_bias)

    return linear


class LinearDefinition(OpDefinition[LinearProblem]):
    has_weights = True
    large_input = 1000
    model_steps = tuple(((tokens,), None) for tokens in (1, 5, 32, 50, 300))

    def case(self, problem: LinearProblem, seeded: Seeded) -> Case:
        inputs, outputs = (
            problem.groups * problem.in_features,
            problem.groups * problem.out_features,
        )
        weight = seeded.weight(problem.format, outputs, problem.in_features)
        tolerance = max(seeded.tolerance, _ROUNDED_X_TOLERANCE * problem.may_round_x)
        return Case(
            (weight, seeded.normal(outputs) if problem.bias else None),
            {"x": seeded.activations(inputs), "out": seeded.blank(outputs)},
            {"out": tolerance if problem.format in DENSE_DTYPES else LOW_BIT_TOLERANCE},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        def shapes(format: Format, **more: Any) -> list[LinearProblem]:
            problem = partial(LinearProblem, dtype=dtype, format=format.name, **more)
            sizes = ((21, 67), (128, 256), (77, 1100))
            return [
                problem(out_features=rows, in_features=whole_blocks(n, format)) for rows, n in sizes
            ]

        for name, format in formats.items():
            rounding = shapes(format, may_round_x=True) if name == "bf16" else []
            yield name, shapes(format) + rounding
        yield "bias", [p for format in formats.values() for p in shapes(format, bias=True)[:2]]
        yield (
            "grouped",
            [p for dense in DENSE_FORMATS.values() for p in shapes(dense, groups=3)[:2]],
        )

    def large(self, problem: LinearProblem) -> Iterator[Large]:
        if problem.groups == 1:
            yield from both_products("a wide matrix", replace(problem, in_features=WIDE))
            yield from both_products("a tall matrix", replace(problem, out_features=TALL))

    def model_sized(self, dtype: str) -> Iterator[LinearProblem]:
        linear = partial(
            LinearProblem, dtype=dtype, in_features=MODEL_WIDTH, out_features=MODEL_ROWS
        )
        for format in model_formats(dtype):
            yield linear(format=format)
        yield linear(format="sym_int4", in_features=1184, out_features=72, bias=True)
        yield linear(format=DENSE_FORMATS[dtype].name, in_features=128, out_features=512, groups=16)

    def smaller(self, problem: LinearProblem) -> LinearProblem:
        rows = shortened(problem.out_features, SMALL_ROWS)
        return replace(problem, out_features=rows, groups=min(problem.groups, SMALL_GROUPS))

    def make_extreme(self, problem: LinearProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        arguments["x"][2] /= self.large_input


definition = LinearDefinition()
