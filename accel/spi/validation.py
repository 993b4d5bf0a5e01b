"""Environment validation: probes gather facts as plain data, and rules are evaluated over them.

docs/rules.md describes the core's facts and the YAML in `Checks.rule_files`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from accel.spi.collectives import Rank
from accel.spi.findings import Finding, Severity

#: Each probe's result under the probe's name. Reading one that failed raises `ProbeFailed`.
Facts = Mapping[str, Any]

#: The `backend` of checks that apply whichever backend is chosen.
EVERY_BACKEND = "*"


class Stage(StrEnum):
    """The link of a launch that a rule is about. Earlier links are reported first."""

    HARDWARE = "hardware"
    DRIVER = "driver"
    RUNTIME = "runtime"
    SETTINGS = "settings"
    COLLECTIVE = "collective"
    TOOLCHAIN = "toolchain"


#: An error at one of these stages means that the backend has no usable device.
DEVICE_STAGES = (Stage.HARDWARE, Stage.DRIVER, Stage.RUNTIME)


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A function that looks at the machine and returns JSON values. It changes nothing."""

    name: str
    #: `"module:function"`. With `needs` it takes a mapping of those facts, otherwise nothing.
    target: str
    needs: tuple[str, ...] = ()
    #: Where this is false the probe has no bearing: it is not run, and its fact is None.
    when: Callable[[Facts], bool] = lambda facts: True
    #: Run it in a child process, because it loads a driver that may crash or hang.
    isolated: bool = True
    #: Its module imports nothing of Accel's or of its own package. The child then loads that one
    #: file, and starts in half the time.
    standalone: bool = False
    timeout_s: float = 10.0
    #: It is slow or imports torch, so it runs for `accel doctor` only. In a launch it is None.
    doctor_only: bool = False
    #: The next thing to try when it fails.
    advice: str = ""


@dataclass(frozen=True)
class Derived:
    """A fact worked out from other facts alone. A snapshot does not store it."""

    name: str
    compute: Callable[[Facts], Any]


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Probes, YAML rules and YAML log signatures for one backend, which may be another plugin's."""

    backend: str
    probes: tuple[Probe, ...] = ()
    derived: tuple[Derived, ...] = ()
    #: Shell patterns of the variables to add to the `env` fact. They end up in posted snapshots.
    #: A stranger's script may set them for the probes, unless name or value suggests a file.
    variables: tuple[str, ...] = ()
    #: Shell patterns of the distributions (`lower-case-names`) to add to the `packages` fact.
    packages: tuple[str, ...] = ()
    rule_files: tuple[Path, ...] = ()
    signature_files: tuple[Path, ...] = ()
    #: Whether a script's launch is meant for this backend. It reads only `launch`, and in `env`
    #: the variables that the script sets.
    is_wanted: Callable[[Facts], bool] = lambda facts: False


class ProbeFailed(Exception):
    """A fact is unknown, because its probe raised, crashed or hung, or is not in the snapshot."""

    def __init__(self, probe: str, reason: str, advice: str = "") -> None:
        super().__init__(probe, reason, advice)
        self.probe = probe
        self.reason = reason
        self.advice = advice

    def finding(self) -> Finding:
        message = f"The checks that need the {self.probe} probe did not run: {self.reason}"
        fix = self.advice or "Run `accel doctor` again on that machine, with the same flags."
        return Finding("check-skipped", Severity.SKIPPED, message, {"probe": self.probe}, fix)


@runtime_checkable
class _Judge(Protocol):
    def findings(
        self, backend: str, stages: Collection[Stage], rank: Rank | None
    ) -> tuple[Finding, ...]: ...


def rule_findings(
    facts: Facts, backend: str, stages: Collection[Stage], rank: Rank | None = None
) -> tuple[Finding, ...]:
    """What a backend's own YAML rules at some stages find, root causes first.

    It lets `discover` and `collective_plan` give their reasons as rules. With `rank`, the rules
    see that rank's environment and world size.
    """
    if not isinstance(facts, _Judge):
        raise TypeError("rule_findings needs the facts that Accel passes to a backend.")
    return facts.findings(backend, stages, rank)


def version_tuple(version: object) -> tuple[int, ...]:
    """The leading numbers of a version: (2, 8, 0) for `2.8.0+cu128`, and () where it has none."""
    leading = re.match(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})*)", str(version))
    return tuple(map(int, leading[1].split("."))) if leading else ()
