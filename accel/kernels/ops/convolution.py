"""The convolution op: a short causal convolution of each channel, with its last inputs as state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
    DECODE_STEP,
    MIXED_STEP,
    PLAIN,
    WIDE,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
    shortened,
    wide_rows,
)
from accel.kernels.ops.states import StateSpan, first_state, save_state, state_inputs, state_spans
from accel.spi import Batch, BoundOp, ConvolutionProblem, Device

_SMALL_WIDTH = 512


class ReferenceConvolution:
    def __init__(
        self, problem: ConvolutionProblem, device: Device, weight: Tensor, bias: Tensor | None
    ) -> None:
        self.problem = problem
        self._taps = weight.view(problem.width, problem.taps).T.contiguous().to(device.torch_device)
        self._bias = 0.0 if bias is None else bias.to(device.torch_device)

    def __call__(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        for span in state_spans(batch):
            self.run_sequence(span, x, state, batch, out)

    def run_sequence(
        self, span: StateSpan, x: Tensor, state: Tensor, batch: Batch, out: Tensor
    ) -> None:
        own = slice(span.start, span.stop)
        out[own], inputs = self.convolve(x[own], first_state(state, batch, span))
        for token in span.may_save:
            oldest = token - span.start + 1
            save_state(state, batch, token, inputs[oldest : oldest + self.problem.taps - 1])

    def convolve(self, x: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """The result for `[..., tokens, in_width]`, and the history with the new inputs added."""
        values, after = x.float(), None
        if self.problem.gated:
            before, after, values = values.chunk(3, dim=-1)
            values = before * values
        inputs, tokens = torch.cat((history, values), dim=-2), x.shape[-2]
        total = torch.zeros_like(values) + self._bias
        for tap, weight in enumerate(self._taps):
            total = total + weight * inputs[..., tap : tap + tokens, :]
        return functional.silu(total) if after is None else after * total, inputs


def bind_convolution(
    problem: ConvolutionProblem, device: Device, weight: Tensor, bias: Tensor | None
) -> BoundOp:
    return ReferenceConvolution(problem, device, weight, bias)


class ConvolutionDefinition(OpDefinition[ConvolutionProblem]):
    large_input = 8
    model_steps = (DECODE_STEP, MIXED_STEP)

    def case(self, problem: ConvolutionProblem, seeded: Seeded) -> Case:
        state, batch = state_inputs(problem.state_shape, seeded)
        # Models have it both ways; the number of tokens picks one.
        bias = seeded.normal(problem.width) if seeded.tokens != 1 else None
        return Case(
            (seeded.normal(problem.width * problem.taps), bias),
            {
                "x": seeded.activations(problem.in_width),
                "state": state,
                "batch": batch,
                "out": seeded.blank(problem.width),
            },
            {"state": seeded.tolerance, "out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        sizes = ((67, 4), (256, 3), (530, 2), (48, 7))
        plain = [ConvolutionProblem(dtype=dtype, width=width, taps=taps) for width, taps in sizes]
        yield PLAIN, plain
        yield "gated", changed(plain[:3], gated=True)

    def large(self, problem: ConvolutionProblem) -> Iterator[Large]:
        return wide_rows(replace(problem, width=WIDE))

    def model_sized(self, dtype: str) -> Iterator[ConvolutionProblem]:
        yield ConvolutionProblem(dtype=dtype, width=8192, taps=4)
        yield ConvolutionProblem(dtype=dtype, width=2048, taps=3, gated=True)

    def smaller(self, problem: ConvolutionProblem) -> ConvolutionProblem:
        return replace(problem, width=shortened(problem.width, _SMALL_WIDTH))


definition = ConvolutionDefinition()
