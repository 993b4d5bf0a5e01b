"""Asks the doctor's rules which causes hold, given only the facts that a log shows."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from accel.doctor.logs.facts import Judged, Judgement, LogFacts
from accel.doctor.logs.signatures import names_in
from accel.registry.plugins import Registry
from accel.spi import Finding, ProbeFailed, Severity
from accel.validation.core import CORE_CHECKS
from accel.validation.expressions import Undecided
from accel.validation.rules import ITEM, Rule, load_rules


class _Partial(Mapping[str, Any]):
    """A part of a machine's facts. To read one that is absent leaves an expression undecided."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self._known = known

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            raise Undecided(name)
        return _partial(self._known[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


def _partial(value: Any) -> Any:
    if isinstance(value, list):
        return [_partial(item) for item in value]
    return _Partial(value) if isinstance(value, dict) else value


def all_rules(registry: Registry) -> Iterator[Rule]:
    for checks in (*registry.checks, CORE_CHECKS):
        for path in checks.rule_files:
            with contextlib.suppress(ValueError):  # `accel doctor` reports a broken file
                yield from load_rules(path).rules


def judge_log(registry: Registry, facts: LogFacts) -> Judged:
    """The rules that hold whatever the facts that the log lacks may be."""
    known = {name: value for name, value in facts.tree.items() if value is not None}
    for derived in (fact for checks in registry.checks for fact in checks.derived):
        if derived.name not in known:
            with contextlib.suppress(Undecided, ProbeFailed):
                known[derived.name] = derived.compute(_Partial(known))
    found: dict[str, Judgement] = {}
    for rule in all_rules(registry):
        if rule.severity is not Severity.SKIPPED and not rule.versions and _holds(rule, known):
            fix = "Run `accel doctor` on that machine, with the launch's flags, for the commands."
            finding = Finding(rule.code, rule.severity, rule.summary, {}, fix)
            lines = facts.lines_of(names_in([rule.for_each, rule.when]))
            found.setdefault(rule.code, Judgement(finding, lines))
    return Judged(found)


def _holds(rule: Rule, known: dict[str, Any]) -> bool:
    try:
        items = (rule.for_each(_Partial(known)) or ()) if rule.for_each else [None]
        return any(rule.when(_Partial(ChainMap({ITEM: item}, known))) for item in items)
    except Undecided:
        return False
