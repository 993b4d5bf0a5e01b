"""The expressions and text templates of rules: a small part of Python's syntax, never executed.

An expression is parsed into a tree, checked against the node types below and then walked. It can
reach JSON values and the functions in `FUNCTIONS`, and nothing else.
"""

from __future__ import annotations

import ast
import operator
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from accel.spi.text import size_text
from accel.spi.validation import version_tuple

_CONSTANTS = {"true": True, "false": False, "null": None, "MiB": 2**20, "GiB": 2**30}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ORDERINGS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.List, ast.Call, ast.IfExp),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.BinOp, ast.Load),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.In, ast.NotIn, *_ARITHMETIC, *_ORDERINGS),
)
_BOUND = re.compile(r"\s*(>=|<=|==|!=|<|>)\s*([0-9]+(?:\.[0-9]+)*)\s*")
_BOUND_TESTS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_TEMPLATE_PART = re.compile(r"(\{\{|\}\}|`|\{[^{}]*\})")


def version_bounds(versions: str) -> list[tuple[str, tuple[int, ...]]]:
    """The comparisons in a range such as `>=2021.14, <2022`."""
    bounds = [_BOUND.fullmatch(bound) for bound in versions.split(",")]
    if not all(bounds):
        raise ValueError(f"{versions!r} is not a version range such as '>=2.21, <3'")
    return [(bound[1], version_tuple(bound[2])) for bound in bounds if bound]


def in_range(version: object, versions: str) -> bool:
    """Compares as many numbers as each bound has. An unknown version counts as the newest."""
    numbers = version_tuple(version) or (float("inf"),)
    return all(
        _BOUND_TESTS[test]((*numbers, *[0] * len(bound))[: len(bound)], bound)
        for test, bound in version_bounds(versions)
    )


def _integer(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", str(value)) else None


def _matches(value: object, pattern: str) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(item is not None and re.search(pattern, str(item)) for item in items)


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "len": lambda value: len(value or ()),
    "int": _integer,
    "lower": lambda text: None if text is None else text.lower(),
    "split": lambda text, separator=",": text.split(separator) if text else [],
    "join": lambda items, separator=", ": separator.join(map(as_text, items or ())),
    "matches": _matches,
    "size": lambda size: None if size is None else size_text(size),
    "version": lambda version: list(version_tuple(version)) or None,
    "in_range": in_range,
}


class Undecided(Exception):
    """Raised by a scope for a fact that is not known. `and` and `or` may do without it."""


class Expression:
    """A parsed expression. What is missing is null, which is neither above nor below anything."""

    def __init__(self, text: str) -> None:
        try:
            self._tree = ast.parse(f"({text.strip()})", mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"{text!r} is not an expression: {error.msg}") from None
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if not isinstance(node, _NODES):
                raise ValueError(f"{text!r} uses {type(node).__name__}, which rules cannot use")
        for function in called:
            if not isinstance(function, ast.Name) or function.id not in FUNCTIONS:
                raise ValueError(f"{text!r} calls something other than {', '.join(FUNCTIONS)}")
        #: The facts that it reads.
        self.names = {
            node.id for node in nodes if isinstance(node, ast.Name) and node not in called
        } - _CONSTANTS.keys()

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        return _value(self._tree, scope)


def _value(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id=name):
            return _CONSTANTS[name] if name in _CONSTANTS else scope[name]
        case ast.Attribute(value=owner, attr=key):
            return _item(_value(owner, scope), key)
        case ast.Subscript(value=owner, slice=index):
            return _item(_value(owner, scope), _value(index, scope))
        case ast.List(elts=items):
            return [_value(item, scope) for item in items]
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return FUNCTIONS[name](*(_value(argument, scope) for argument in arguments))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return _value(body if _value(test, scope) else otherwise, scope)
        case ast.UnaryOp(operand=operand):
            return not _value(operand, scope)
        case ast.BinOp(left=left, op=op, right=right):
            operands = _value(left, scope), _value(right, scope)
            return None if None in operands else _ARITHMETIC[type(op)](*operands)
        case ast.BoolOp(op=op, values=terms):
            return _either(terms, scope, ends_on=isinstance(op, ast.Or))
        case ast.Compare(left=first, ops=tests, comparators=others):
            values = [_value(operand, scope) for operand in (first, *others)]
            return all(map(_compare, tests, values, values[1:]))
    raise AssertionError(f"{type(node).__name__} passed the check on nodes")


def _either(terms: list[ast.expr], scope: Mapping[str, Any], ends_on: bool) -> Any:
    undecided = None
    for term in terms:
        try:
            result = _value(term, scope)
        except Undecided as error:
            undecided = error
            continue
        if bool(result) == ends_on:
            return result
    if undecided:
        raise undecided
    return result


def _item(owner: Any, key: Any) -> Any:
    if isinstance(owner, Mapping):
        return owner.get(key)
    if isinstance(owner, list | tuple) and isinstance(key, int) and 0 <= key < len(owner):
        return owner[key]
    return None


def _compare(test: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(test, ast.Eq | ast.NotEq):
        return bool(left == right) == isinstance(test, ast.Eq)
    if isinstance(test, ast.In | ast.NotIn):
        is_in = not (left is None and isinstance(right, str)) and left in (right or ())
        return is_in == isinstance(test, ast.In)
    return left is not None and right is not None and _ORDERINGS[type(test)](left, right)


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value)) or "none"
    return "unknown" if value is None else str(value)


def shell_word(text: str) -> str:
    """Text as one word of a shell command, with control characters and backticks spelt out."""
    if text.isprintable() and "`" not in text:
        return shlex.quote(text)
    plain = re.compile(rb"[\w ./:=,@+-]")
    data = text.encode(errors="backslashreplace")
    spelt = (chr(byte) if plain.match(bytes([byte])) else f"\\x{byte:02x}" for byte in data)
    return f"$'{''.join(spelt)}'"


class Template:
    """Text with `{expression}` in it. Between backticks, each value is quoted for the shell."""

    def __init__(self, text: str) -> None:
        self._parts: list[str | tuple[Expression, bool]] = []
        self.names: set[str] = set()
        in_command = False
        for position, part in enumerate(_TEMPLATE_PART.split(" ".join(text.split()))):
            in_command ^= part == "`"
            if position % 2 == 0 or part == "`":
                self._parts.append(part)
            elif part in ("{{", "}}"):
                self._parts.append(part[0])
            else:
                expression = Expression(part[1:-1])
                self.names |= expression.names
                self._parts.append((expression, in_command))
        if in_command:
            raise ValueError(f"{text!r} has a backtick with no partner")

    def __call__(self, scope: Mapping[str, Any]) -> str:
        def filled(expression: Expression, in_command: bool) -> str:
            text = as_text(expression(scope))
            # A line break in a value could pass for the start of another finding.
            return shell_word(text) if in_command else text.replace("\n", r"\n")

        return "".join(part if isinstance(part, str) else filled(*part) for part in self._parts)
