"""The embedding op: rows of a weight, by token id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from accel.kernels.ops.base import (
    MODEL_ROWS,
    MODEL_WIDTH,
    SMALL_ROWS,
    SOME_TOKENS,
    TALL,
    WIDE,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    int32,
    model_formats,
    shortened,
    whole_blocks,
    wide_rows,
)
from accel.spi import BoundOp, Device, EmbeddingProblem, Format, Weight


def bind_embedding(problem: EmbeddingProblem, device: Device, weight: Weight) -> BoundOp:
    parts, format = weight.parts_on(device.torch_device), weight.format

    def embedding(token_ids: Tensor, out: Tensor) -> None:
        rows = format.take_rows(parts, token_ids)
        out.copy_(format.dequantize(rows) * problem.scale)

    return embedding


class EmbeddingDefinition(OpDefinition[EmbeddingProblem]):
    has_weights = True
    takes_floats = False

    def case(self, problem: EmbeddingProblem, seeded: Seeded) -> Case:
        last = problem.vocab_size - 1
        ids = [seeded.random.randint(0, last) if index else last for index in range(seeded.tokens)]
        return Case(
            (seeded.weight(problem.format, problem.vocab_size, problem.width),),
            {"token_ids": int32(ids), "out": seeded.blank(problem.width)},
            {"out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        def shapes(format: Format, **more: Any) -> list[EmbeddingProblem]:
            problem = partial(EmbeddingProblem, dtype=dtype, format=format.name, **more)
            sizes = ((37, 67), (256, 512), (3, 1100))
            return [
                problem(vocab_size=rows, width=whole_blocks(width, format)) for rows, width in sizes
            ]

        for name, format in formats.items():
            yield name, shapes(format)
        yield "scale", [shapes(format, scale=2.5)[0] for format in formats.values()]

    def large(self, problem: EmbeddingProblem) -> Iterator[Large]:
        yield from wide_rows(replace(problem, width=WIDE))
        yield Large("a tall matrix", replace(problem, vocab_size=TALL), SOME_TOKENS)

    def model_sized(self, dtype: str) -> Iterator[EmbeddingProblem]:
        for format in model_formats(dtype):
            yield EmbeddingProblem(
                dtype=dtype, format=format, vocab_size=MODEL_ROWS, width=MODEL_WIDTH
            )

    def smaller(self, problem: EmbeddingProblem) -> EmbeddingProblem:
        return replace(problem, vocab_size=shortened(problem.vocab_size, SMALL_ROWS))


definition = EmbeddingDefinition()
