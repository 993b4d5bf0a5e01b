"""The grammar of a whole reply: free reasoning, and then an answer or calls of the given tools."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from accel.text.grammar import (
    ANY_TEXT,
    Grammar,
    OutputFormat,
    grammar_error,
    lark_search,
    one_line_schema,
    require_size,
)
from accel.text.messages import Chat, Tool
from accel.text.reply_formats import SHORT_ID, CallForm, CallFormat, ReplySyntax
from accel.text.schemas import Schema, ToolSchema, type_of, without_notes

_ANY_KEY = "/[A-Za-z0-9_-]+/"
#: A rule's parameter has one bit for each member that has been written.
_PARAMETER_BITS = 64
#: Templates print these as Python does, so models have learnt to.
_PYTHON_VALUES = {"boolean": '"True" | "False"', "null": '"None"'}


def reply_grammar(
    chat: Chat,
    syntax: ReplySyntax,
    form: OutputFormat | None,
    in_reasoning: bool,
    ends: tuple[int, ...],
) -> Grammar:
    """`in_reasoning` says that the prompt has opened the reasoning."""
    lark, reasoning, calls = _Lark(syntax), syntax.reasoning, syntax.calls
    start, options = "", []
    header = reasoning.answer_opening if reasoning else ""
    if reasoning and in_reasoning:
        start = lark.until("TEXT", reasoning.closing) + r" /\n{1,2}/?"
    elif reasoning:
        thought = lark.between(reasoning.opening, "TEXT", reasoning.closing)
        start = f"({thought})?" if header else rf'("\n"? {thought} /\n{{1,2}}/?)?'
    if chat.tool_choice != "required":
        barred = calls if chat.tool_choice == "none" else None
        options.append(f"{lark.literal(header)} {'@answer' if form else lark.text_without(barred)}")
    if calls and chat.callable_tools:
        after_text = chat.tool_choice == "auto" and not form and not header
        try:
            made = _calls(lark, calls, chat, after_text)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise grammar_error(f"a schema is invalid: {error}", "tools") from None
        if reasoning and reasoning.preamble_opening and chat.tool_choice == "auto":
            preamble = lark.between(reasoning.preamble_opening, "TEXT", reasoning.closing)
            made = f"({preamble})? {made}"
        options.append(made)
    source = "\n".join([f"start: {start} ({' | '.join(options)})", *lark.lines])
    definitions: list[dict[str, Any]] = [{"name": "reply", "lark_grammar": source}]
    if form:
        definitions.append({"name": "answer", **form.definition()})
    return Grammar.of(definitions, form.kind if form else "tools", ends)


class _Lark:
    """Collects rules. Its methods return expressions."""

    def __init__(self, syntax: ReplySyntax) -> None:
        self._syntax, self._size = syntax, 0
        self.lines = [ANY_TEXT]
        #: Most arguments are plain strings and numbers, which then compile once.
        self.rule = functools.cache(self._rule)

    def _rule(self, body: str, prefix: str = "r", options: str = "") -> str:
        return self.recursive(lambda name: body, prefix, options)

    def recursive(self, build: Callable[[str], str], prefix: str = "r", options: str = "") -> str:
        """A rule whose body is built from its own name."""
        at = len(self.lines)
        name = f"{prefix}{at}"
        self.lines.append("")
        self.lines[at] = f"{name}{options}: {build(name)}"
        self._size += len(self.lines[at])
        require_size(self._size, "tools")
        return name

    def any_order(self, members: Mapping[str, str], required: Collection[str], between: str) -> str:
        """Each member at most once. In a fixed order, one that a model skips could never follow."""
        keys = sorted(members, key=lambda key: key not in required)
        needed = sum(key in required for key in keys)
        if len(keys) > _PARAMETER_BITS:
            return self._in_order(members, required, between)
        rules = [self.rule(members[key]) for key in keys]

        def following(name: str) -> str:
            options = [f'"" %if is_ones([0:{needed}])' if needed else '""']
            for bit, rule in enumerate(rules):
                options.append(f"{between} {rule} {name}::set_bit({bit}) %if bit_clear({bit})")
            return "\n | ".join(options)

        rest = self.recursive(following, options="::_")
        firsts = " | ".join(f"{rule} {rest}::{1 << bit:#x}" for bit, rule in enumerate(rules))
        return self.rule(firsts) + ("" if needed else "?")

    def _in_order(self, members: Mapping[str, str], required: Collection[str], between: str) -> str:
        # From the last key back: what may follow a member, and what may come first.
        following, firsts, may_be_empty = "", list[str](), True
        for key, member in reversed(list(members.items())):
            if key in required:
                firsts, may_be_empty = [], False
            firsts.append(f"{member} {following}")
            optional = "" if key in required else "?"
            following = self.rule(f"({between} {member}){optional} {following}")
        return f"({' | '.join(firsts)}){'?' if may_be_empty else ''}"

    def literal(self, text: str) -> str:
        tokens = self._syntax.tokens
        pieces = enumerate(self._syntax.split(text))
        return " ".join(f"<[{tokens[p]}]>" if at % 2 else _quoted(p) for at, p in pieces if p)

    def with_id(self, text: str) -> str:
        return f" /{SHORT_ID}/ ".join(map(self.literal, text.split("{id}")))

    def until(self, terminal: str, end: str) -> str:
        """A match of the terminal, which stops at the first `end`; and that."""
        before, *rest = self._syntax.split(end)
        if not rest:
            return self.rule(f"({terminal}) {_quoted(end)}", options="[lazy]")
        # No text holds a token, so nothing has to be lazy.
        value = self.rule(f"({terminal}) {_quoted(before) if before else ''}", prefix="T")
        return f"{value} {self.literal(''.join(rest))}"

    def between(self, opening: str, terminal: str, closing: str) -> str:
        if len(self._syntax.split(opening)) > 1:
            return f"{self.literal(opening)} {self.until(terminal, closing)}"
        # One terminal, since the lexer would not leave free text for a shorter match.
        return self.until(f"{_quoted(opening)} ({terminal})", closing)

    def text_without(self, calls: CallFormat | None) -> str:
        """Any text in which no such call begins."""
        starts = [calls.trigger(form) for form in calls.parts] if calls else []
        plain = [_quoted(start) for start in starts if len(self._syntax.split(start)) == 1]
        if not (calls and plain):
            return "TEXT"
        before = "" if calls.alone else "TEXT"
        return self.rule(f"TEXT & ~({before} ({' | '.join(plain)}) TEXT)", prefix="T")

    def first_call(self, calls: CallFormat, form: CallForm, after_text: bool) -> str:
        start, trigger = calls.opening + form.head, calls.trigger(form)
        has_token = len(self._syntax.split(start)) > 1
        if not after_text or (calls.alone and has_token):
            return self.literal(start)
        if calls.alone:
            return self.rule(_quoted(start), options="[lazy]")
        if has_token:
            return self.until("TEXT", start)
        return f"{self.until('TEXT', trigger)} {self.literal(start.removeprefix(trigger))}"


def _calls(lark: _Lark, calls: CallFormat, chat: Chat, after_text: bool) -> str:
    arguments = {tool.name: _Arguments(lark, calls, tool).rule() for tool in chat.callable_tools}
    first, later = [], []
    for form in calls.parts:
        named = (f"{lark.with_id(name + form.middle)} {rule}" for name, rule in arguments.items())
        call = lark.rule(f"({' | '.join(named)}) {lark.with_id(form.tail)}")
        first.append(f"{lark.first_call(calls, form, after_text)} {call}")
        later.append(f"{lark.literal(calls.between + form.head)} {call}")
    more = f"({' | '.join(later)})*" if calls.parallel and chat.parallel_tool_calls else ""
    # Some models end each call with the newline that also leads to another.
    newline = r'"\n"?' if calls.between == "\n" else ""
    return f"({' | '.join(first)}) {more} {lark.literal(calls.closing)} {newline}"


class _Arguments:
    """The arguments of one tool, in one format."""

    def __init__(self, lark: _Lark, calls: CallFormat, tool: Tool) -> None:
        self._lark, self._calls, self._tool = lark, calls, tool
        self._schema = ToolSchema(tool)
        #: The rule for each schema that has one, by its text, so that recursion ends.
        self._values: dict[str, str] = {}

    def rule(self) -> str:
        root = self._schema.root
        if self._calls.is_json:
            return self._json_object(root) if self._schema.is_plain else self._json(root)
        if self._calls.quote:
            return self._quoted_value(root)
        options = " | ".join(f"({self._parameters(each)})" for each in self._schema.branches(root))
        return self._lark.rule(options)

    def _json(self, schema: Schema) -> str:
        rules = one_line_schema(without_notes(schema), lenient=not self._tool.strict)
        return self._lark.rule(f"%json {json.dumps(rules)}")

    def _json_object(self, schema: Schema) -> str:
        members = {
            key: f"{_quoted(_quoted(key))} /: ?/ {self._json(self._schema.standalone(value))}"
            for key, value in schema["properties"].items()
        }
        return f'"{{" {self._lark.any_order(members, schema.get("required", ()), "/, ?/")} "}}"'

    def _not_text(self, branches: Sequence[Schema]) -> str:
        python = {_PYTHON_VALUES.get(each.get("type", "")) for each in branches}
        strict = self._json(self._schema.standalone({"anyOf": list(map(without_notes, branches))}))
        return f"({' | '.join([strict, *sorted(filter(None, python))])})"

    def _parameters(self, schema: Schema) -> str:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        if members := {key: self._parameter(key, value) for key, value in properties.items()}:
            return self._lark.any_order(members, schema.get("required", ()), "")
        # DeepSeek leaves an empty line where there are none.
        return r'"\n"?' if others is False else self._parameter(None, others) + "*"

    def _parameter(self, key: str | None, schema: Any) -> str:
        lark = self._lark
        opening, closing = self._calls.parameter.split("{value}")

        def start(is_text: str) -> str:
            before, after = opening.replace("{is_text}", is_text).split("{key}")
            if key is None:
                return f"{lark.literal(before)} {_ANY_KEY} {lark.literal(after)}"
            return lark.literal(before + key + after)

        branches, options = list(self._schema.branches(schema)), []
        if texts := [each for each in branches if type_of(each) in ("string", None)]:
            options.append(f"{start('true')} {lark.until(_text_terminal(texts), closing)}")
        if others := [each for each in branches if type_of(each) != "string"]:
            options.append(f"{start('false')} {self._not_text(others)} {lark.literal(closing)}")
        if not options:
            raise ValueError(f"no value fits {key}")
        return lark.rule(" | ".join(options))

    def _quoted_value(self, schema: Any) -> str:
        known = json.dumps(schema)

        def build(name: str) -> str:
            self._values[known] = name
            return " | ".join(map(self._quoted_branch, self._schema.branches(schema)))

        return self._values.get(known) or self._lark.recursive(build)

    def _quoted_branch(self, schema: Schema) -> str:
        kind, quote = type_of(schema), self._calls.quote
        if kind is None:
            kinds = ["string", "number", "boolean", "null", "array", "object"]
            return self._quoted_value({"type": kinds})
        if kind == "string":
            return self._lark.between(quote, _text_terminal([schema]), quote)
        if kind == "object":
            return f'"{{" {self._quoted_members(schema)} "}}"'
        if kind != "array":
            return self._not_text([schema])
        item = self._quoted_value(schema.get("items", {}))
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0:
            return '"[" "]"'
        more = f'("," {item}){{{max(least - 1, 0)},{"" if most is None else int(most) - 1}}}'
        return f'"[" ({item} {"" if most == 1 else more}){"" if least else "?"} "]"'

    def _quoted_members(self, schema: Schema) -> str:
        properties, required = schema.get("properties"), schema.get("required", ())
        if not properties:
            if (others := schema.get("additionalProperties", {})) is False:
                return ""
            member = f'{_ANY_KEY} ":" {self._quoted_value(others)}'
            return f'({member} ("," {member})*)?'
        members = {}
        for key in sorted(properties, key=str.lower):  # as the template sorts them
            if re.search(r"[\[\]{},:]", key):
                raise ValueError(f"this model cannot write the key {key!r}")
            members[key] = f"{_quoted(key + ':')} {self._quoted_value(properties[key])}"
        return self._lark.any_order(members, required, '","')


def _text_terminal(branches: Sequence[Schema]) -> str:
    return " | ".join(map(_text_branch, branches))


def _text_branch(schema: Schema) -> str:
    if "const" in schema:
        return _quoted(schema["const"])
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    terminal = "TEXT"
    if least or most is not None:
        terminal = f"/(?s:.{{{least},{'' if most is None else int(most)}}})/"
    if pattern := schema.get("pattern"):
        terminal += f" & ({lark_search(pattern)})"
    return f"({terminal})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
