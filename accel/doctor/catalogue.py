"""Writes docs/findings.md from the installed rules and log signatures."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator

from accel.doctor.logs.signatures import Signature, load_signatures
from accel.registry.plugins import Registry, load_registry
from accel.spi import AccelError
from accel.spi.validation import EVERY_BACKEND
from accel.validation.core import CORE_CHECKS
from accel.validation.rules import Rule, load_rules
from accel.validation.variables import NAME_UNKNOWN, VALUE_INVALID, VariableTable

_ANY = "any"
_HEADING = """\
# Findings

Each code that a rule of [`accel doctor`](doctor.md) or a log signature of
[`accel explain`](explain.md) can give. A code keeps its meaning for good.

This page is generated: `python -m accel.doctor.catalogue > docs/findings.md`.
"""
_COLUMNS = "| Found by | Backend | Meaning | Versions | Source |\n|---|---|---|---|---|"


def catalogue(registry: Registry) -> str:
    rows: defaultdict[str, list[str]] = defaultdict(list)
    tables: list[str] = []
    for checks in (CORE_CHECKS, *registry.checks):
        backend = _ANY if checks.backend == EVERY_BACKEND else checks.backend
        for file in map(load_rules, checks.rule_files):
            for rule in file.rules:
                rows[rule.code].append(_rule_row(rule, backend))
            for table in file.variables:
                tables += _variable_rows(table)
                for code, row in _table_rows(table, backend):
                    rows[code].append(row)
    signatures, broken = load_signatures(registry)
    if broken:
        raise AccelError(*broken)
    for signature in signatures:
        rows[signature.code].append(_signature_row(signature))
    sections = [
        "\n".join([f"## {code}\n", _COLUMNS, *dict.fromkeys(rows[code]), ""])
        for code in sorted(rows)
    ]
    columns = "| Library | Variable | Values | Versions |\n|---|---|---|---|"
    return "\n".join([_HEADING, *sections, "## Checked variables\n", columns, *tables, ""])


def _row(*cells: str) -> str:
    escaped = (" ".join(cell.split()).replace("|", r"\|").replace("<", "&lt;") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _rule_row(rule: Rule, backend: str) -> str:
    severity = f"{rule.severity} or error" if rule.error_when else rule.severity
    versions = "; ".join(rule.versions.values()) or _ANY
    return _row(f"doctor ({severity})", backend, rule.summary, versions, rule.source)


def _signature_row(signature: Signature) -> str:
    backend = signature.backend or _ANY
    found_by = f"explain ({signature.kind})"
    return _row(found_by, backend, signature.summary, signature.versions, signature.source)


def _table_rows(table: VariableTable, backend: str) -> Iterator[tuple[str, str]]:
    if table.values:
        meaning = f"A [checked variable](#checked-variables) has a wrong value for {table.library}."
        yield (
            VALUE_INVALID,
            _row(f"doctor ({table.severity})", backend, meaning, _ANY, table.source),
        )
    if table.prefixes:
        meaning = f"A variable's name is a letter or two from one that {table.library} reads."
        yield NAME_UNKNOWN, _row("doctor (warning)", backend, meaning, _ANY, table.source)


def _variable_rows(table: VariableTable) -> list[str]:
    return [
        _row(table.library, f"`{variable.name}`", variable.needed, variable.versions or _ANY)
        for variable in table.values
    ]


if __name__ == "__main__":
    sys.stdout.write(catalogue(load_registry()))
