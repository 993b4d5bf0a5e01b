"""Picks a kernel for each problem, and keeps the reasons why the others were passed over."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from accel.kernels.reference import NAME as REFERENCE
from accel.kernels.reference import reference_kernel
from accel.registry.autotuning import JOIN, Autotuner
from accel.registry.faults import raise_if_fatal
from accel.registry.plugins import Registry
from accel.registry.shape_classes import SHAPE_CLASSES
from accel.registry.timings import Seconds, TimingCache
from accel.spi import (
    AttentionProblem,
    BoundOp,
    CacheLayout,
    Device,
    Finding,
    InputError,
    Kernel,
    LaunchError,
    LinearProblem,
    PagedProblem,
    Problem,
    Reason,
)
from accel.spi.findings import unique
from accel.spi.text import choices_text, exception_text

_SELF_TEST_FAILED = "kernel-self-test-failed"
#: The calls of a usual layer.
_LAYER_CALLS = 12


@dataclass(frozen=True)
class KernelChoice:
    """The kernel for one problem."""

    problem: Problem
    kernel: Kernel
    #: Every reason against each kernel that would have been preferred.
    refused: Mapping[str, tuple[Reason, ...]]
    #: Where kernels were autotuned: the time of a call, by shape class and kernel.
    seconds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    #: Beyond this many tokens, a step with a prompt goes to a kernel that no graph can hold.
    recordable_tokens: float = math.inf


@dataclass
class KernelPicker:
    """Chooses kernels for one device. Use it inside the backend's context."""

    registry: Registry
    device: Device
    #: Falling back to a reference op is an error.
    strict: bool = False
    #: Run each kernel against the reference first, and autotune those that name a layout. Off,
    #: nothing touches the device or torch.
    self_test: bool = True
    #: The only kernel to consider for an op, by the op's name.
    forced: Mapping[str, str] = field(default_factory=dict)
    #: Steps will not be recorded, so autotuning records nothing and counts each launch's cost.
    eager: bool = False
    #: The problem of each call in a step, from which autotuning knows what a graph is worth.
    step: Sequence[Problem] = ()
    choices: dict[Problem, KernelChoice] = field(default_factory=dict, init=False)
    #: Where `choose_all` has taken a group of kernels with a cache of their own.
    cache_layout: CacheLayout | None = field(default=None, init=False)
    timings: TimingCache = field(default_factory=TimingCache, init=False)
    #: By op and name: why a kernel was dropped with its group, or on a problem's richer form.
    _refused_earlier: dict[str, dict[str, tuple[Reason, ...]]] = field(
        default_factory=dict, init=False
    )

    def choose_all(
        self, problems: Sequence[Problem], richer: Mapping[Problem, Problem] | None = None
    ) -> None:
        """For a whole model, whose rotary and attention kernels have to agree on the cache.

        `richer` maps some problems to forms with more features. Such a form is chosen instead,
        but only if the kernel that would have had the plain one can run it in a graph.
        """
        offers = {plain: self._offer_for(plain, rich) for plain, rich in (richer or {}).items()}
        taken = {plain: offer for plain, offer in offers.items() if offer}
        if self.self_test:
            self._compile_ahead([taken[p].problem if p in taken else p for p in problems])
        self.cache_layout = self.choose_cache_layout(problems, resize=False)
        for problem in problems:
            offer = taken.get(problem)
            reasons = self._reasons_against(offer.kernel, offer.problem) if offer else ()
            if offer and not reasons:
                self.choices[offer.problem] = offer
                continue
            if offer:
                self._refused_earlier[problem.op] = {offer.kernel.name: reasons}
            self.choose(problem)

    def adopt_timings(self, others: Sequence[Mapping[str, Seconds]]) -> None:
        """Choose by the first of these ranks' timings, so that equal ops round alike on all."""
        first = {key: seconds for each in reversed(others) for key, seconds in each.items()}
        for key, own in list(self.timings.used.items()):
            if first.get(key, own) != own:
                self.timings.replace(key, first[key])
                for problem in [p for p, choice in self.choices.items() if choice.seconds is own]:
                    self.choices[problem] = self._choose(problem)

    def choose_cache_layout(
        self, problems: Sequence[Problem], resize: bool = True
    ) -> CacheLayout | None:
        """That of the best group of kernels that can run all of the paged problems, if the usual
        kernels are no better. With `resize`, the problems' block size may still change."""
        paged = [problem for problem in problems if isinstance(problem, PagedProblem)]
        ranked = [
            kernel.cache
            for problem in paged
            if isinstance(problem, AttentionProblem)
            for kernel in self._offered(problem)
            if kernel.cache or not kernel.refusals(problem, self.device)
        ]
        for layout in itertools.takewhile(bool, dict.fromkeys(ranked)):
            assert layout is not None
            sized = [replace(p, block_size=layout.block_size) for p in paged] if resize else paged
            if all(self._group_runs(layout, problem) for problem in sized):
                return layout
        return None

    def choose(self, problem: Problem) -> KernelChoice:
        if problem not in self.choices:
            self.choices[problem] = self._choose(problem)
        return self.choices[problem]

    def bind(self, problem: Problem, *constants: Any) -> BoundOp:
        return self.choose(problem).kernel.bind(problem, self.device, *constants)

    def names(self) -> dict[str, str]:
        """The chosen kernel of each op; where an op has several, their names joined by `+`."""
        return names_by_op((p.op, choice.kernel.name) for p, choice in self.choices.items())

    def findings(self) -> list[Finding]:
        """What the user should know about the choices so far."""
        choices = list(self.choices.values())
        findings = [finding for choice in choices for finding in _findings_among(choice.refused)]
        fallbacks = [
            choice
            for choice in choices
            if choice.kernel.name == REFERENCE and choice.problem.op not in self.forced
        ]
        if fallbacks:
            reasons = {choice.problem.op: _explain(choice.refused) for choice in fallbacks}
            findings.append(
                Finding.warning(
                    "reference-fallback",
                    f"These ops run on the slow reference kernels: {', '.join(reasons)}.",
                    "Pass --strict to make this an error.",
                    **reasons,
                )
            )
        return unique([*findings, *self.timings.findings])

    def _offer_for(self, plain: Problem, rich: Problem) -> KernelChoice | None:
        able = (k for k in self._offered(plain) if not self._refuses(k, plain))
        best = next(able, None)
        if best and best.capturable and not self._refuses(best, rich):
            return KernelChoice(rich, best, {})
        return None

    def _refuses(self, kernel: Kernel, problem: Problem) -> bool:
        """An objection that raises is reported when the kernel's turn comes."""
        with contextlib.suppress(Exception):
            return bool(kernel.refusals(problem, self.device))
        return True

    def _compile_ahead(self, problems: Sequence[Problem]) -> None:
        """Lets the kernels that compile do so side by side, for the calls of their self-tests."""
        from accel.kernels.check import call_case, self_test_cases

        def call(pairs: Sequence[tuple[Kernel, Problem]]) -> None:
            for kernel, problem in pairs:
                # The self-test meets the same error, and reports it.
                with contextlib.suppress(Exception):
                    cases = self_test_cases(kernel, problem, self.device, self.registry.formats)
                    for posed, case in cases:
                        call_case(kernel, posed, self.device, case)

        pairs = [(kernel, problem) for problem in problems for kernel in self._offered(problem)]
        able = [(k, p) for k, p in pairs if k.compile_ahead and not self._refuses(k, p)]
        for compile_ahead in filter(None, {kernel.compile_ahead for kernel, _ in able}):
            compile_ahead(partial(call, [e for e in able if e[0].compile_ahead == compile_ahead]))

    def _choose(self, problem: Problem) -> KernelChoice:
        refused = dict(self._refused_earlier.get(problem.op, {}))
        layout = self.cache_layout if isinstance(problem, PagedProblem) else None
        candidates = [kernel for kernel in self._offered(problem) if kernel.cache == layout]
        while candidates:
            kernel = candidates.pop(0)
            if reasons := self._reasons_against(kernel, problem):
                refused[kernel.name] = reasons
            elif not (self.self_test and kernel.layout and problem.op in SHAPE_CLASSES):
                return KernelChoice(problem, kernel, refused)
            elif choice := self._autotune(problem, kernel, candidates, refused):
                return choice
            else:
                candidates = [other for other in candidates if not other.layout]

        forced = self.forced.get(problem.op)
        if layout is None and (forced == REFERENCE or not (forced or self.strict)):
            return KernelChoice(problem, reference_kernel(problem, self.device.backend), refused)
        refusal = Finding.error(
            "kernel-unavailable",
            f"No kernel can run {problem.op} on {self.device.label}: {_explain(refused)}",
            "Drop --kernel to let Accel choose."
            if forced
            else "Drop --strict to run it on the slow reference kernel.",
            problem=repr(problem),
        )
        raise LaunchError(refusal, *unique(_findings_among(refused)))

    def _autotune(
        self,
        problem: Problem,
        favourite: Kernel,
        others: list[Kernel],
        refused: dict[str, tuple[Reason, ...]],
    ) -> KernelChoice | None:
        """The fastest kernels, or None if all fail. Those that fail are added to `refused`."""
        kernels = [favourite]
        for kernel in (other for other in others if other.layout):
            reasons = self._reasons_against(kernel, problem)
            if not reasons:
                kernels.append(kernel)
            elif any(isinstance(r, Finding) and r.code == _SELF_TEST_FAILED for r in reasons):
                refused[kernel.name] = reasons
        if len(kernels) == 1:
            return KernelChoice(problem, favourite, refused)

        backend = self.registry.backends.get(self.device.backend)
        replay = backend.replay if backend and not self.eager else None
        if replay and replay.objection(self.device):
            replay = None
        formats, own = self.registry.formats, self.step.count(problem)
        calls = len(self.step) / own if own else _LAYER_CALLS
        autotuner = Autotuner(problem, self.device, formats, replay, kernels, self.timings, calls)
        winner = autotuner.run()
        for name, faults in autotuner.faults.items():
            refused[name] = (self._dropped(name, problem, faults),)
        found = autotuner.seconds, autotuner.recordable_tokens
        return KernelChoice(problem, winner, refused, *found) if winner else None

    def _group_runs(self, layout: CacheLayout, problem: Problem) -> bool:
        refused = {}
        for kernel in self._offered(problem):
            if kernel.cache == layout:
                refused[kernel.name] = self._reasons_against(kernel, problem)
                if not refused[kernel.name]:
                    return True
        missing = f"has no {problem.op} kernel that may be used"
        self._refused_earlier.setdefault(problem.op, {}).update(
            refused or {layout.name: (missing,)}
        )
        return False

    def _offered(self, problem: Problem) -> list[Kernel]:
        kernels = self.registry.ranked_kernels(self.device.backend, problem.op)
        forced = self.forced.get(problem.op)
        if forced is None:
            return kernels
        known = [*(kernel.name for kernel in kernels), REFERENCE]
        if forced not in known:
            message = f"{self.device.backend} has no {problem.op} kernel named {forced!r}."
            raise InputError(Finding.error("kernel-unknown", message, choices_text(forced, known)))
        return [kernel for kernel in kernels if kernel.name == forced]

    def _reasons_against(self, kernel: Kernel, problem: Problem) -> tuple[Reason, ...]:
        try:
            if refusals := kernel.refusals(problem, self.device):
                return tuple(refusals)
            if not self.self_test:
                return ()
            from accel.kernels.check import self_test

            faults = self_test(kernel, problem, self.device, self.registry.formats)
            if kernel.checked_at_size and not faults:
                faults = self._faults_at_size(kernel, problem)
        except Exception as error:
            if self.self_test:
                raise_if_fatal(error, self.device, kernel)
            faults = [exception_text(error)]
        return (self._dropped(kernel.name, problem, "; ".join(faults)),) if faults else ()

    def _faults_at_size(self, kernel: Kernel, problem: Problem) -> list[str]:
        """At both ends of each shape class."""
        from accel.kernels.full_size import check_full_size

        assert isinstance(problem, LinearProblem)
        ends = [
            tokens for shapes in SHAPE_CLASSES["linear"] for tokens in shapes.checked + shapes.timed
        ]
        return check_full_size(kernel, problem, self.device, self.registry.formats, ends)

    def _dropped(self, name: str, problem: Problem, faults: str) -> Finding:
        return Finding.warning(
            _SELF_TEST_FAILED,
            f"The {problem.op} kernel {name} failed its self-test on "
            f"{self.device.label}, and is not used.",
            "Report this to the kernel's authors, with the output of `accel devices`.",
            faults=faults,
            problem=repr(problem),
        )


def names_by_op(kernels: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Joins the names of each op's kernels. The reference comes first, so a fallback shows."""
    by_op: dict[str, set[str]] = {}
    for op, name in kernels:
        by_op.setdefault(op, set()).update(name.split(JOIN))
    return {
        op: JOIN.join(sorted(names, key=lambda name: (name != REFERENCE, name)))
        for op, names in by_op.items()
    }


def reason_text(reason: Reason) -> str:
    if isinstance(reason, str):
        return reason
    faults = reason.evidence.get("faults")
    return f"failed its self-test ({faults})" if faults else reason.message.rstrip(".")


def _explain(refused: Mapping[str, tuple[Reason, ...]]) -> str:
    if not refused:
        return "no plugin offers one."
    return " ".join(
        f"{name}: {'; '.join(map(reason_text, reasons))}." for name, reasons in refused.items()
    )


def _findings_among(refused: Mapping[str, tuple[Reason, ...]]) -> list[Finding]:
    return [r for reasons in refused.values() for r in reasons if isinstance(r, Finding)]
