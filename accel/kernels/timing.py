"""Times kernels on a device, on work as large as a model's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from accel.kernels.caches import in_layout
from accel.kernels.ops import make_case
from accel.lowbit.convert import quantize
from accel.spi import (
    Batch,
    CacheLayout,
    Call,
    Device,
    ExpertsProblem,
    Format,
    Kernel,
    LinearProblem,
    Problem,
    Replay,
    run_calls,
)
from accel.spi.steps import prepare_calls

#: Weights that one timing goes through: more than a GPU's cache holds, as in a model.
_WEIGHT_BYTES = 2**27
_MOST_COPIES = 16
#: More rows than this fill any GPU, and so would only make the output larger.
_MOST_ROWS = 2**15
#: Rows that are quantized. The rest repeat them, which is much quicker.
_DISTINCT_ROWS = 128
#: A run this long is timed once: it dwarfs the noise, and more would hold up the load.
_LONG_S = 0.005
_ROUNDS = 3
_RUNS_A_ROUND = 4


class KernelTimer:
    """One problem's constants, on which kernels are timed. Kernels of one layout share them."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        formats: Mapping[str, Format],
        cache: CacheLayout | None = None,
    ) -> None:
        self._device, self._formats, self._cache = device, formats, cache
        self._problem: Problem
        if isinstance(problem, LinearProblem):
            self._problem, self._copies = _weight_copies(problem, formats)
        elif isinstance(problem, ExpertsProblem):
            self._problem, constants = _fewer_experts(problem, formats)
            self._copies, self._token_share = [constants], self._problem.experts / problem.experts
        else:
            self._problem = problem
            self._copies = [make_case(problem, (1,), formats=formats).constants]

    def arguments(self, query_lens: Sequence[int], past_len: int = 0) -> tuple[Any, ...]:
        """A step's arguments, on the device."""
        problem, where = self._problem, self._device.torch_device
        if isinstance(problem, LinearProblem):
            dtype, tokens = getattr(torch, problem.dtype), sum(query_lens)
            row = torch.linspace(-1, 1, problem.groups * problem.in_features).to(dtype).to(where)
            return row.repeat(tokens, 1), row.new_empty(
                tokens, problem.groups * problem.out_features
            )
        if isinstance(problem, ExpertsProblem):
            # Each expert gets as many tokens as it would among all of them.
            tokens = math.ceil(sum(query_lens) * self._token_share)
            seeded = torch.Generator().manual_seed(0)
            merits = torch.rand(tokens, problem.experts, generator=seeded).topk(problem.top_k)
            x = torch.randn(tokens, problem.width, generator=seeded).to(
                getattr(torch, problem.dtype)
            )
            given = x, merits.indices.int(), merits.values, torch.empty_like(x)
            return tuple(each.to(where) for each in given)
        past_lens = [past_len] * len(query_lens)
        case = make_case(problem, query_lens, formats=self._formats, past_lens=past_lens)
        arguments = in_layout(case.arguments, self._cache)
        return tuple(_moved(value, where) for value in arguments.values())

    def seconds(self, kernel: Kernel, arguments: tuple[Any, ...], replay: Replay | None) -> float:
        """The time of one call: in a recorded step with `replay`, or else with its launch."""
        bound = (kernel.bind(self._problem, self._device, *constants) for constants in self._copies)
        calls = [Call(op, arguments) for op in bound]
        out = arguments[-1]
        run_calls(prepare_calls(calls))
        # The first call compiles.
        run_calls(calls[:1])
        once = elapsed(partial(run_calls, calls[:1]), out)
        if once > _LONG_S:
            return once
        recorded = replay.record(calls, self._device) if replay and kernel.capturable else None
        return best_seconds(recorded or partial(run_calls, calls), out) / len(calls)


def best_seconds(run: Callable[[], object], out: Tensor) -> float:
    """The time of `run`, which writes `out`, in the best of a few rounds."""
    return min(elapsed(run, out, _RUNS_A_ROUND) for _ in range(_ROUNDS))


def elapsed(run: Callable[[], object], out: Tensor, runs: int = 1) -> float:
    # Reading a value back waits for the device on any backend.
    cell = out.view(-1)[:1]
    cell.cpu()
    start = perf_counter()
    for _ in range(runs):
        run()
    cell.cpu()
    return (perf_counter() - start) / runs


def _weight_copies(
    problem: LinearProblem, formats: Mapping[str, Format]
) -> tuple[LinearProblem, list[tuple[Any, ...]]]:
    format = formats[problem.format]
    row_bytes = format.bytes_for(1, problem.in_features)
    most_rows = max(1, min(_WEIGHT_BYTES // row_bytes, _MOST_ROWS) // _DISTINCT_ROWS)
    rows = min(problem.out_features, most_rows * _DISTINCT_ROWS)
    few = dataclasses.replace(problem, out_features=min(rows, _DISTINCT_ROWS), groups=1)
    sample, _ = make_case(few, (1,), formats=formats).constants
    whole = sample.take_rows(torch.arange(problem.groups * rows) % sample.rows)
    bias = torch.zeros(rows) if problem.bias else None
    copies = min(-(-_WEIGHT_BYTES // (whole.rows * row_bytes)), _MOST_COPIES)
    # Each new `Weight` gets device memory of its own.
    constants = [(whole.take_rows(slice(None)), bias) for _ in range(copies)]
    return dataclasses.replace(problem, out_features=rows), list(constants)


def _fewer_experts(
    problem: ExpertsProblem, formats: Mapping[str, Format]
) -> tuple[ExpertsProblem, tuple[Any, ...]]:
    """As many copies of one expert as a GPU's cache cannot hold, and as a token can choose."""
    weights, size = [], 0
    for name, (rows, columns) in zip(problem.formats, problem.shapes, strict=True):
        sample = quantize(torch.linspace(-0.1, 0.1, columns).unsqueeze(0), formats[name])
        weights.append(sample.take_rows(torch.zeros(rows, dtype=torch.int64)))
        size += formats[name].bytes_for(rows, columns)
    count = min(problem.experts, max(2 * problem.top_k, _WEIGHT_BYTES // size))
    biases = [torch.zeros(count * rows) for rows, _ in problem.shapes if problem.bias]
    constants = (*([weight] * count for weight in weights), *biases)
    return dataclasses.replace(problem, experts=count), constants


def _moved(value: Any, torch_device: str) -> Any:
    if isinstance(value, Tensor):
        return value.to(torch_device)
    if isinstance(value, Batch):
        return Batch(**{name: _moved(held, torch_device) for name, held in vars(value).items()})
    return value
