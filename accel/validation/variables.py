"""Tables of a library's environment variables: the names it knows and the values it accepts."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from accel.spi import Facts, Finding, Severity
from accel.spi.validation import Stage
from accel.validation.expressions import FUNCTIONS, in_range, shell_word
from accel.validation.schema import ExpressionField, Record, VersionRange
from accel.values import Whole

VALUE_INVALID = "env-value-invalid"
NAME_UNKNOWN = "env-name-unknown"
#: A table cannot list every name, so only one this close to a listed name is taken for a slip.
_MAX_EDITS = 2
_MIN_SIMILARITY = 0.8


@dataclass(frozen=True, kw_only=True)
class Variable(Record):
    """The values that one variable may have, in some versions of its library."""

    name: str
    versions: VersionRange | None = None
    #: Compared without regard to case.
    choices: tuple[str, ...] = ()
    #: It is an integer, and at least this.
    minimum: Whole | None = None
    #: A regular expression for the whole value, with `expected` to put it into words.
    pattern: re.Pattern[str] | None = None
    expected: str = ""
    #: A good value to suggest, where none of the choices is near.
    example: str | None = None
    severity: Severity | None = None

    def __post_init__(self) -> None:
        if [bool(self.choices), self.minimum is not None, bool(self.pattern)].count(True) != 1:
            raise ValueError(f"{self.name} needs exactly one of choices, minimum and pattern")
        if self.pattern and not self.expected:
            raise ValueError(f"{self.name} has a pattern, so it needs expected")

    def accepts(self, value: str) -> bool:
        if self.pattern:
            return bool(self.pattern.fullmatch(value))
        if self.minimum is not None:
            number = FUNCTIONS["int"](value)
            return number is not None and number >= self.minimum
        return value.lower() in map(str.lower, self.choices)

    @property
    def needed(self) -> str:
        if self.minimum is not None:
            return self.expected or f"an integer of at least {self.minimum}"
        return self.expected or f"one of {', '.join(self.choices)}"

    def replacement(self, value: str) -> str | None:
        switch = {"true": "1", "on": "1", "yes": "1", "false": "0", "off": "0", "no": "0"}
        by_case = {choice.lower(): choice for choice in self.choices}
        near = difflib.get_close_matches(switch.get(value.lower(), value.lower()), by_case, n=1)
        return by_case[near[0]] if near else self.example


@dataclass(frozen=True, kw_only=True)
class VariableTable(Record):
    """One library's variables."""

    library: str
    source: str
    stage: Stage
    #: Names that begin so are checked for slips.
    prefixes: tuple[str, ...] = ()
    when: ExpressionField | None = None
    #: The library's installed version, which each entry's `versions` is about.
    version: ExpressionField | None = None
    severity: Severity = Severity.ERROR
    values: tuple[Variable, ...] = ()
    #: Further names that the library knows.
    known: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        """The facts that it reads."""
        return {name for part in (self.when, self.version) if part for name in part.names}

    def findings(self, facts: Facts) -> Iterator[Finding]:
        if self.when and not self.when(facts):
            return
        env = facts["env"]
        version = self.version(facts) if self.version else None
        for variable in self.values:
            applies = variable.versions is None or in_range(version, variable.versions)
            if applies and variable.name in env and not variable.accepts(env[variable.name]):
                yield self._invalid(variable, env[variable.name], version)
        known = {*self.known, *(variable.name for variable in self.values)}
        for name, value in env.items():
            if name not in known and name.upper().startswith(self.prefixes):
                meant = _meant(name, known)
                if meant:
                    yield self._unknown(name, value, meant)

    def _invalid(self, variable: Variable, value: str, version: object) -> Finding:
        name, library = variable.name, f"{self.library} {version or ''}".strip()
        better = variable.replacement(value)
        fix = f"Run `unset {name}`, or set it to {variable.needed}."
        if better is not None:
            fix = f"Run `export {name}={shell_word(better)}`, or `unset {name}`."
        return Finding(
            VALUE_INVALID,
            variable.severity or self.severity,
            f"{name} is {value!r}, and {library} takes {variable.needed}.",
            {"variable": name, "found": value, "needed": variable.needed},
            fix,
        )

    def _unknown(self, name: str, value: str, meant: str) -> Finding:
        return Finding.warning(
            NAME_UNKNOWN,
            f"{self.library} does not read {name}, which looks like a slip for {meant}.",
            f"Run `unset {shell_word(name)}; export {meant}={shell_word(value)}`.",
            variable=name,
            found=name,
            needed=meant,
        )


def _meant(name: str, known: set[str]) -> str | None:
    for candidate in difflib.get_close_matches(name.upper(), known, cutoff=_MIN_SIMILARITY):
        changes = difflib.SequenceMatcher(a=name.upper(), b=candidate).get_opcodes()
        edits = sum(max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in changes if tag != "equal")
        if edits <= _MAX_EDITS:
            return candidate
    return None
