"""Every kernel that a backend offers, against the reference, at the sizes of a real model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from accel.kernels.check import check_case
from accel.kernels.ops import OPS, definition_of, make_case, smaller
from accel.kernels.ops.base import DECODE_STEP, MIXED_STEP, Case, StepShape
from accel.kernels.ops.paged import llama_heads
from accel.lowbit.formats import FORMATS
from accel.spi import (
    DTYPE_BYTES,
    AttentionProblem,
    Finding,
    Kernel,
    Problem,
    RotaryProblem,
)
from accel.spi.findings import unique
from accel.testing.conformance.far_cache import FAR_VALUES, with_far_cache
from accel.testing.conformance.kernels import run_trials
from accel.testing.conformance.subject import Subject
from accel.testing.conformance.suite import in_its_blocks
from accel.testing.conformance.trials import Trial, Trials
from accel.testing.supervisor import Outcome, Status, verdict

_ALL = slice(None)


def able_kernels(problem: Problem, subject: Subject) -> list[tuple[Kernel, Problem]]:
    """Each kernel that can run the problem, and the problem with that kernel's block size."""
    posed = [(kernel, in_its_blocks(problem, kernel)) for kernel in subject.kernels(problem.op)]
    return [(kernel, own) for kernel, own in posed if not kernel.refusals(own, subject.device)]


def check_unblocked(subject: Subject, dtype: str) -> Outcome:
    """The other checks skip a kernel that refuses. If the machine is why, they prove too little."""
    reasons = (
        reason
        for op in OPS
        for problem in definition_of(op).model_sized(dtype)
        for kernel in subject.kernels(op)
        for reason in kernel.refusals(problem, subject.device)
    )
    blockers = unique(reason for reason in reasons if isinstance(reason, Finding))
    return verdict([str(each) for each in blockers], "this machine can run every kind of kernel")


def check_op(subject: Subject, op: str, dtype: str, part: slice = _ALL) -> Outcome:
    """At full size, and then the conformance kit's hostile steps on a like, smaller problem."""
    trials: list[tuple[str, Trial]] = []
    names: set[str] = set()
    definition = definition_of(op)
    for problem in list(definition.model_sized(dtype))[part]:
        able = able_kernels(problem, subject)
        names.update(kernel.name for kernel, _ in able)
        for step in definition.model_steps:
            trials += [_trial(subject, kernel, posed, step) for kernel, posed in able]
        for kernel, small in able_kernels(smaller(problem), subject):
            hostile = Trials(kernel, small, subject.device, FORMATS).hostile(subject.replay)
            trials += [(f"in {kernel.name} {where}", trial) for where, trial in hostile]
    return _run(subject, ", ".join(sorted(names)), trials)


def check_far_cache(subject: Subject, dtype: str) -> Outcome:
    """A large card's cache has more values than a 32-bit offset can reach."""
    device = subject.device
    cache_bytes = FAR_VALUES * DTYPE_BYTES[dtype]
    if device.free_memory < 3 * cache_bytes or (device.max_allocation or 2**63) <= cache_bytes:
        return Outcome(Status.SKIPPED, "this device cannot hold such a cache")
    heads, trials = llama_heads(dtype), []
    for problem in (RotaryProblem(**heads), AttentionProblem(**heads, scale=0.1)):
        able = able_kernels(problem, subject)
        for step in (DECODE_STEP, MIXED_STEP):
            trials += [_trial(subject, with_far_cache(each), posed, step) for each, posed in able]
    return _run(subject, "rotary and attention", trials)


@lru_cache(maxsize=1)
def _case(problem: Problem, step: StepShape) -> Case:
    """The kernels of an op share a case, since quantizing its weights takes longer than they do."""
    return make_case(problem, step[0], past_lens=step[1])


def _trial(
    subject: Subject, kernel: Kernel, problem: Problem, step: StepShape
) -> tuple[str, Trial]:
    def trial() -> list[str]:
        return check_case(kernel, problem, subject.device, _case(problem, step))

    return f"in {kernel.name} on {sum(step[0])} tokens of {problem}", trial


def _run(subject: Subject, scope: str, trials: Sequence[tuple[str, Trial]]) -> Outcome:
    if not trials:
        return Outcome(Status.SKIPPED, "no kernel can run it")
    return run_trials(subject, trials, scope)
