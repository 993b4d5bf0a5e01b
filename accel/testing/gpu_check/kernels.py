"""Every kernel that a backend offers, against the reference, at the sizes of a real model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from accel.kernels.cases import Case, make_case, smaller
from accel.kernels.check import check_case
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS, FORMATS
from accel.models.layout import KV_BLOCK_SIZE
from accel.spi import (
    DTYPE_BYTES,
    FP8_CACHE,
    NO_SLOT,
    ActivationProblem,
    AttentionProblem,
    Batch,
    BoundOp,
    Device,
    EmbeddingProblem,
    ExpertsProblem,
    GatherProblem,
    Kernel,
    LinearProblem,
    NormProblem,
    Problem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
)
from accel.testing.conformance.kernels import run_trials
from accel.testing.conformance.subject import Subject
from accel.testing.conformance.trials import Trial, Trials
from accel.testing.supervisor import Outcome, Status

#: Query lengths, and the tokens before each.
CheckedStep = tuple[Sequence[int], Sequence[int] | None]

_WIDTH = 4096
#: Ends in part of a tile, yet keeps rows aligned as a model's are.
_ROWS = 1040
_FAR_VALUES = 2**31
_DECODE: CheckedStep = ((1, 1, 0, 1), (3000, 0, 0, 333))
_MIXED: CheckedStep = ((1, 300, 2, 45), (1500, 0, 31, 200))
_STEPS: dict[str, Sequence[CheckedStep]] = {
    "linear": [((tokens,), None) for tokens in (1, 5, 32, 50, 300)],
    "attention": [((1,), (5000,)), _DECODE, ((1,) * 40, None), _MIXED],
    "experts": [((tokens,), None) for tokens in (1, 20, 400)],
    # A draw close to the edge between two tokens may fall either way, so the rows are few.
    "sample": [((1,), None), ((7,), None)],
}
_USUAL_STEPS: Sequence[CheckedStep] = [((1,), None), _MIXED]


def llama_heads(dtype: str) -> dict[str, Any]:
    """The fields of a paged problem for Llama-3.1-8B."""
    shape = {"heads": 32, "kv_heads": 8, "head_dim": 128, "block_size": KV_BLOCK_SIZE}
    return {"dtype": dtype, "cache_dtype": dtype, **shape}


def _problems(dtype: str) -> Iterator[Problem]:
    dense = DENSE_FORMATS[dtype].name
    linear = partial(LinearProblem, dtype=dtype, in_features=_WIDTH, out_features=_ROWS)
    for format in (dense, *(name for name in FORMATS if name not in DENSE_DTYPES)):
        yield EmbeddingProblem(dtype=dtype, format=format, vocab_size=_ROWS, width=_WIDTH)
        yield linear(format=format)
    yield linear(format="sym_int4", in_features=1184, out_features=72, bias=True)
    yield linear(format=dense, in_features=128, out_features=512, groups=16)
    for format in (dense, "sym_int4"):
        yield ExpertsProblem(dtype=dtype, format=format, experts=8, top_k=2, width=512, inner=512)
    yield RouteProblem(dtype=dtype, experts=128, top_k=8, normalize=True)
    yield GatherProblem(dtype=dtype, in_features=_WIDTH, out_features=_WIDTH)
    yield NormProblem(dtype=dtype, width=_WIDTH, eps=1e-5)
    yield NormProblem(dtype=dtype, width=128, eps=1e-5, groups=32, centered=True)
    for function in ("silu", "gelu", "gelu-tanh"):
        yield ActivationProblem(dtype=dtype, width=14336, function=function)
    yield SampleProblem(dtype=dtype, vocab_size=128256)

    llama = llama_heads(dtype)
    odd: dict[str, Any] = llama | {
        "heads": 9,
        "kv_heads": 3,
        "head_dim": 80,
        "cache_dtype": FP8_CACHE,
    }
    latent: dict[str, Any] = llama | {"kv_heads": 1, "head_dim": 576, "latent_dim": 512}
    for heads in (llama, odd, latent):
        yield RotaryProblem(**heads, unrotated=heads.get("latent_dim", 0))
        yield AttentionProblem(**heads, scale=heads["head_dim"] ** -0.5)
    gemma: dict[str, Any] = llama | {"head_dim": 256}
    yield AttentionProblem(**gemma, scale=1 / 16, window=200, soft_cap=2.0)


def able_kernels(problem: Problem, subject: Subject) -> list[Kernel]:
    return [k for k in subject.kernels(problem.op) if not k.refusals(problem, subject.device)]


def check_op(subject: Subject, op: str, dtype: str) -> Outcome:
    """At full size, and then the conformance kit's hostile steps on a like, smaller problem."""
    trials: list[tuple[str, Trial]] = []
    names: set[str] = set()
    for problem in (problem for problem in _problems(dtype) if problem.op == op):
        kernels = able_kernels(problem, subject)
        names.update(kernel.name for kernel in kernels)
        for step in _STEPS.get(op, _USUAL_STEPS):
            trials += _trials(subject, problem, step, kernels)
        small = smaller(problem)
        for kernel in able_kernels(small, subject):
            hostile = Trials(kernel, small, subject.device, FORMATS).hostile(subject.replay)
            trials += [(f"in {kernel.name} {where}", trial) for where, trial in hostile]
    return _run(subject, ", ".join(sorted(names)), trials)


def check_far_cache(subject: Subject, dtype: str) -> Outcome:
    """A large card's cache has more values than a 32-bit offset can reach."""
    device = subject.device
    cache_bytes = _FAR_VALUES * DTYPE_BYTES[dtype]
    if device.free_memory < 3 * cache_bytes or (device.max_allocation or 2**63) <= cache_bytes:
        return Outcome(Status.SKIPPED, "this device cannot hold such a cache")
    heads, trials = llama_heads(dtype), []
    for problem in (RotaryProblem(**heads), AttentionProblem(**heads, scale=0.1)):
        kernels = [with_far_cache(kernel) for kernel in able_kernels(problem, subject)]
        for step in (_DECODE, _MIXED):
            trials += _trials(subject, problem, step, kernels)
    return _run(subject, "rotary and attention", trials)


def with_far_cache(kernel: Kernel) -> Kernel:
    """A paged kernel that works on a copy of the caches, which it puts past 2**31 other values."""

    def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
        op = kernel.bind(problem, device, *constants)

        def far(*arguments: Any) -> None:
            at = next(index for index, value in enumerate(arguments) if isinstance(value, Batch))
            near: Sequence[Tensor] = arguments[at - 2 : at]
            batch, skipped = arguments[at], _FAR_VALUES // near[0][0].numel() + 1
            caches = [cache.new_empty(skipped + len(cache), *cache.shape[1:]) for cache in near]
            for cache, source in zip(caches, near, strict=True):
                cache[skipped:] = source
            slots = batch.slots + skipped * near[0].shape[2]
            moved = replace(
                batch,
                slots=torch.where(batch.slots == NO_SLOT, batch.slots, slots),
                block_tables=batch.block_tables + skipped,
            )
            op(*arguments[: at - 2], *caches, moved, *arguments[at + 1 :])
            for cache, source in zip(caches, near, strict=True):
                source.copy_(cache[skipped:])

        return far

    return replace(kernel, bind=bind)


@lru_cache(maxsize=1)
def _case(problem: Problem, step: CheckedStep) -> Case:
    """The kernels of an op share a case, since quantizing its weights takes longer than they do."""
    return make_case(problem, step[0], past_lens=step[1])


def _trials(
    subject: Subject, problem: Problem, step: CheckedStep, kernels: Sequence[Kernel]
) -> list[tuple[str, Trial]]:
    def trial(kernel: Kernel) -> list[str]:
        return check_case(kernel, problem, subject.device, _case(problem, step))

    where = f"on {sum(step[0])} tokens of {problem}"
    return [(f"in {kernel.name} {where}", partial(trial, kernel)) for kernel in kernels]


def _run(subject: Subject, scope: str, trials: Sequence[tuple[str, Trial]]) -> Outcome:
    if not trials:
        return Outcome(Status.SKIPPED, "no kernel can run it")
    return run_trials(subject, trials, scope)
