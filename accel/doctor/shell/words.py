"""Expands words as a shell would. What only running could tell becomes a marked unknown."""

from __future__ import annotations

import ast
import fnmatch
import operator
import re
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, replace

from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.quoting import unit_end

#: No script holds this character, so a pair of them can enclose the reason why a part is unknown.
_MARK = "\0"
#: Stands between the items of an array. It ends a field even inside quotes.
_BREAK = "\1"
#: Linux refuses a longer argument or variable.
_LONGEST_VALUE = 128 * 1024
#: `${path%pattern}` tries the pattern at every cut, so they are held to a path and a file's name.
_LONGEST_TRIMMED = 4096
_LONGEST_PATTERN = 255
#: What decoding leaves in the place of bytes that it cannot read.
_UNDECODED = "\ufffd"

_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_PARAMETER = re.compile(r"(\w+|[@*])(?:\[([@*]|\d+)\])?(:?[-=+?]|##?|%%?|$)(.*)", re.DOTALL)
_C_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_OPERATIONS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
}


def unknown(reason: str) -> str:
    return f"{_MARK}{reason}{_MARK}"


def why_unknown(value: str) -> str:
    """The reason why the value is not known, or "" if it is."""
    return value.partition(_MARK)[2].partition(_MARK)[0]


def known_parts(value: str) -> str:
    """The value with `...` in the place of each unknown part."""
    return "...".join(value.split(_MARK)[::2])


def array(items: list[str]) -> str:
    return "".join(item + _BREAK for item in items)


@dataclass(frozen=True)
class ShellVariable:
    #: None after `unset`, or after `export NAME` with no value.
    value: str | None
    exported: bool = False
    #: 0 for one that the script inherits.
    line: int = 0


@dataclass(frozen=True)
class Expander:
    variables: MutableMapping[str, ShellVariable]
    budget: WorkBudget
    line: int
    #: Names whose absence is the ordinary case, as in `PATH=/x:$PATH`.
    optional: frozenset[str]

    def text(self, word: str, quoted: bool = False) -> str:
        """The word as the value of an assignment, which is never split."""
        text = "".join(part for part, _ in self._parts(word, quoted)).replace(_BREAK, " ")
        return text if len(text) <= _LONGEST_VALUE else unknown("it is too long")

    def fields(self, word: str) -> list[str]:
        """The word as arguments: none, one or several."""
        fields: list[list[str]] = []
        is_open = False
        for part, splits in self._parts(word, quoted=False):
            by_blanks = splits and not why_unknown(part)
            pieces = re.split(r"[ \t\n\x01]" if by_blanks else _BREAK, part)
            self.budget.spend(len(pieces))
            for index, piece in enumerate(pieces):
                is_open = is_open and index == 0
                if is_open:
                    fields[-1].append(piece)
                elif piece or not by_blanks:
                    fields.append([piece])
                    is_open = True
        texts = ["".join(pieces) for pieces in fields]
        is_empty_array = texts == [""] and "@" in word
        return [] if is_empty_array else texts

    def _parts(self, word: str, quoted: bool) -> Iterator[tuple[str, bool]]:
        """Each part's text, and whether blanks in it separate arguments."""
        self.budget.spend(len(word))
        at = 0
        if not quoted and word[:2] in ("~", "~/"):
            yield self._value("HOME"), False
            at = 1
        while at < len(word):
            end = unit_end(word, at, quoted)
            unit = word[at:end]
            if unit == "$" and (name := _NAME.match(word, end)):
                end = name.end()
                yield self._parameter(name[0]), not quoted
            elif unit.startswith(("$(", "${", "`")):
                yield self._substitution(unit, quoted), not quoted
            elif unit.startswith('"'):
                yield "", False
                yield from self._parts(unit[1:-1], quoted=True)
            elif unit != "\\\n":
                literal = _literal(unit, quoted)
                yield literal.replace(_UNDECODED, unknown("it is not saved as UTF-8")), False
            at = end

    def _substitution(self, unit: str, quoted: bool) -> str:
        if unit.startswith("${"):
            return self._parameter(unit[2:-1], quoted)
        if unit.startswith("$((") and unit.endswith("))"):
            return self._arithmetic(unit[3:-2])
        if re.fullmatch(r"(\$\(|`)pwd[)`]", unit):
            return self._value("PWD")
        operand = "".join(re.split(r"dirname\s", unit, maxsplit=1)[1:])
        if re.search(r"\$\{?0|BASH_SOURCE", operand) and ".." not in unit:
            return "."  # paths are read from the script's own folder anyway
        return unknown("it takes a command's output")

    def _lookup(self, name: str) -> str | None:
        return self.variables[name].value if name in self.variables else None

    def _value(self, name: str) -> str:
        value = self._lookup(name)
        if value is not None:
            self.budget.spend_on_copy(value)
            return value
        if name in self.variables or name in self.optional:
            return ""
        is_argument = name.isdigit() or name == "@"
        return unknown(
            "it takes the script's arguments" if is_argument else f"${name} is not set here"
        )

    def _parameter(self, text: str, quoted: bool = False) -> str:
        parsed = _PARAMETER.fullmatch(text)
        if not parsed:
            return unknown(f"${{{text}}} is not understood")
        name, index, action, operand = parsed.groups()
        name = name.replace("*", "@")
        value = self._value(name)
        if index in ("@", "*") or name == "@":
            value = value.removesuffix(_BREAK)
        elif index or _BREAK in value:
            value = "".join(value.split(_BREAK)[int(index or 0) :][:1])
        if not action:
            return value
        if action[0] in "#%":
            return self._trimmed(value, action, self.text(operand))
        is_set = self._lookup(name) is not None and (bool(value) or action[0] != ":")
        if is_set and why_unknown(value):
            return value
        if action[-1] == "+":
            return self.text(operand, quoted) if is_set else ""
        if is_set or action[-1] == "?":
            return value
        default = self.text(operand, quoted)
        if action[-1] == "=":
            old = self.variables.get(name, ShellVariable(None))
            self.variables[name] = replace(old, value=default, line=self.line)
        return default

    def _trimmed(self, value: str, action: str, pattern: str) -> str:
        if why_unknown(value + pattern):
            return value + pattern
        if len(value) > _LONGEST_TRIMMED or len(pattern) > _LONGEST_PATTERN:
            return unknown("it is too long")
        self.budget.spend(len(value) + len(pattern))
        return _trim(value, action, pattern)

    def _arithmetic(self, text: str) -> str:
        expanded = self.text(re.sub(r"(?<![\w${])[A-Za-z_]\w*", r"${\g<0>}", text), quoted=True)
        if why_unknown(expanded):
            return unknown(why_unknown(expanded))
        self.budget.spend(len(expanded))
        try:
            return str(_calculate(ast.parse(expanded.strip(), mode="eval").body))
        except (SyntaxError, ValueError, ArithmeticError, MemoryError):  # the last is the parser's
            return unknown("its arithmetic is not understood")


def _literal(unit: str, quoted: bool) -> str:
    if len(unit) == 1:
        return unit
    if unit[0] == "\\":
        return unit if quoted and unit[1] not in '$`"\\' else unit[1]
    if unit[0] == "'":
        return unit[1:-1]
    return re.sub(r"\\(.)", lambda escape: _C_ESCAPES.get(escape[1], escape[0]), unit[2:-1])


def _trim(value: str, action: str, pattern: str) -> str:
    """`${value#pattern}` and its three relatives."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(action) == 2 else lengths:
        cut = length if action[0] == "#" else len(value) - length
        removed, kept = (
            (value[:cut], value[cut:]) if action[0] == "#" else (value[cut:], value[:cut])
        )
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value


def _calculate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_calculate(node.left), _calculate(node.right))
    raise ValueError(node)
