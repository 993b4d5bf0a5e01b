"""Findings, the one way in which Accel reports anything, and the errors that carry them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar


class Severity(StrEnum):
    """How much a finding matters."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"
    SKIPPED = "skipped"  # the check could not run, which is never the same as passing


@dataclass(frozen=True)
class Finding:
    """One fact about a launch: what is wrong, how that is known and what to do about it."""

    code: str
    severity: Severity
    message: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
    fix: str = ""

    @classmethod
    def error(cls, code: str, message: str, fix: str = "", **evidence: Any) -> Finding:
        return cls(code, Severity.ERROR, message, evidence, fix)

    @classmethod
    def warning(cls, code: str, message: str, fix: str = "", **evidence: Any) -> Finding:
        return cls(code, Severity.WARNING, message, evidence, fix)

    @classmethod
    def info(cls, code: str, message: str, fix: str = "", **evidence: Any) -> Finding:
        return cls(code, Severity.INFO, message, evidence, fix)

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity.value,
            "message": self.message,
            "evidence": dict(self.evidence),
            "fix": self.fix,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Finding:
        severity = Severity(data["severity"])
        return cls(data["code"], severity, data["message"], data["evidence"], data["fix"])

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


def unique(findings: Iterable[Finding]) -> list[Finding]:
    """The findings in their order, with each repeated one said once."""
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        first.setdefault((finding.code, finding.message), finding)
    return list(first.values())


def log_finding(finding: Finding) -> None:
    """Where findings go when a caller of the library names no other place."""
    level = logging.INFO if finding.severity is Severity.INFO else logging.WARNING
    faults = f" It found: {finding.evidence['faults']}" if "faults" in finding.evidence else ""
    logging.getLogger("accel").log(level, "%s: %s%s", finding.code, finding, faults)


class AccelError(Exception):
    """A failure while running. Its findings explain it, the root cause first."""

    exit_status: ClassVar[int] = 1

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(str(finding) for finding in self.findings)


class InputError(AccelError, ValueError):
    """A bad name, file, setting or prompt."""

    exit_status = 2


class LaunchError(AccelError):
    """The launch is well formed, but this machine cannot run it."""

    exit_status = 3
