"""Holds each kernel to the reference on all that it accepts, and to its word on the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from accel.kernels.ops import variants
from accel.kernels.reference import NAME as REFERENCE
from accel.kernels.reference import reference_kernel
from accel.registry.kernels import reason_text
from accel.spi import Format, Kernel, PagedProblem, Problem
from accel.testing.conformance.subject import Subject
from accel.testing.conformance.trials import Trial, Trials
from accel.testing.supervisor import Outcome, Status, verdict

#: Trials that are reported. A wrong kernel mostly fails them all, for one reason.
_MOST_FAULTS = 3


def _split_signs(rows: Tensor) -> dict[str, Tensor]:
    return {"values": rows.abs().half(), "codes": rows.sign().to(torch.int8)}


#: A format from the future. Its parts have familiar names, and another meaning.
_UNKNOWN_FORMAT = Format(
    name="unknown-format",
    block_size=1,
    block_bytes=3,
    quantize=_split_signs,
    dequantize=lambda parts: parts["values"].float() * parts["codes"],
)


def check_variant(subject: Subject, op: str, name: str, dtype: str, variant: str) -> Outcome:
    """One kernel on one format or feature."""
    if name == REFERENCE and subject.device.torch_device == "cpu":
        return Outcome(Status.SKIPPED, "on the host there is nothing to compare the reference with")
    formats = subject.registry.formats
    return _check(subject, name, variants(op, dtype, formats)[variant], formats)


def check_unknown_format(subject: Subject, op: str, name: str) -> Outcome:
    """Any plugin can add a format, so a kernel has to refuse those that it cannot read."""
    formats = {_UNKNOWN_FORMAT.name: _UNKNOWN_FORMAT}
    problems = [
        problem
        for dtype in subject.device.dtypes
        for problem in variants(op, dtype, formats)[_UNKNOWN_FORMAT.name][:2]
    ]
    outcome = _check(subject, name, problems, formats, hostile=False)
    if outcome.status is Status.SKIPPED:
        return Outcome(Status.PASSED, outcome.detail)
    return outcome


def _in_its_blocks(problem: Problem, kernel: Kernel) -> Problem:
    if kernel.cache and isinstance(problem, PagedProblem):
        return replace(problem, block_size=kernel.cache.block_size)
    return problem


def _check(
    subject: Subject,
    name: str,
    problems: Sequence[Problem],
    formats: Mapping[str, Format],
    hostile: bool = True,
) -> Outcome:
    device = subject.device
    kernels = [_kernel(subject, name, each) for each in problems]
    offers = [
        Trials(kernel, _in_its_blocks(each, kernel), device, formats)
        for kernel, each in zip(kernels, problems, strict=True)
    ]
    accepted = [each for each in offers if not each.kernel.refusals(each.problem, device)]
    if not accepted:
        reasons = offers[0].kernel.refusals(problems[0], device)
        return Outcome(Status.SKIPPED, f"refused: {'; '.join(map(reason_text, reasons))}")

    trials = [trial for each in accepted for trial in each.usual()]
    if hostile:
        trials += accepted[0].hostile(subject.replay)
    return run_trials(subject, trials, f"{len(accepted)} of {len(problems)} problems")


def run_trials(subject: Subject, trials: Sequence[tuple[str, Trial]], scope: str) -> Outcome:
    """Each trial comes with the words that say what it is."""
    failures = []
    with subject.context():
        for where, trial in trials:
            try:
                faults = trial()
            except Exception as error:
                error.add_note(where)
                raise
            if faults:
                failures.append(f"{'; '.join(faults)}, {where}")
            if len(failures) == _MOST_FAULTS:
                break
    return verdict(failures, f"{len(trials)} cases on {scope}")


def _kernel(subject: Subject, name: str, problem: Problem) -> Kernel:
    if name == REFERENCE:
        return reference_kernel(problem, subject.device.backend)
    return next(kernel for kernel in subject.kernels(problem.op) if kernel.name == name)
