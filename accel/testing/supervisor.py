"""Runs checks in child processes, so that a crash, a hang or a GPU fault costs only one check."""

from __future__ import annotations

import math
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

from accel.spi import lazy
from accel.spi.text import exception_text

_STDOUT, _STDERR = 1, 2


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
    #: Where the check raised. Its process is not used again: after a fault, a GPU refuses all work.
    traceback: str = ""


@dataclass(frozen=True)
class Check:
    section: str
    name: str
    #: `"module:function"`, which returns an `Outcome`.
    target: str
    arguments: tuple[Any, ...] = ()

    def run(self) -> Outcome:
        """In this process. It lets exceptions through."""
        outcome: Outcome = lazy(self.target)(*self.arguments)
        return outcome


def outcome_of(check: Check) -> Outcome:
    """Run a check in this process. An exception is a failure."""
    try:
        return check.run()
    except Exception as error:
        detail = ", ".join([exception_text(error), *getattr(error, "__notes__", ())])
        return Outcome(Status.FAILED, detail, traceback.format_exc())


def verdict(faults: Sequence[str], otherwise: str) -> Outcome:
    """A failure that lists the faults, or with none a pass."""
    if faults:
        return Outcome(Status.FAILED, "\n".join(faults))
    return Outcome(Status.PASSED, otherwise)


def supervise(
    checks: Sequence[Check], each_s: float, deadline: float = math.inf, workers: int = 1
) -> Generator[Outcome, None, None]:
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
            if pipe.poll(limit_s):
                outcome: Outcome = pipe.recv()
                if not outcome.traceback:
                    return outcome
            else:
                outcome = Outcome(Status.FAILED, f"no result after {limit_s:.0f} s")
        except (EOFError, ConnectionError):
            process.join()
            outcome = Outcome(Status.FAILED, f"the process ended with {_ending(process.exitcode)}")
        self.stop()
        return outcome

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()


def _ending(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"status {exit_code}"


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(far_end,))
    process.start()
    far_end.close()
    return process, pipe


def _serve(pipe: Connection) -> None:
    # Ctrl-C and stdout are the parent's: a kernel that prints must not spoil its report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(_STDERR, _STDOUT)
    while True:
        try:
            check = pipe.recv()
        except EOFError:
            return
        pipe.send(outcome_of(check))
