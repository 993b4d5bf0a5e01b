"""Reads the one kernel in a PTX module, as Triton writes it."""

import re
from typing import NamedTuple

_IGNORED = re.compile(r"//.*|^[ \t]*\.(loc|pragma)\b.*|\.reg\b[^;]*;", re.MULTILINE)
#: A label, or an instruction with its guard. Braces between them only open and close scopes.
_STATEMENT = re.compile(
    r"(?P<label>[$\w]+):\s|(?:@(?P<negated>!?)(?P<guard>%?\w+)\s+)?"
    r"(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);"
)
_GROUP = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


class Statement(NamedTuple):
    opcode: str
    #: For each operand, its names: several in a vector, and a base and an offset in an address.
    groups: list[list[str]]
    guard: str | None
    negated: bool
    #: Counted from 0.
    line: int


def parse(ptx):
    """The kernel's instructions, and the index of the one after each label."""
    text = _IGNORED.sub("", ptx)
    start = text.index("\n{", text.index(".entry"))
    end = re.search(r"\.file|\.section|\Z", text[start:]).start() + start
    statements, labels, line, counted = [], {}, 0, 0
    for found in _STATEMENT.finditer(text, start, end):
        if found["label"]:
            labels[found["label"]] = len(statements)
            continue
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        groups = [_names(group) for group in _GROUP.findall(found["operands"])]
        guard, negated = found["guard"], bool(found["negated"])
        statements.append(Statement(found["opcode"], groups, guard, negated, line))
    return statements, labels


def _names(group):
    if group.startswith("["):
        base, _, offset = group[1:-1].partition("+")
        return [base.strip(), offset.strip() or "0"]
    return [name.strip() for name in re.split("[,|]", group.strip("{}"))]
