"""Rules, and the schema of the YAML files that hold them."""

from __future__ import annotations

import functools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from accel.spi import Facts, Finding, Severity
from accel.spi.validation import ProbeFailed, Stage
from accel.validation.expressions import Expression, in_range
from accel.validation.schema import (
    ExpressionField,
    Record,
    TemplateField,
    VersionRange,
    read_yaml_record,
)
from accel.validation.variables import VariableTable
from accel.values import Several, expected

#: The name under which a rule with `for_each` sees each element.
ITEM = "item"
_Code = Annotated[
    str, Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$"), expected("lower-case words joined by hyphens")
]


@dataclass(frozen=True, kw_only=True)
class Advice(Record):
    """A sentence of a fix, given only on machines that it suits."""

    text: TemplateField
    when: ExpressionField | None = None

    def __call__(self, scope: Facts) -> str:
        try:
            return self.text(scope) if not self.when or self.when(scope) else ""
        except ProbeFailed:  # the finding stands without this sentence
            return ""


def _as_advice(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class Rule(Record):
    """A condition over facts, and the finding to give where it holds."""

    code: _Code
    #: Tells apart the rules of one file that share a code.
    variant: _Code = ""
    summary: str
    source: str
    stage: Stage
    severity: Severity
    #: Where this holds, the finding is an error whatever `severity` says.
    error_when: ExpressionField | None = None
    for_each: ExpressionField | None = None
    when: ExpressionField
    #: From an expression that gives a version to the range that it has to be in.
    versions: Mapping[str, VersionRange] = field(default_factory=dict)
    message: TemplateField
    evidence: Mapping[str, ExpressionField] = field(default_factory=dict)
    fix: Several[Annotated[Advice, BeforeValidator(_as_advice)]]
    #: Codes that are mere symptoms where this rule fires.
    hides: tuple[_Code, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.code}/{self.variant}" if self.variant else self.code

    @property
    def names(self) -> set[str]:
        """The facts that it reads."""
        parts = [self.error_when, self.for_each, self.when, self.message]
        parts += [*map(Expression, self.versions), *self.evidence.values()]
        parts += [part for advice in self.fix for part in (advice.text, advice.when)]
        names = {name for part in parts if part for name in part.names}
        return names - {ITEM} if self.for_each else names

    def findings(self, facts: Facts) -> Iterator[Finding]:
        for item in (self.for_each(facts) or ()) if self.for_each else [None]:
            scope = ChainMap({ITEM: item}, facts)  # type: ignore[arg-type]
            if self.when(scope) and all(
                in_range(Expression(subject)(scope), versions)
                for subject, versions in self.versions.items()
            ):
                yield self._finding(scope)

    def _finding(self, scope: Facts) -> Finding:
        fatal = self.error_when and self.error_when(scope)
        fix = "\n".join(filter(None, (advice(scope) for advice in self.fix)))
        fix = re.sub("`sudo (?=(apt|apt-get|dnf) )", lambda _: _install_as(scope), fix)
        return Finding(
            self.code,
            Severity.ERROR if fatal else self.severity,
            self.message(scope),
            {name: value(scope) for name, value in self.evidence.items()},
            fix,
        )


def _install_as(facts: Facts) -> str:
    """The start of a command that installs a package. Root's containers often have no sudo."""
    return "`" if facts["system"]["root"] else "`sudo "


@dataclass(frozen=True)
class RuleFile(Record):
    rules: tuple[Rule, ...] = ()
    variables: tuple[VariableTable, ...] = ()

    def __post_init__(self) -> None:
        ids = [rule.id for rule in self.rules]
        for rule_id in ids:
            if ids.count(rule_id) > 1:
                raise ValueError(f"two rules are named {rule_id}; give each a variant")


@functools.cache
def load_rules(path: Path) -> RuleFile:
    """Raises ValueError, naming the place, where the file does not follow the schema."""
    try:
        return read_yaml_record(RuleFile, path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
