"""The gather op: reorders and pads a matmul's input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from accel.kernels.ops.base import (
    MODEL_WIDTH,
    PLAIN,
    WIDE,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    int32,
    wide_rows,
)
from accel.spi import BoundOp, Device, GatherProblem


def bind_gather(problem: GatherProblem, device: Device, columns: Tensor) -> BoundOp:
    sources = columns.clamp(min=0).to(device.torch_device)
    padding = (columns < 0).to(device.torch_device)

    def gather(x: Tensor, out: Tensor) -> None:
        out.copy_(x.index_select(1, sources).masked_fill_(padding, 0.0))

    return gather


class GatherDefinition(OpDefinition[GatherProblem]):
    def case(self, problem: GatherProblem, seeded: Seeded) -> Case:
        padding = [-1] * (problem.out_features - problem.in_features)
        columns = seeded.random.sample(
            [*range(problem.in_features), *padding], problem.out_features
        )
        return Case(
            (int32(columns),),
            {
                "x": seeded.activations(problem.in_features),
                "out": seeded.blank(problem.out_features),
            },
            {"out": 0.0},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        sizes = ((67, 96), (256, 256), (1100, 530))
        yield PLAIN, [GatherProblem(dtype=dtype, in_features=n, out_features=m) for n, m in sizes]

    def large(self, problem: GatherProblem) -> Iterator[Large]:
        return wide_rows(replace(problem, in_features=WIDE, out_features=WIDE))

    def model_sized(self, dtype: str) -> Iterator[GatherProblem]:
        yield GatherProblem(dtype=dtype, in_features=MODEL_WIDTH, out_features=MODEL_WIDTH)


definition = GatherDefinition()
