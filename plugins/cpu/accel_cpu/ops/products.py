"""The bound native ops that read packed weights."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, float32, int32
from torch.nn import functional

from accel.spi import (
    Device,
    EmbeddingProblem,
    ExpertsProblem,
    LinearProblem,
    Weight,
)
from accel_cpu import library
from accel_cpu.ops.base import NO_ROWS, NULL, NativeOp, call_layout
from accel_cpu.ops.rowwise import activation_fields
from accel_cpu.tensors import address, rows, unfit
from accel_cpu.weights import PanelArray


class Embedding(NativeOp):
    _LAYOUT = call_layout("d5q")

    def __init__(self, problem: EmbeddingProblem, device: Device, weight: Weight) -> None:
        super().__init__(problem, device)
        self._problem = problem
        self._weights = self._pack([weight], problem.vocab_size, problem.width)

    def _fields(self, token_ids: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = out.size(0)
        return (
            self._problem.scale,
            self._weights.address,
            tokens,
            address("token_ids", token_ids, int32, tokens),
            *rows("out", out, tokens, self._problem.width),
        )


class Linear(NativeOp):
    _LAYOUT = call_layout("8q")

    def __init__(
        self, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
    ) -> None:
        super().__init__(problem, device)
        size, groups = problem.out_features, problem.groups
        self._inputs, self._outputs = groups * problem.in_features, groups * size
        stretches = (slice(group * size, (group + 1) * size) for group in range(groups))
        weights = [weight] if groups == 1 else [weight.take_rows(part) for part in stretches]
        self._weights = self._pack(weights, size, problem.in_features, rounds_x=problem.may_round_x)
        padding = -size % library.BIAS_MULTIPLE
        padded = None if bias is None else functional.pad(bias, (0, padding))
        bias_address = self._keep("bias", padded, float32, size + padding)
        self._constants = (self._weights.address, groups, bias_address)

    def product(self, x: Tensor) -> Tensor | None:
        # An eager model comes here hundreds of times a token, so it makes no call that it can skip.
        shape, inputs, outputs = x.shape, self._inputs, self._outputs
        if not (x.dtype is float32 and x.is_cpu and shape[-1] == inputs and x.is_contiguous()):
            return None
        out = x.new_empty((*shape[:-1], outputs))
        fields = shape.numel() // inputs, x.data_ptr(), inputs, out.data_ptr(), outputs
        record = self._LAYOUT.pack(self._op, self._instruction_set, *self._constants, *fields)
        self._run(record, self._threads)
        return out

    def portable(self) -> Weight:
        """The weight as it was before the repack, in memory of its own."""
        first, *others = (matrix.portable() for matrix in self._weights.matrices)
        if not others:
            return first
        # Every group has the whole of a table.
        parts = {
            name: part
            if name in first.format.tables
            else torch.cat([part, *(other.parts[name] for other in others)])
            for name, part in first.parts.items()
        }
        return Weight(first.format, self._outputs, first.columns, parts)

    def _fields(self, x: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = x.size(0)
        return (
            *self._constants,
            tokens,
            *rows("x", x, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Experts(NativeOp):
    _LAYOUT = call_layout("2d22q")

    def __init__(self, problem: ExpertsProblem, device: Device, *constants: Any) -> None:
        super().__init__(problem, device)
        self._problem = problem
        self._matrices: list[PanelArray] = []
        stacks = []
        for (weights, bias), format, shape in zip(
            problem.with_biases(constants), problem.formats, problem.shapes, strict=True
        ):
            if [weight.format.name for weight in weights] != [format] * problem.experts:
                raise unfit("weight", f"is not {problem.experts} {format} matrices")
            self._matrices.append(self._pack(weights, *shape))
            stacks.append((self._matrices[-1].address, *self._bias(bias, shape[0])))
        gate_up, down = stacks[0], stacks[-1]
        up = stacks[1] if problem.up_format else (NULL, *NO_ROWS)
        self._constants = (*activation_fields(problem.activation), *gate_up, *up, *down)

    def _bias(self, bias: Tensor | None, size: int) -> tuple[int, int]:
        if bias is None:
            return NO_ROWS
        shape = self._problem.experts, size + -size % library.BIAS_MULTIPLE
        padded = functional.pad(bias.view(shape[0], size), (0, shape[1] - size))
        return self._keep("bias", padded, float32, *shape), shape[1]

    def _fields(
        self, x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor
    ) -> tuple[float, ...]:
        problem, tokens = self._problem, x.size(0)
        return (
            *self._constants,
            problem.experts,
            problem.top_k,
            tokens,
            *rows("x", x, tokens, problem.width),
            *rows("expert_ids", expert_ids, tokens, problem.top_k, dtype=int32),
            *rows("weights", weights, tokens, problem.top_k),
            *rows("out", out, tokens, problem.width),
        )
