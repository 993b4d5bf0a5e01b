"""Runs checks in child processes, so that a crash, a hang or a GPU fault costs only one check."""

from __future__ import annotations

import multiprocessing
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

from accel.spi import lazy
from accel.spi.text import exception_text


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    #: A speed, which neither passes nor fails.
    MEASURED = "measured"
    #: It does not apply to this device.
    SKIPPED = "skipped"
    NOT_RUN = "NOT RUN"


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str


@dataclass(frozen=True)
class Check:
    section: str
    name: str
    #: `"module:function"`, which returns an `Outcome`.
    target: str
    arguments: tuple[Any, ...] = ()


def supervise(
    checks: Sequence[Check], deadline: float, each_s: float, workers: int = 1
) -> Iterator[Outcome]:
    """Each check's outcome, in order, by a `deadline` on the monotonic clock."""
    idle: SimpleQueue[_Child] = SimpleQueue()
    children = [_Child() for _ in range(workers)]
    for child in children:
        idle.put(child)

    def run(check: Check) -> Outcome:
        left = deadline - time.monotonic()
        if left <= 0:
            return Outcome(Status.NOT_RUN, "out of time")
        child = idle.get()
        outcome = child.run(check, min(left, each_s))
        if outcome.status is Status.FAILED:
            # After a fault, a GPU refuses all further work from the same process.
            child.stop()
        idle.put(child)
        return outcome

    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(run, checks)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for child in children:
            child.stop()


class _Child:
    """A process that starts when it is first needed, and again after it has been stopped."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, check: Check, limit_s: float) -> Outcome:
        process, pipe = self._running = self._running or _start()
        try:
            pipe.send(check)
            if not pipe.poll(limit_s):
                return Outcome(Status.FAILED, f"no result after {limit_s:.0f} s")
            outcome: Outcome = pipe.recv()
            return outcome
        except (EOFError, ConnectionError):
            process.join()
            return Outcome(Status.FAILED, f"the process ended with status {process.exitcode}")

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(far_end,))
    process.start()
    far_end.close()
    return process, pipe


def _serve(pipe: Connection) -> None:
    while True:
        check = pipe.recv()
        try:
            outcome = lazy(check.target)(*check.arguments)
        except Exception as error:
            traceback.print_exc()
            outcome = Outcome(Status.FAILED, exception_text(error))
        pipe.send(outcome)
