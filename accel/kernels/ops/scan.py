"""The scan op: Mamba-2's recurrence, and the gated delta rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.base import (
    DECODE_STEP,
    MIXED_STEP,
    PLAIN,
    SMALL_GROUPS,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
)
from accel.kernels.ops.states import StateSpan, first_state, save_state, state_inputs, state_spans
from accel.spi import L2_NORM_EPS, Batch, BoundOp, Device, ScanProblem

#: A kernel that works by chunks multiplies several matrices in a row, and may round the factors of
#: each product to the activations' dtype.
_CHUNKED_ROUNDINGS = 2


class ScanInputs(NamedTuple):
    """Some rows of the op's arguments."""

    query: Tensor
    key: Tensor
    value: Tensor
    step: Tensor
    beta: Tensor | None

    def rows(self, start: int, stop: int) -> ScanInputs:
        own = slice(start, stop)
        beta = None if self.beta is None else self.beta[own]
        return ScanInputs(self.query[own], self.key[own], self.value[own], self.step[own], beta)


class ScanTerms(NamedTuple):
    """Each is float32 `[tokens, heads, width]`, and a scalar's width is 1."""

    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    #: How strongly a token is written: `dt`, or `sigmoid(beta)`.
    strength: Tensor


class ReferenceScan:
    """Token by token."""

    def __init__(
        self,
        problem: ScanProblem,
        device: Device,
        log_rate: Tensor,
        step_bias: Tensor,
        skip: Tensor | None,
    ) -> None:
        self.problem = problem
        self._rate = log_rate.exp().to(device.torch_device)
        self._step_bias = step_bias.to(device.torch_device)
        self.skip = 0.0 if skip is None else skip.unsqueeze(1).to(device.torch_device)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        step: Tensor,
        beta: Tensor | None,
        state: Tensor,
        batch: Batch,
        out: Tensor,
    ) -> None:
        self.run_step(ScanInputs(query, key, value, step, beta), state, batch, out)

    def run_step(self, inputs: ScanInputs, state: Tensor, batch: Batch, out: Tensor) -> None:
        for span in state_spans(batch):
            self.run_sequence(span, inputs, state, batch, out)

    def run_sequence(
        self, span: StateSpan, inputs: ScanInputs, state: Tensor, batch: Batch, out: Tensor
    ) -> None:
        current = first_state(state, batch, span).unsqueeze(0)
        for token in range(span.start, span.stop):
            out[token : token + 1], current = self.advance(inputs.rows(token, token + 1), current)
            if token in span.may_save:
                save_state(state, batch, token, current)

    def advance(self, inputs: ScanInputs, current: Tensor) -> tuple[Tensor, Tensor]:
        """One token for each of some states. Returns the outputs and the new states."""
        query, key, value, log_decay, strength = self.terms(inputs)
        current = current * log_decay.exp().unsqueeze(-1)
        delta = value - _recall(key, current) if self.problem.delta_rule else value
        current = torch.addcmul(current, key.unsqueeze(-1), (strength * delta).unsqueeze(-2))
        return (_recall(query, current) + self.skip * value).flatten(1), current

    def terms(self, inputs: ScanInputs) -> ScanTerms:
        problem = self.problem

        def for_each_head(shared: Tensor) -> Tensor:
            heads = torch.unflatten(shared.float(), 1, (problem.key_heads, 1, problem.key_dim))
            if problem.delta_rule:
                heads = heads * torch.rsqrt(heads.square().sum(-1, keepdim=True) + L2_NORM_EPS)
            return heads.expand(-1, -1, problem.heads // problem.key_heads, -1).flatten(1, 2)

        dt = functional.softplus(inputs.step.float() + self._step_bias)
        return ScanTerms(
            for_each_head(inputs.query) * (problem.key_dim**-0.5 if problem.delta_rule else 1),
            for_each_head(inputs.key),
            inputs.value.float().unflatten(1, (problem.heads, problem.value_dim)),
            (-self._rate * dt).unsqueeze(-1),
            (dt if inputs.beta is None else inputs.beta.float().sigmoid()).unsqueeze(-1),
        )


def _recall(vectors: Tensor, current: Tensor) -> Tensor:
    return torch.matmul(vectors.unsqueeze(-2), current).squeeze(-2)


def bind_scan(
    problem: ScanProblem, device: Device, log_rate: Tensor, step_bias: Tensor, skip: Tensor | None
) -> BoundOp:
    return ReferenceScan(problem, device, log_rate, step_bias, skip)


class ScanDefinition(OpDefinition[ScanProblem]):
    model_steps = (DECODE_STEP, MIXED_STEP)

    def case(self, problem: ScanProblem, seeded: Seeded) -> Case:
        heads, width = problem.heads, problem.heads * problem.value_dim
        state, batch = state_inputs(problem.state_shape, seeded)
        # Off centre, as after SiLU. Keys are then alike, and the delta rule has much to correct.
        query, key = (seeded.activations(problem.key_heads * problem.key_dim) + 1 for _ in range(2))
        # From heads that remember a whole prompt to heads that forget at once.
        log_rate = torch.linspace(-4, 2, heads) + 0.1 * seeded.normal(heads)
        skip = None if problem.delta_rule else 4 + seeded.normal(heads)
        tolerance = seeded.tolerance * (1 if problem.dtype == "float32" else _CHUNKED_ROUNDINGS)
        return Case(
            (log_rate, seeded.normal(heads) - 1, skip),
            {
                "query": query,
                "key": key,
                "value": seeded.activations(width),
                "step": seeded.activations(heads),
                "beta": seeded.activations(heads) if problem.delta_rule else None,
                "state": state,
                "batch": batch,
                "out": seeded.blank(width),
            },
            {"state": tolerance, "out": tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        sizes = ((2, 1, 32, 32), (3, 3, 21, 35), (4, 2, 128, 64), (2, 1, 128, 128))
        plain = [
            ScanProblem(dtype=dtype, heads=heads, key_heads=shared, key_dim=rows, value_dim=columns)
            for heads, shared, rows, columns in sizes
        ]
        yield PLAIN, plain
        yield "delta-rule", changed(plain, delta_rule=True)

    def large(self, problem: ScanProblem) -> Iterator[Large]:
        yield Large("many heads", replace(problem, heads=128, key_heads=8), ((3, 1), None))

    def model_sized(self, dtype: str) -> Iterator[ScanProblem]:
        """Qwen3.5-4B's, and Nemotron 3 Nano's."""
        mamba = ScanProblem(dtype=dtype, heads=64, key_heads=8, key_dim=128, value_dim=64)
        yield replace(mamba, heads=32, key_heads=16, value_dim=128, delta_rule=True)
        yield mamba

    def smaller(self, problem: ScanProblem) -> ScanProblem:
        key_heads = min(problem.key_heads, 2)
        group = min(problem.heads // problem.key_heads, SMALL_GROUPS)
        return replace(problem, heads=key_heads * group, key_heads=key_heads)

    def make_extreme(self, problem: ScanProblem, arguments: Arguments) -> None:
        """A key of no length with a tiny step, and then a step whose exponential overflows."""
        arguments["key"][0] = 0
        arguments["step"][0], arguments["step"][1] = -30, 100
        if problem.delta_rule:
            arguments["beta"][0], arguments["beta"][1] = -100, 100


definition = ScanDefinition()
