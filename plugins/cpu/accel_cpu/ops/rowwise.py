"""The bound native ops that treat each token by itself."""

from __future__ import annotations

from torch import Tensor, float32, int32

from accel.spi import (
    ActivationProblem,
    Device,
    GateProblem,
    GatherProblem,
    NormProblem,
    RouteProblem,
    SampleProblem,
    Sampling,
)
from accel_cpu import library
from accel_cpu.ops.base import NO_ROWS, NativeOp, call_layout
from accel_cpu.tensors import address, require_indices, rows, unfit


class Gather(NativeOp):
    _LAYOUT = call_layout("7q")

    def __init__(self, problem: GatherProblem, device: Device, columns: Tensor) -> None:
        super().__init__(problem, device)
        self._inputs, self._outputs = problem.in_features, problem.out_features
        require_indices("columns", columns, -1, self._inputs)
        self._columns = self._keep("columns", columns.clone(), int32, self._outputs)

    def _fields(self, x: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = x.size(0)
        return (
            self._columns,
            self._outputs,
            tokens,
            *rows("x", x, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Norm(NativeOp):
    _LAYOUT = call_layout("d11q")

    def __init__(
        self, problem: NormProblem, device: Device, scale: Tensor, shift: Tensor | None = None
    ) -> None:
        super().__init__(problem, device)
        if problem.centered != (shift is not None):
            raise unfit("shift", "belongs to a layer norm, and to no other")
        self._width = problem.groups * problem.width
        self._constants = (
            problem.eps,
            self._keep("scale", scale, float32, self._width),
            self._keep("shift", shift, float32, self._width),
            problem.groups,
            problem.width,
        )

    def _fields(self, x: Tensor, addend: Tensor | None, out: Tensor) -> tuple[float, ...]:
        tokens, width = x.size(0), self._width
        return (
            *self._constants,
            tokens,
            *rows("x", x, tokens, width),
            *(NO_ROWS if addend is None else rows("addend", addend, tokens, width)),
            *rows("out", out, tokens, width),
        )


def activation_fields(problem: ActivationProblem) -> tuple[float, ...]:
    return problem.cap, problem.slope, library.FUNCTIONS.index(problem.function), problem.gated


class Activation(NativeOp):
    _LAYOUT = call_layout("2d8q")

    def __init__(self, problem: ActivationProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._inputs, self._outputs = problem.width * (2 if problem.gated else 1), problem.width
        self._constants = (*activation_fields(problem), problem.width)

    def _fields(self, gate_up: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = out.size(0)
        return (
            *self._constants,
            tokens,
            *rows("gate_up", gate_up, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Gate(NativeOp):
    _LAYOUT = call_layout("d12q")

    def __init__(self, problem: GateProblem, device: Device, scale: Tensor | None) -> None:
        super().__init__(problem, device)
        self._gates, self._width = problem.gates, problem.width
        factor = 1.0 if scale is None else float(scale)
        self._constants = (factor, library.FUNCTIONS.index(problem.function))

    def _fields(
        self, x: Tensor, gate: Tensor | None, addend: Tensor | None, out: Tensor
    ) -> tuple[float, ...]:
        tokens, width = x.size(0), self._width
        return (
            *self._constants,
            0 if gate is None else self._gates,
            width,
            tokens,
            *rows("x", x, tokens, width),
            *(NO_ROWS if gate is None else rows("gate", gate, tokens, self._gates)),
            *(NO_ROWS if addend is None else rows("addend", addend, tokens, width)),
            *rows("out", out, tokens, width),
        )


class Route(NativeOp):
    _LAYOUT = call_layout("d15q")

    def __init__(
        self,
        problem: RouteProblem,
        device: Device,
        bias: Tensor | None,
        scales: Tensor | None = None,
    ) -> None:
        super().__init__(problem, device)
        self._experts, self._top_k = problem.experts, problem.top_k
        self._constants = (
            problem.scale,
            self._keep("bias", bias, float32, problem.experts),
            self._keep("scales", scales, float32, problem.experts),
            problem.experts,
            problem.top_k,
            problem.normalize,
            problem.sigmoid,
            problem.groups,
            problem.top_groups,
        )

    def _fields(self, logits: Tensor, expert_ids: Tensor, weights: Tensor) -> tuple[float, ...]:
        tokens = logits.size(0)
        return (
            *self._constants,
            tokens,
            *rows("logits", logits, tokens, self._experts),
            *rows("expert_ids", expert_ids, tokens, self._top_k, dtype=int32),
            *rows("weights", weights, tokens, self._top_k),
        )


class Sample(NativeOp):
    _LAYOUT = call_layout("9q")

    def __init__(self, problem: SampleProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._vocab_size = problem.vocab_size

    def _fields(self, logits: Tensor, sampling: Sampling, out: Tensor) -> tuple[float, ...]:
        count = logits.size(0)
        return (
            self._vocab_size,
            count,
            *rows("logits", logits, count, self._vocab_size),
            address("temperature", sampling.temperature, float32, count),
            address("top_p", sampling.top_p, float32, count),
            address("top_k", sampling.top_k, int32, count),
            address("uniform", sampling.uniform, float32, count),
            address("out", out, int32, count),
        )
