"""Runs probes on this machine: each once, when its fact is first read or ahead in a thread."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from accel.spi import Checks, lazy
from accel.spi.text import exception_text
from accel.spi.validation import Probe, ProbeFailed
from accel.validation.facts import MachineFacts
from accel.validation.isolation import run_isolated
from accel.validation.launch import Launch


class LiveFacts(MachineFacts):
    """This machine's facts.

    `thorough` also runs the probes that are for `accel doctor` only. With `environ`, every probe
    runs in a child that has that environment. `timeout_s` replaces each probe's own limit.
    """

    def __init__(
        self,
        checks: Iterable[Checks],
        launch: Launch | None = None,
        *,
        thorough: bool = False,
        environ: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> None:
        self._environ = dict(os.environ if environ is None else environ)
        super().__init__(checks, self._environ, launch or Launch())
        self._thorough = thorough
        self._isolate_all = self._environ != os.environ
        self._timeout_s = timeout_s
        self._locks = {name: threading.Lock() for name in self.probes}
        self._started: set[str] = set()
        #: Each probe that has run: what it returned, or its ProbeFailed.
        self.outcomes: dict[str, Any] = {}

    def start(self, backend: str) -> None:
        """Begin the backend's probes side by side. Reading a fact waits for its probe."""
        probes = (p for entry in self.checks if entry.backend == backend for p in entry.probes)
        for probe in probes:
            if probe.name not in self._started:
                self._started.add(probe.name)
                threading.Thread(target=self.gather, args=(probe.name,), daemon=True).start()

    def gather(self, name: str) -> None:
        """Run a probe if it has a bearing. A failure is left for whoever reads the fact."""
        with contextlib.suppress(Exception):
            self[name]

    def _probe_result(self, probe: Probe) -> Any:
        if probe.doctor_only and not self._thorough:
            return None
        arguments = [{name: self[name] for name in probe.needs}] if probe.needs else []
        with self._locks[probe.name]:
            if probe.name not in self.outcomes:
                self.outcomes[probe.name] = self._run(probe, arguments)
        outcome = self.outcomes[probe.name]
        if isinstance(outcome, ProbeFailed):
            raise outcome
        return outcome

    def _run(self, probe: Probe, arguments: list[Any]) -> Any:
        try:
            if probe.isolated or self._isolate_all:
                timeout_s = self._timeout_s or probe.timeout_s
                return run_isolated(probe, arguments, self._environ, timeout_s)
            return lazy(probe.target)(*arguments)
        except ProbeFailed as failure:
            return failure
        except Exception as error:
            return ProbeFailed(probe.name, f"it raised {exception_text(error)}", probe.advice)
