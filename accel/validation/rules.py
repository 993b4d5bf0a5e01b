"""Rules, and the schema of the YAML files that hold them."""

from __future__ import annotations

import functools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from accel.spi import Facts, Finding, Severity
from accel.spi.validation import ProbeFailed, Stage
from accel.validation.expressions import Expression, Template, in_range, version_bounds
from accel.validation.schema import list_of, mapping_of, of_type, record, text_as
from accel.validation.variables import Variable, VariableTable

#: The name under which a rule with `for_each` sees each element.
ITEM = "item"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, kw_only=True)
class Advice:
    """A sentence of a fix, given only on machines that it suits."""

    text: Template
    when: Expression | None = None

    def __call__(self, scope: Facts) -> str:
        try:
            return self.text(scope) if not self.when or self.when(scope) else ""
        except ProbeFailed:  # the finding stands without this sentence
            return ""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A condition over facts, and the finding to give where it holds."""

    code: str
    #: Tells apart the rules of one file that share a code.
    variant: str = ""
    summary: str
    source: str
    stage: Stage
    severity: Severity
    #: Where this holds, the finding is an error whatever `severity` says.
    error_when: Expression | None = None
    for_each: Expression | None = None
    when: Expression
    #: From an expression that gives a version to the range that it has to be in.
    versions: Mapping[str, str] = field(default_factory=dict)
    message: Template
    evidence: Mapping[str, Expression] = field(default_factory=dict)
    fix: tuple[Advice, ...]
    #: Codes that are mere symptoms where this rule fires.
    hides: tuple[str, ...] = ()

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
class RuleFile:
    rules: tuple[Rule, ...] = ()
    variables: tuple[VariableTable, ...] = ()

    def __post_init__(self) -> None:
        ids = [rule.id for rule in self.rules]
        for rule_id in ids:
            if ids.count(rule_id) > 1:
                raise ValueError(f"two rules are named {rule_id}; give each a variant")


def _code(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        raise ValueError(f"{text!r} is not lower-case words joined by hyphens")
    return text


def _range(text: str) -> str:
    version_bounds(text)
    return text


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _advice(value: Any) -> Advice:
    fields = {"text": value} if isinstance(value, str) else value
    return record(Advice, {"text": text_as(Template)}, {"when": _EXPRESSION})(fields)


_TEXT = of_type(str)
_EXPRESSION = text_as(Expression)
_RULE = record(
    Rule,
    required={
        "code": text_as(_code),
        "summary": _TEXT,
        "source": _TEXT,
        "stage": text_as(Stage),
        "severity": text_as(Severity),
        "when": _EXPRESSION,
        "message": text_as(Template),
        "fix": lambda value: list_of(_advice)(value if isinstance(value, list) else [value]),
    },
    optional={
        "variant": text_as(_code),
        "error_when": _EXPRESSION,
        "for_each": _EXPRESSION,
        "versions": mapping_of(text_as(_range)),
        "evidence": mapping_of(_EXPRESSION),
        "hides": list_of(text_as(_code)),
    },
)
_VARIABLE = record(
    Variable,
    required={"name": _TEXT},
    optional={
        "versions": text_as(_range),
        "choices": list_of(_TEXT),
        "minimum": of_type(int),
        "pattern": text_as(_pattern),
        "expected": _TEXT,
        "example": _TEXT,
        "severity": text_as(Severity),
    },
)
_TABLE = record(
    VariableTable,
    required={"library": _TEXT, "source": _TEXT, "stage": text_as(Stage)},
    optional={
        "prefixes": list_of(_TEXT),
        "when": _EXPRESSION,
        "version": _EXPRESSION,
        "severity": text_as(Severity),
        "values": list_of(_VARIABLE),
        "known": list_of(_TEXT),
    },
)
_FILE = record(RuleFile, {}, {"rules": list_of(_RULE), "variables": list_of(_TABLE)})


@functools.cache
def load_rules(path: Path) -> RuleFile:
    """Raises ValueError, naming the place, where the file does not follow the schema."""
    try:
        return _FILE(yaml.load(path.read_bytes(), _LOADER))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
