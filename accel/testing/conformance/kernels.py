"""Holds each kernel to the reference on all that it accepts, and to its word on the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from accel.kernels.ops import variants
from accel.kernels.reference import NAME as REFERENCE
from accel.kernels.reference import reference_kernel
from accel.registry.kernels import reason_text
from accel.spi import Format, Kernel, Problem
from accel.testing.conformance.subject import Subject
from accel.testing.conformance.suite import in_its_blocks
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


def check_variant(
    subject: Subject, op: str, name: str, dtype: str, variant: str, save_to: Path | None = None
) -> Outcome:
    """One kernel on one format or feature."""

    def trials_of(accepted: Sequence[Trials]) -> list[tuple[str, Trial]]:
        usual = [trial for each in accepted for trial in each.usual()]
        return usual + accepted[0].hostile(subject.replay)

    formats = subject.registry.formats
    return _check(subject, name, variants(op, dtype, formats)[variant], formats, trials_of, save_to)


def check_sizes(
    subject: Subject, op: str, name: str, dtype: str, variant: str, save_to: Path | None = None
) -> Outcome:
    """The same at large sizes, each on the first problem that the kernel accepts at that size."""

    def trials_of(accepted: Sequence[Trials]) -> list[tuple[str, Trial]]:
        first: dict[str, tuple[str, Trial]] = {}
        for each in accepted:
            for size, where, trial in each.large(subject.replay):
                first.setdefault(size, (where, trial))
        return list(first.values())

    formats = subject.registry.formats
    return _check(subject, name, variants(op, dtype, formats)[variant], formats, trials_of, save_to)


def check_unknown_format(subject: Subject, op: str, name: str) -> Outcome:
    """Any plugin can add a format, so a kernel has to refuse those that it cannot read."""

    def trials_of(accepted: Sequence[Trials]) -> list[tuple[str, Trial]]:
        return [trial for each in accepted for trial in each.usual()]

    formats = {_UNKNOWN_FORMAT.name: _UNKNOWN_FORMAT}
    problems = [
        problem
        for dtype in subject.device.dtypes
        for problem in variants(op, dtype, formats)[_UNKNOWN_FORMAT.name][:2]
    ]
    outcome = _check(subject, name, problems, formats, trials_of)
    if outcome.status is Status.SKIPPED:
        return Outcome(Status.PASSED, outcome.detail)
    return outcome


def _check(
    subject: Subject,
    name: str,
    problems: Sequence[Problem],
    formats: Mapping[str, Format],
    trials_of: Callable[[Sequence[Trials]], list[tuple[str, Trial]]],
    save_to: Path | None = None,
) -> Outcome:
    device = subject.device
    if name == REFERENCE and device.torch_device == "cpu":
        return Outcome(Status.SKIPPED, "on the host there is nothing to compare the reference with")
    kernels = [_kernel(subject, name, each) for each in problems]
    offers = [
        Trials(kernel, in_its_blocks(each, kernel), device, formats, save_to)
        for kernel, each in zip(kernels, problems, strict=True)
    ]
    accepted = [each for each in offers if not each.kernel.refusals(each.problem, device)]
    if not accepted:
        reasons = offers[0].kernel.refusals(offers[0].problem, device)
        return Outcome(Status.SKIPPED, f"refused: {'; '.join(map(reason_text, reasons))}")

    scope = f"{len(accepted)} of {len(problems)} problems"
    # The file holds the last trial that ran.
    outcome = run_trials(subject, trials_of(accepted), scope, 1 if save_to else _MOST_FAULTS)
    if save_to and outcome.status is Status.PASSED:
        save_to.unlink(missing_ok=True)
    return outcome


def run_trials(
    subject: Subject,
    trials: Sequence[tuple[str, Trial]],
    scope: str,
    most_faults: int = _MOST_FAULTS,
) -> Outcome:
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
            if len(failures) == most_faults:
                break
    return verdict(failures, f"{len(trials)} cases on {scope}")


def _kernel(subject: Subject, name: str, problem: Problem) -> Kernel:
    if name == REFERENCE:
        return reference_kernel(problem, subject.device.backend)
    return next(kernel for kernel in subject.kernels(problem.op) if kernel.name == name)
