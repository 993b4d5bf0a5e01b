"""Runs checks in a child process, so that a crash, a hang or a GPU fault costs only one of them."""

from __future__ import annotations

import multiprocessing
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from multiprocessing.connection import Connection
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


def supervise(checks: Sequence[Check], total_s: float, each_s: float) -> Iterator[Outcome]:
    """An outcome for each check, within `total_s` in all."""
    deadline = time.monotonic() + total_s
    child: _Child | None = None
    try:
        for check in checks:
            left = deadline - time.monotonic()
            if left <= 0:
                yield Outcome(Status.NOT_RUN, "out of time")
                continue
            child = child or _Child()
            outcome = child.run(check, min(left, each_s))
            if outcome.status is Status.FAILED:
                # After a fault, a GPU refuses all further work from the same process.
                child.stop()
                child = None
            yield outcome
    finally:
        if child:
            child.stop()


class _Child:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,))
        self._process.start()
        far_end.close()

    def run(self, check: Check, limit_s: float) -> Outcome:
        try:
            self._pipe.send(check)
            if not self._pipe.poll(limit_s):
                return Outcome(Status.FAILED, f"no result after {limit_s:.0f} s")
            outcome: Outcome = self._pipe.recv()
            return outcome
        except (EOFError, ConnectionError):
            self._process.join()
            return Outcome(Status.FAILED, f"the process ended with status {self._process.exitcode}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    while True:
        check = pipe.recv()
        try:
            outcome = lazy(check.target)(*check.arguments)
        except Exception as error:
            traceback.print_exc()
            outcome = Outcome(Status.FAILED, exception_text(error))
        pipe.send(outcome)
