"""Follows a script's statements to learn which programs it would start, and in what environment."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from accel.doctor.shell import syntax
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.journal import Journal
from accel.doctor.shell.parser import parse
from accel.doctor.shell.syntax import ShellSyntaxError, ShellToken
from accel.doctor.shell.words import (
    Expander,
    ShellVariable,
    array,
    known_parts,
    unknown,
    why_unknown,
)

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL | re.ASCII)

_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
#: Bounds a script that sources or calls itself.
_DEEPEST = 16
#: What a statement costs beside its words, in the budget's units.
_STATEMENT_UNITS = 8


@dataclass(frozen=True)
class ShellArgument:
    text: str
    line: int


@dataclass(frozen=True)
class Invocation:
    """A program that the script starts, with the variables as they stand then."""

    arguments: tuple[ShellArgument, ...]
    variables: Mapping[str, ShellVariable]
    sourced: Mapping[str, int]
    #: The line of a condition that could not be decided and on which the start depends, or 0.
    depends_on: int = 0


class _Stop(Exception):
    """`exit`, or with `is_return`, `return`."""

    def __init__(self, is_return: bool) -> None:
        self.is_return = is_return


@dataclass
class Walker:
    variables: Journal[ShellVariable]
    #: The text of a sourced file, or None for one that is not to be read.
    read_file: Callable[[str], str | None]
    budget: WorkBudget
    invocations: list[Invocation] = field(default_factory=list)
    sourced: Journal[int] = field(default_factory=lambda: Journal({}))
    #: Lines that could not be followed, with the reasons.
    gaps: list[tuple[int, str]] = field(default_factory=list)
    export_all: bool = False
    _functions: dict[str, syntax.Statement] = field(default_factory=dict)
    _locals: dict[str, ShellVariable | None] = field(default_factory=dict)
    _undecided_line: int = 0
    #: While text from elsewhere is followed, the line of the script that brought it in.
    _outer_line: int = 0
    _depth: int = 0

    def walk(self, text: str, at_line: int = 0) -> None:
        """Follow a script. With `at_line`, all that it does is put down to that line."""
        self.budget.spend(len(text))
        outer, self._outer_line = self._outer_line, at_line
        try:
            self._block(parse(text))
        except ShellSyntaxError as error:
            self.gaps.append(
                (at_line or error.line or self.budget.line, f"reading stopped here: {error}")
            )
        except RecursionError:
            self.gaps.append((at_line or 1, "reading stopped: it is nested too deeply"))
        except _Stop:
            pass
        self._outer_line = outer

    def _block(self, statements: Iterable[syntax.Statement]) -> bool | None:
        status: bool | None = True
        for statement in statements:
            status = self._run(statement)
        return status

    def _run(self, statement: syntax.Statement) -> bool | None:
        """Follow one statement. The result is whether it succeeds, or None if that is unknown."""
        self.budget.spend(_STATEMENT_UNITS)
        match statement:
            case syntax.ShellCommand(words):
                return self._command(words)
            case syntax.CommandGroup(body, subshell=False):
                return self._block(body)
            case syntax.CommandGroup(body):
                self._aside(body)
            case syntax.Chain():
                return self._chain(statement)
            case syntax.Condition(test, then, otherwise, line):
                status = self._block(test)
                if status is not None:
                    return self._block(then if status else otherwise)
                self._either((then, otherwise), line)
            case syntax.Maybe(bodies, line, counter):
                if counter:
                    self._set(counter, unknown(f"it changes in the loop at line {line}"), line)
                self._either((*bodies, ()), line)
            case syntax.Negation(body):
                status = self._run(body)
                return None if status is None else not status
            case syntax.Function(name, body):
                self._functions[name] = body
        return None

    def _chain(self, chain: syntax.Chain) -> bool | None:
        status = self._run(chain.first)
        if status is None and not _asks(chain.first):
            status = True  # an ordinary step, such as `cd`, is taken to work
        if status is None:
            self._either(((chain.second,), ()), _first_line(chain.first))
            return None
        return self._run(chain.second) if status == chain.on_success else status

    def _aside(self, body: syntax.Block) -> dict[str, ShellVariable] | None:
        """Follow a block and undo it. Gives the variables that it set, or None if it exits."""
        savepoint, exits = self.variables.savepoint(), False
        try:
            self._block(body)
        except _Stop:
            exits = True
        finally:
            changed = self.variables.roll_back(savepoint)
        self.budget.spend(len(changed))
        return None if exits else changed

    def _either(self, bodies: Sequence[syntax.Block], line: int) -> None:
        """Follow each alternative. A variable on which they differ becomes unknown."""
        line = self._outer_line or line
        outer, self._undecided_line = self._undecided_line, line
        outcomes = [left for left in map(self._aside, bodies) if left is not None]
        self._undecided_line = outer
        changed: dict[str, list[ShellVariable]] = defaultdict(list)
        for outcome in outcomes:
            for name, variable in outcome.items():
                changed[name].append(variable)
        for name, versions in changed.items():
            if len(versions) < len(outcomes):
                versions.append(self.variables.get(name, ShellVariable(None)))
            merged = max(versions, key=lambda version: (version.exported, version.line))
            if len({(version.value, version.exported) for version in versions}) > 1:
                merged = replace(merged, value=unknown(f"it depends on line {line}"))
            self.variables[name] = merged

    def _command(self, words: Sequence[ShellToken]) -> bool | None:
        if self._outer_line:
            words = [replace(word, line=self._outer_line) for word in words]
        self.budget.line = words[0].line
        self.budget.spend(sum(len(word.text) for word in words))
        count = next((i for i, w in enumerate(words) if not ASSIGNMENT.match(w.text)), len(words))
        prefix, rest = words[:count], words[count:]
        if rest and rest[0].text in _DECLARATIONS:
            self._declare(rest[0].text, rest[1:])
            return True
        if rest and rest[0].text in ("[", "[[", "test"):
            return self._test([w for w in rest[1:] if w.text not in ("]", "]]")])
        arguments = self._expand(rest)
        if not arguments:
            for word in prefix:
                self._assign(word, self._assigned_value(word))
            return True
        shadowed = {name: self.variables.get(name) for name in map(_assigned_name, prefix)}
        for word in prefix:
            self._assign(word, self._assigned_value(word), export=True)
        status = self._start(arguments)
        self._restore(shadowed)
        return status

    def _expander(self, word: ShellToken, optional: tuple[str, ...] = ()) -> Expander:
        return Expander(self.variables, self.budget, word.line, frozenset(optional))

    def _expand(self, words: Iterable[ShellToken]) -> list[ShellArgument]:
        return [
            ShellArgument(text, word.line)
            for word in words
            for text in self._expander(word).fields(word.text)
        ]

    def _start(self, arguments: list[ShellArgument]) -> bool | None:
        name, line = arguments[0].text, arguments[0].line
        operands = [argument.text for argument in arguments[1:]]
        if name in self._functions:
            self._call(self._functions[name], operands, line)
        elif name in ("true", ":", "false"):
            return name != "false"
        elif name in ("exit", "return"):
            raise _Stop(is_return=name == "return")
        elif name == "unset" and "-f" not in operands:
            self.variables.update(
                {n: ShellVariable(None, line=line) for n in operands if n[:1] != "-"}
            )
        elif name == "read":
            for variable in filter(str.isidentifier, operands):
                self._set(variable, unknown("it is read from input"), line)
        elif name == "set":
            self._set_options(" ".join(operands))
        elif name in ("source", ".") and operands:
            self.sourced.setdefault(known_parts(operands[0]), line)
            text = None if why_unknown(operands[0]) else self.read_file(operands[0])
            self._include(text, line, "the sourced file is not read, so what it sets is unknown")
        elif name == "eval":
            text = " ".join(operands)
            reason = why_unknown(text)
            self._include(None if reason else text, line, f"what it runs is unknown: {reason}")
        elif name.startswith("-"):
            self.gaps.append(
                (line, "this flag belongs to no command: a \\ must end the line above")
            )
        else:
            variables, sourced = self.variables.frozen(), self.sourced.frozen()
            self.invocations.append(
                Invocation(tuple(arguments), variables, sourced, self._undecided_line)
            )
        return None

    def _set_options(self, options: str) -> None:
        if switch := re.search(r"(?:^| )([-+])(?:[b-z]*a|[a-z]*o allexport)", options):
            self.export_all = switch[1] == "-"

    def _include(self, text: str | None, line: int, reason_if_none: str) -> None:
        if text is None or self._depth >= _DEEPEST:
            self.gaps.append((line, reason_if_none if text is None else "it includes itself"))
            return
        self._depth += 1
        self.walk(text, line)
        self._depth -= 1

    def _call(self, body: syntax.Statement, operands: list[str], line: int) -> None:
        if self._depth >= _DEEPEST:
            self.gaps.append((line, "the function calls itself"))
            return
        passed = {"@": array(operands), **{str(n): text for n, text in enumerate(operands, 1)}}
        outer, self._locals = self._locals, {name: self.variables.get(name) for name in passed}
        self.variables.update({name: ShellVariable(value) for name, value in passed.items()})
        self._depth += 1
        try:
            self._run(body)
        except _Stop as stop:
            if not stop.is_return:
                raise
        finally:
            self._depth -= 1
            self._restore(self._locals)
            self._locals = outer

    def _restore(self, shadowed: dict[str, ShellVariable | None]) -> None:
        for name, variable in shadowed.items():
            if variable is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = variable

    def _declare(self, keyword: str, words: Sequence[ShellToken]) -> None:
        options = "".join(word.text for word in words if word.text.startswith("-"))
        export = "n" not in options if keyword == "export" else "x" in options
        # The shell expands every word before it assigns any.
        values = [self._assigned_value(w) if ASSIGNMENT.match(w.text) else None for w in words]
        for word, value in zip(words, values, strict=True):
            if value is not None:
                name = _assigned_name(word)
                if keyword == "local":
                    self._locals.setdefault(name, self.variables.get(name))
                self._assign(word, value, export)
            elif not word.text.startswith("-"):
                for argument in self._expand([word]):
                    self._declare_expanded(argument, export)

    def _declare_expanded(self, argument: ShellArgument, export: bool) -> None:
        text, line = argument.text, argument.line
        if parsed := ASSIGNMENT.match(text):
            self._set(parsed[1], parsed[3], line, export)
        elif not text.isidentifier():
            reason = why_unknown(text) or "an assignment has the form NAME=value, with no spaces"
            self.gaps.append((line, f"what it sets is unknown: {reason}"))
        else:
            old = self.variables.get(text, ShellVariable(None))
            self.variables[text] = replace(old, exported=export, line=old.line or line)

    def _assigned_value(self, word: ShellToken) -> str:
        raw = word.text.partition("=")[2]
        if word.items is None:
            return self._expander(word, optional=(_assigned_name(word),)).text(raw)
        items = (replace(item, line=self._outer_line or item.line) for item in word.items)
        return array([argument.text for argument in self._expand(items)])

    def _assign(self, word: ShellToken, value: str, export: bool = False) -> None:
        name, target = _assigned_name(word), word.text.partition("=")[0]
        if target.endswith("+") and name in self.variables:
            value = (self.variables[name].value or "") + value
            self.budget.spend_on_copy(value)
        self._set(name, value, word.line, export)

    def _set(self, name: str, value: str, line: int, export: bool = False) -> None:
        was_exported = name in self.variables and self.variables[name].exported
        self.variables[name] = ShellVariable(value, export or was_exported or self.export_all, line)

    def _test(self, words: Sequence[ShellToken]) -> bool | None:
        """Decide a test of strings. Files, numbers and compound tests are left undecided."""
        asked = tuple(re.findall(r"\w+", words[1].text)) if len(words) == 2 else ()
        texts = [self._expander(word, asked).text(word.text) for word in words]
        if any(map(why_unknown, texts)):
            return None
        match texts:
            case ["-z" | "-n" as question, text]:
                return bool(text) == (question == "-n")
            case [left, "=" | "==" | "!=" as relation, right] if not set(right) & set("*?["):
                return (left == right) == (relation != "!=")
        return None


def _assigned_name(word: ShellToken) -> str:
    return word.text.partition("=")[0].removesuffix("+")


def _first_command(statement: syntax.Statement) -> ShellToken | None:
    while isinstance(statement, syntax.Chain):
        statement = statement.first
    if isinstance(statement, syntax.Negation):
        return _first_command(statement.body)
    if isinstance(statement, syntax.CommandGroup) and statement.body:
        return _first_command(statement.body[0])
    return statement.words[0] if isinstance(statement, syntax.ShellCommand) else None


def _first_line(statement: syntax.Statement) -> int:
    first = _first_command(statement)
    return first.line if first else 1


def _asks(statement: syntax.Statement) -> bool:
    """Whether the statement is there to find something out, so that either result is normal."""
    first = _first_command(statement)
    questions = ("[", "[[", "test", "command", "which", "type", "grep")
    return first is not None and (first.text in questions or first.text.startswith("(("))
