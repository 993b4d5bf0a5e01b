"""Lets the faster kernel win in each class of shapes, while the weights stay in one layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from accel.spi import (
    Batch,
    BoundOp,
    Call,
    Device,
    Format,
    Kernel,
    Problem,
    Replay,
    prepare_calls,
    run_calls,
)
from accel.spi.text import exception_text

if TYPE_CHECKING:
    from accel.kernels.timing import KernelTimer

#: Joins the names of kernels that share an op.
JOIN = "+"
#: A kernel has to beat one of higher priority by this factor, or noise would decide between them.
_MARGIN = 1.05


@dataclass(frozen=True, kw_only=True)
class ShapeClass:
    """Steps that one kernel serves."""

    name: str
    #: Whether a call with these arguments is of this class, if it is of no earlier one.
    holds: Callable[..., bool]
    #: The query lengths of the step that is timed, and the tokens before each.
    timed: tuple[int, ...]
    past_len: int = 0
    #: Those of the smallest such step, on which the winner is held to the reference.
    checked: tuple[int, ...]
    #: Decode steps fall in it, and are recorded where the backend can do that.
    decodes: bool = True


def _tokens_from(least: int, most: int) -> ShapeClass:
    return ShapeClass(
        name="1 token" if most == 1 else f"up to {most} tokens",
        holds=lambda x, out: len(x) <= most,
        timed=(most,),
        checked=(least,),
    )


#: By op. The last class of each holds whatever is left.
SHAPE_CLASSES: Mapping[str, Sequence[ShapeClass]] = {
    "linear": (
        _tokens_from(1, 1),
        _tokens_from(2, 16),
        _tokens_from(17, 32),
        _tokens_from(33, 64),
        _tokens_from(65, 256),
        ShapeClass(
            name="more tokens",
            holds=lambda x, out: True,
            timed=(1024,),
            checked=(257,),
            decodes=False,
        ),
    ),
    "attention": (
        ShapeClass(
            name="decode",
            holds=lambda query, keys, values, batch, out: len(query) == len(batch.context_lens),
            timed=(1,) * 8,
            past_len=512,
            checked=(1, 1),
        ),
        ShapeClass(
            name="one prompt",
            holds=lambda query, keys, values, batch, out: len(batch.context_lens) == 1,
            timed=(1024,),
            checked=(70,),
            decodes=False,
        ),
        ShapeClass(
            name="mixed",
            holds=lambda *arguments: True,
            timed=(1,) * 8 + (128,) * 4,
            past_len=128,
            checked=(1, 19, 2),
            decodes=False,
        ),
    ),
}


@dataclass
class Autotuner:
    """Times one problem's `kernels`, which have passed their self-tests and are by priority."""

    problem: Problem
    device: Device
    formats: Mapping[str, Format]
    replay: Replay | None
    kernels: Sequence[Kernel]
    #: By shape class and kernel.
    seconds: dict[str, dict[str, float]] = field(default_factory=dict, init=False)
    #: What each kernel that dropped out got wrong.
    faults: dict[str, str] = field(default_factory=dict, init=False)
    #: Kernels that run, and that this device failed to record.
    _unrecorded: set[str] = field(default_factory=set, init=False)

    def run(self) -> Kernel | None:
        """A kernel that hands each step to its class's winner, or None if all dropped out."""
        self._time()
        while assignment := self._best_assignment():
            if all(self._passes(kernel, shapes) for shapes, kernel in assignment):
                return _combined(assignment)
        return None

    def _running(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.name not in self.faults]

    def _candidates(self, shapes: ShapeClass) -> list[Kernel]:
        running = self._running()
        # One kernel that a graph cannot hold would cost every decode step its graph.
        capturable = [k for k in running if k.capturable and k.name not in self._unrecorded]
        return capturable if capturable and self.replay and shapes.decodes else running

    def _time(self) -> None:
        from accel.kernels.timing import KernelTimer

        timer = KernelTimer(self.problem, self.device, self.formats, self.kernels[0].cache)
        for shapes in SHAPE_CLASSES[self.problem.op]:
            arguments = timer.arguments(shapes.timed, shapes.past_len)
            replay = self.replay if shapes.decodes else None
            seconds = self.seconds[shapes.name] = {}
            for kernel in self._running():
                try:
                    seconds[kernel.name] = self._seconds(timer, kernel, arguments, replay)
                except Exception as error:
                    self._drop(kernel, shapes, error)

    def _seconds(
        self, timer: KernelTimer, kernel: Kernel, arguments: tuple[Any, ...], replay: Replay | None
    ) -> float:
        """A failed recording may be the driver's fault. The loader reports it when it tries one."""
        if replay and kernel.name not in self._unrecorded:
            try:
                return timer.seconds(kernel, arguments, replay)
            except Exception:
                self._unrecorded.add(kernel.name)
        return timer.seconds(kernel, arguments, None)

    def _best_assignment(self) -> list[tuple[ShapeClass, Kernel]]:
        """Each class's winner within the layout that is fastest over all, by geometric mean."""
        classes = SHAPE_CLASSES[self.problem.op]

        def cost(shapes: ShapeClass, kernel: Kernel) -> float:
            if kernel not in self._candidates(shapes):
                return math.inf
            handicap = _MARGIN ** self.kernels.index(kernel)
            return self.seconds[shapes.name][kernel.name] * handicap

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
        self.faults[kernel.name] = f"{shapes.name}: {exception_text(error)}"


class _ByShape:
    """A bound op that hands each call to the kernel of its shape class."""

    def __init__(self, routes: Sequence[tuple[Callable[..., bool], BoundOp]]) -> None:
        self._routes = routes

    def __call__(self, *arguments: Any) -> None:
        next(op for holds, op in self._routes if holds(*arguments))(*arguments)

    def prepare(self, batch: Batch) -> None:
        run_calls(prepare_calls(Call(op, (batch,)) for _, op in self._routes))


def _combined(assignment: Sequence[tuple[ShapeClass, Kernel]]) -> Kernel:
    members = {kernel.name: kernel for _, kernel in assignment}
    first = assignment[0][1]
    if len(members) == 1:
        return first

    def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
        ops = {name: kernel.bind(problem, device, *constants) for name, kernel in members.items()}
        return _ByShape([(shapes.holds, ops[kernel.name]) for shapes, kernel in assignment])

    # Graphs hold decode steps alone, so the other classes' kernels do not matter to them.
    capturable = all(kernel.capturable for shapes, kernel in assignment if shapes.decodes)
    return replace(first, name=JOIN.join(members), bind=bind, capturable=capturable)
