"""Lets the faster kernel win in each class of shapes, while the weights stay in one layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from accel.registry.faults import raise_if_fatal
from accel.registry.shape_classes import SHAPE_CLASSES, ShapeClass
from accel.registry.timings import Seconds, TimingCache, timing_key
from accel.spi import (
    Batch,
    BoundOp,
    Call,
    Device,
    Format,
    Kernel,
    PagedProblem,
    Problem,
    Replay,
    run_calls,
)
from accel.spi.steps import prepare_calls
from accel.spi.text import exception_text

#: Joins the names of kernels that share an op.
JOIN = "+"
#: A kernel has to beat one of higher priority by this factor, or noise would decide between them.
_MARGIN = 1.05
#: The host's time for one call of a step that no graph holds.
_CALL_SECONDS = 2.5e-5

_Assignment = list[tuple[ShapeClass, Kernel]]


@dataclass
class Autotuner:
    """Times one problem's `kernels`, which have passed their self-tests and are by priority."""

    problem: Problem
    device: Device
    formats: Mapping[str, Format]
    replay: Replay | None
    kernels: Sequence[Kernel]
    cache: TimingCache
    #: The calls of a step, of all ops, for each call of this problem.
    step_calls: float
    seconds: Seconds = field(default_factory=dict, init=False)
    #: What each kernel that dropped out got wrong.
    faults: dict[str, str] = field(default_factory=dict, init=False)
    #: Beyond this many tokens, a step with a prompt goes to a kernel that no graph can hold.
    recordable_tokens: float = field(default=math.inf, init=False)
    #: Kernels that run, and that this device failed to record.
    _unrecorded: set[str] = field(default_factory=set, init=False)

    def run(self) -> Kernel | None:
        """A kernel that hands each step to its class's winner, or None if all dropped out."""
        self._find_seconds()
        while assignment := self._best_assignment():
            if all(self._passes(kernel, shapes) for shapes, kernel in assignment):
                eager = [s.beyond for s, kernel in assignment if not self._holds_prompts(s, kernel)]
                self.recordable_tokens = min(eager, default=math.inf)
                return _combined(assignment)
        return None

    def _running(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.name not in self.faults]

    def _loses_graph(self, shapes: ShapeClass, kernel: Kernel) -> bool:
        """Whether decode steps, with all their other calls, would then run eagerly."""
        recorded = kernel.capturable and kernel.name not in self._unrecorded
        return bool(self.replay) and shapes.decodes and not recorded

    def _holds_prompts(self, shapes: ShapeClass, kernel: Kernel) -> bool:
        if isinstance(self.problem, PagedProblem):
            return shapes.decodes or (kernel.capturable and kernel.pads_prompts)
        return kernel.capturable

    def _find_seconds(self) -> None:
        entries = {
            repr((shapes.name, shapes.timed, bool(self.replay))): [k.name for k in self.kernels]
            for shapes in SHAPE_CLASSES[self.problem.op]
        }
        key = timing_key(self.device, self.problem, entries)
        if kept := self.cache.get(key):
            self.seconds = kept
            return
        self._time()
        if not (self.faults or self._unrecorded):  # a failure may not last
            self.seconds = self.cache.add(key, self.seconds)

    def _time(self) -> None:
        from accel.kernels.timing import KernelTimer

        timer = KernelTimer(self.problem, self.device, self.formats, self.kernels[0].cache)

        def time(kernel: Kernel, arguments: tuple[Any, ...], replay: Replay | None) -> float:
            """A failed recording may be the driver's fault. The loader reports that."""
            if replay and kernel.name not in self._unrecorded:
                try:
                    return timer.seconds(kernel, arguments, replay)
                except Exception as error:
                    raise_if_fatal(error, self.device, kernel)
                    self._unrecorded.add(kernel.name)
            return timer.seconds(kernel, arguments, None)

        for shapes in SHAPE_CLASSES[self.problem.op]:
            arguments = timer.arguments(shapes.timed, shapes.past_len)
            seconds = self.seconds[shapes.name] = {}
            for kernel in self._running():
                replay = self.replay if shapes.decodes else None
                try:
                    seconds[kernel.name] = time(kernel, arguments, replay)
                except Exception as error:
                    self._drop(kernel, shapes, error)

    def _best_assignment(self) -> _Assignment:
        """Each class's winner within the layout that is fastest over all, by geometric mean."""
        classes = SHAPE_CLASSES[self.problem.op]

        def cost(shapes: ShapeClass, kernel: Kernel) -> float:
            seconds = self.seconds[shapes.name][kernel.name] * _MARGIN ** self.kernels.index(kernel)
            records = self.replay and self.replay.prompt_tokens(self.device) > shapes.beyond
            if self._loses_graph(shapes, kernel):
                seconds += self.step_calls * _CALL_SECONDS
            elif records and not self._holds_prompts(shapes, kernel):
                seconds += shapes.eager_seconds
            return seconds

        by_layout: dict[str | None, list[Kernel]] = {}
        for kernel in self._running():
            by_layout.setdefault(kernel.layout, []).append(kernel)
        assignments = [
            [(shapes, min(members, key=lambda kernel: cost(shapes, kernel))) for shapes in classes]
            for members in by_layout.values()
        ]
        return min(
            assignments,
            key=lambda assignment: math.prod(cost(*entry) for entry in assignment),
            default=[],
        )

    def _passes(self, kernel: Kernel, shapes: ShapeClass) -> bool:
        """The self-test's steps are small, and a kernel may take another path for each class."""
        from accel.kernels.check import check_case
        from accel.kernels.ops import make_case, smaller

        if kernel.self_tests:  # those have taken every path
            return True
        small = smaller(self.problem)
        problem = self.problem if kernel.refusals(small, self.device) else small
        case = make_case(problem, shapes.checked, formats=self.formats)
        try:
            if faults := check_case(kernel, problem, self.device, case):
                self.faults[kernel.name] = f"{shapes.name}: {'; '.join(faults)}"
        except Exception as error:
            self._drop(kernel, shapes, error)
        return kernel.name not in self.faults

    def _drop(self, kernel: Kernel, shapes: ShapeClass, error: Exception) -> None:
        raise_if_fatal(error, self.device, kernel)
        self.faults[kernel.name] = f"{shapes.name}: {exception_text(error)}"


class ByShape:
    """A bound op that hands each call to the kernel of its shape class."""

    def __init__(self, routes: Sequence[tuple[Callable[..., bool], BoundOp]]) -> None:
        self._routes = routes

    def __call__(self, *arguments: Any) -> None:
        self.op_for(*arguments)(*arguments)

    def op_for(self, *arguments: Any) -> BoundOp:
        return next(op for holds, op in self._routes if holds(*arguments))

    def prepare(self, batch: Batch) -> None:
        run_calls(prepare_calls(Call(op, (batch,)) for _, op in self._routes))


def _combined(assignment: _Assignment) -> Kernel:
    members = {kernel.name: kernel for _, kernel in assignment}
    first = assignment[0][1]
    if len(members) == 1:
        return first

    def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
        ops = {name: kernel.bind(problem, device, *constants) for name, kernel in members.items()}
        return ByShape([(shapes.holds, ops[kernel.name]) for shapes, kernel in assignment])

    # Of steps with prompts, `recordable_tokens` says which ones a graph can hold.
    capturable = all(kernel.capturable for shapes, kernel in assignment if shapes.decodes)
    name = JOIN.join(members)
    return replace(first, name=name, bind=bind, capturable=capturable, pads_prompts=True)
