"""The bound native ops that keep a state for each sequence."""

from __future__ import annotations

from torch import Tensor, float32, int32

from accel.spi import L2_NORM_EPS, Batch, ConvolutionProblem, Device, ScanProblem
from accel_cpu import library
from accel_cpu.ops.base import NO_ROWS, NativeOp, call_layout
from accel_cpu.tensors import address, rows, sequences, unfit


def _states(state: Tensor, shape: tuple[int, ...], batch: Batch, tokens: int) -> tuple[int, ...]:
    """The `accel_states`."""
    return (
        address("state", state, float32, state.size(0), *shape),
        state.size(0),
        tokens,
        *sequences(batch),
        address("slots", batch.slots, int32, tokens),
    )


class Convolution(NativeOp):
    _LAYOUT = call_layout("18q")

    def __init__(
        self, problem: ConvolutionProblem, device: Device, weight: Tensor, bias: Tensor | None
    ) -> None:
        super().__init__(problem, device)
        self._problem, width, taps = problem, problem.width, problem.taps
        if taps not in library.TAPS or weight.shape != (width * taps,):
            raise unfit("weight", f"is {list(weight.shape)}, for {width} channels of {taps} taps")
        self._constants = (
            self._keep("weight", weight.view(width, taps).T, float32, taps, width),
            self._keep("bias", bias, float32, width),
            width,
            taps,
            problem.gated,
        )

    def _fields(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> tuple[float, ...]:
        problem, tokens = self._problem, x.size(0)
        return (
            *self._constants,
            *_states(state, problem.state_shape, batch, tokens),
            *rows("x", x, tokens, problem.in_width),
            *rows("out", out, tokens, problem.width),
        )


class Scan(NativeOp):
    _LAYOUT = call_layout("d28q")

    def __init__(
        self,
        problem: ScanProblem,
        device: Device,
        log_rate: Tensor,
        step_bias: Tensor,
        skip: Tensor | None,
    ) -> None:
        super().__init__(problem, device)
        if problem.delta_rule != (skip is None):
            raise unfit("skip", "is None for the delta rule, and only there")
        self._problem = problem
        self._constants = (
            L2_NORM_EPS,
            self._keep("log_rate", log_rate.exp(), float32, problem.heads),
            self._keep("step_bias", step_bias, float32, problem.heads),
            self._keep("skip", skip, float32, problem.heads),
            problem.heads,
            problem.key_heads,
            problem.key_dim,
            problem.value_dim,
        )

    def _fields(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        step: Tensor,
        beta: Tensor | None,
        state: Tensor,
        batch: Batch,
        out: Tensor,
    ) -> tuple[float, ...]:
        problem, tokens = self._problem, out.size(0)
        if problem.delta_rule == (beta is None):
            raise unfit("beta", "belongs to the delta rule, and to no other")
        key_width = problem.key_heads * problem.key_dim
        value_width = problem.heads * problem.value_dim
        return (
            *self._constants,
            *_states(state, problem.state_shape, batch, tokens),
            *rows("query", query, tokens, key_width),
            *rows("key", key, tokens, key_width),
            *rows("value", value, tokens, value_width),
            *rows("step", step, tokens, problem.heads),
            *(NO_ROWS if beta is None else rows("beta", beta, tokens, problem.heads)),
            *rows("out", out, tokens, value_width),
        )
