"""Evaluates rules over facts, and puts what they find in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from accel.spi import Checks, Facts, Finding, Severity
from accel.spi.findings import unique
from accel.spi.text import exception_text
from accel.spi.validation import ProbeFailed, Stage
from accel.validation.rules import Rule, load_rules
from accel.validation.variables import VariableTable

_SEVERITY_ORDER = (Severity.ERROR, Severity.WARNING, Severity.SKIPPED, Severity.INFO)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each finding once, the gravest first, and otherwise in the order given."""
    ordered = sorted(findings, key=lambda finding: _SEVERITY_ORDER.index(finding.severity))
    return tuple(unique(ordered))


def evaluate(
    facts: Facts,
    checks: Collection[Checks],
    backends: Sequence[str],
    stages: Collection[Stage] = tuple(Stage),
) -> tuple[Finding, ...]:
    """The findings of these backends' rules: by severity, then stage, then the order given."""
    found: list[Finding] = []
    rules: list[tuple[Path, Rule | VariableTable]] = []
    chosen = (entry for backend in backends for entry in checks if entry.backend == backend)
    for path in (path for entry in chosen for path in entry.rule_files):
        try:
            file = load_rules(path)
        except ValueError as error:
            found.append(_broken(path, f"A file of rules was left out: {error}"))
        else:
            rules += [(path, table) for table in file.variables]
            rules += [(path, rule) for rule in file.rules]

    hidden: set[str] = set()
    for stage in (stage for stage in Stage if stage in stages):
        for path, rule in (pair for pair in rules if pair[1].stage is stage):
            try:
                fired = list(rule.findings(facts))
            except ProbeFailed as failure:
                found.append(failure.finding())
            except Exception as error:
                name = rule.id if isinstance(rule, Rule) else f"on {rule.library}'s variables"
                found.append(_broken(path, f"The rule {name} failed with {exception_text(error)}"))
            else:
                found += fired
                if fired and isinstance(rule, Rule):
                    hidden.update(rule.hides)
    return by_severity(finding for finding in found if finding.code not in hidden)


def _broken(path: Path, message: str) -> Finding:
    fix = "If the facts come from a snapshot, save it anew. Otherwise tell the file's authors."
    return Finding("rule-failed", Severity.SKIPPED, message, {"file": str(path)}, fix)
