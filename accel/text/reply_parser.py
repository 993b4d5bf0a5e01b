"""Takes a reply apart as it comes: reasoning, the answer, and tool calls.

transformers' response parser finds the regions, from a template that is made of our formats.
"""

from __future__ import annotations

import functools
import json
import re
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from accel.text.messages import TOOL_NAME, Tool, ToolCall
from accel.text.reply_formats import CUT, ENDED, SENTINELS, SHORT_ID, ReplySyntax
from accel.text.schemas import ToolSchema, type_of

_TEMPLATES_KEPT = 32
_PYTHON_VALUES = {"True": "true", "False": "false", "None": "null"}
_BARE_KEY = re.compile(r"(?<=[{,])([^\[\]{},:]+):")
_BARE_VALUE = re.compile(r"(?<=[:,\[])(True|False|None)(?=[,\]}])")


class ReplyEvent(NamedTuple):
    """A piece of a reply. A call is `call`, some `arguments`, and `called` only if it is whole."""

    kind: Literal["reasoning", "content", "call", "arguments", "called"]
    text: str = ""
    #: For `call` without its arguments, and for `called` with them.
    call: ToolCall | None = None


def text_and_reasoning(events: Sequence[ReplyEvent]) -> tuple[str, str]:
    text, reasoning = (
        "".join(event.text for event in events if event.kind == kind)
        for kind in ("content", "reasoning")
    )
    return text, reasoning


class ReplyParser:
    """The events are the same however the text is cut. Without a syntax, all is content.

    `shown` has the tags that stay in the text where they mean nothing.
    """

    def __init__(
        self,
        syntax: ReplySyntax | None = None,
        tools: Sequence[Tool] = (),
        in_reasoning: bool = False,
        shown: Mapping[str, str] | None = None,
    ) -> None:
        self._syntax, self._shown = syntax, shown or {}
        self._tools = {tool.name: tool for tool in tools}
        #: The calls that are whole.
        self.calls: list[ToolCall] = []
        #: Whether the text so far ends inside the reasoning, or inside a call.
        self.in_reasoning = self.in_call = False
        self._call: ToolCall | None = None
        self._body = ""
        self._kind: Literal["reasoning", "content"] = "content"
        #: Newlines that count only if more text follows them, and no tag.
        self._newlines = ""
        self._after_tag = False
        if syntax:
            from transformers.utils.chat_parsing import ResponseParser

            self._regions = ResponseParser(_response_template(syntax), prefix="")
            if in_reasoning and syntax.reasoning:
                self.feed(syntax.marked(syntax.reasoning.opening))

    def feed(self, text: str) -> list[ReplyEvent]:
        if self._syntax is None:
            return [ReplyEvent("content", text)] if text else []
        return [event for found in self._regions.feed(text) for event in self._translate(found)]

    def finish(self, ended: bool) -> list[ReplyEvent]:
        """`ended` says that the model ended the reply itself, so that nothing was cut off."""
        if self._syntax is None:
            return []
        last = self._regions.feed(ENDED if ended else CUT)
        # Finalizing closes what is open, though the model has not.
        last += [each for each in self._regions.finalize()[1] if each["type"] == "region_chunk"]
        events: list[ReplyEvent] = []
        for found in last:
            if not ended and found["type"] == "region_chunk":
                if found["field"].startswith("call"):
                    continue
                found = {**found, "text": self._before_tags(found["text"])}
            events += self._translate(found)
        if self._newlines and self._kind == "content":
            events.append(ReplyEvent("content", self._newlines))
        return events

    def _before_tags(self, text: str) -> str:
        """Without the start of a tag or a call, in which the reply was cut off."""
        assert self._syntax
        if calls := self._syntax.calls:
            for form in calls.parts:
                text = text.partition(self._syntax.marked(calls.trigger(form)))[0]
        before, *tags = SENTINELS.split(text.removesuffix(CUT))
        return before.rstrip("</") if tags else before

    def _translate(self, found: Mapping[str, Any]) -> Iterator[ReplyEvent]:
        region, is_text = found["field"], found["type"] == "region_chunk"
        if not is_text and region != "content":
            self._newlines, self._after_tag = "", True
            self.in_reasoning = region == "reasoning" and found["type"] == "region_open"
        if not region.startswith("call"):
            if is_text and region != "end":
                self._kind = "reasoning" if region == "reasoning" else "content"
                yield from self._text(found["text"])
        elif is_text:
            yield from self._call_text(int(region.removeprefix("call")), found["text"])
        elif found["type"] == "region_open":
            self._call, self._body, self.in_call = None, "", True
        else:
            yield from self._close_call(int(region.removeprefix("call")))

    def _text(self, text: str) -> Iterator[ReplyEvent]:
        text = self._newlines + SENTINELS.sub(lambda mark: self._shown.get(mark[0], ""), text)
        text = text.lstrip("\n") if self._after_tag else text
        certain = text.rstrip("\n")
        self._newlines = text[len(certain) :]
        if certain:
            self._after_tag = False
            yield ReplyEvent(self._kind, certain)

    def _call_text(self, form: int, text: str) -> Iterator[ReplyEvent]:
        """JSON is passed on as it comes. Other arguments have to be whole to become JSON."""
        assert self._syntax and self._syntax.calls
        self._body += text
        if self._call:
            yield ReplyEvent("arguments", text)
        elif self._syntax.calls.is_json and (named := self._named(form)) and named[1]:
            # Not before its arguments begin: a client could take a call without them for whole.
            yield from self._begin(*named)

    def _close_call(self, form: int) -> Iterator[ReplyEvent]:
        assert self._syntax and self._syntax.calls
        named, calls = self._named(form), self._syntax.calls
        if named is None or named[0] not in self._tools:
            return
        name, arguments = named
        if calls.parameter:
            arguments = _from_parameters(arguments, self._syntax, self._tools[name])
        elif calls.quote:
            arguments = _from_quoted(arguments, self._syntax.marked(calls.quote))
        try:
            from_json(arguments)
        except ValueError:  # one of the caller's own stop tokens has ended it
            return
        if self._call is None:
            yield from self._begin(name, arguments)
        assert self._call
        self.calls.append(replace(self._call, arguments=arguments))
        self.in_call = False
        yield ReplyEvent("called", call=self.calls[-1])

    def _named(self, form: int) -> tuple[str, str] | None:
        """The open call's name, and its arguments so far."""
        assert self._syntax and self._syntax.calls
        middle = _pattern(self._syntax, self._syntax.calls.parts[form].middle)
        found = re.match(f"({TOOL_NAME}){middle}", self._body)
        return (found[1], self._body[found.end() :]) if found else None

    def _begin(self, name: str, arguments: str) -> Iterator[ReplyEvent]:
        self._call = ToolCall(f"call_{secrets.token_hex(12)}", name, "")
        yield ReplyEvent("call", call=self._call)
        yield ReplyEvent("arguments", arguments)


def _pattern(syntax: ReplySyntax, text: str) -> str:
    return SHORT_ID.join(re.escape(syntax.marked(part)) for part in text.split("{id}"))


@functools.lru_cache(_TEMPLATES_KEPT)
def _response_template(syntax: ReplySyntax) -> dict[str, Any]:
    fields: dict[str, dict[str, Any]] = {"content": {}}
    if reasoning := syntax.reasoning:
        closing = syntax.marked(reasoning.closing)
        # Further on, such a tag is the answer's own text.
        start = "" if reasoning.answer_opening else r"\A\s*"
        opening = start + _pattern(syntax, reasoning.opening)
        fields["reasoning"] = {"open_pattern": opening, "close": closing}
        if reasoning.answer_opening:
            headers = [reasoning.answer_opening, reasoning.preamble_opening]
            fields["answer"] = {"open": list(map(syntax.marked, headers)), "close": closing}
    if calls := syntax.calls:
        for number, form in enumerate(calls.parts):
            head, tail = _pattern(syntax, form.head), _pattern(syntax, form.tail)
            first = r"\A" if calls.alone else _pattern(syntax, calls.opening)
            later = f"|(?<={tail}){_pattern(syntax, calls.between)}" if calls.opening else ""
            close = tail
            if form.tail in ("", "}"):  # which alone does not show that the call is over
                close = f"{tail}(?={ENDED}|{head})" if calls.parallel else f"{tail}(?={ENDED})"
            opening = f"(?:{first}{later}){head}"
            fields[f"call{number}"] = {"open_pattern": opening, "close_pattern": close}
            if calls.closing:
                fields["end"] = {"open_pattern": f"(?<={tail}){_pattern(syntax, calls.closing)}"}
    return {"start_anchor": ENDED, "fields": fields}


def _from_parameters(text: str, syntax: ReplySyntax, tool: Tool) -> str:
    assert syntax.calls
    pattern = _pattern(syntax, syntax.calls.parameter)
    for name in ("key", "is_text", "value"):
        pattern = pattern.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>.*?)")
    schema, members = ToolSchema(tool), []
    objects = list(schema.branches(schema.root))
    for found in re.finditer(pattern, text, re.DOTALL):
        key, value = found["key"], found["value"]
        declared = [
            each["properties"][key] for each in objects if key in each.get("properties", ())
        ]
        declared = declared or [each.get("additionalProperties") for each in objects]
        kinds = set(map(type_of, schema.branches({"anyOf": declared})))
        as_json = _PYTHON_VALUES.get(value, value)
        if found.groupdict().get("is_text") == "true" or not _is_json_of(as_json, kinds):
            as_json = _json_text(value)
        members.append(f"{_json_text(key)}: {as_json}")
    return f"{{{', '.join(members)}}}"


def _is_json_of(text: str, kinds: Collection[str | None]) -> bool:
    """Whether a bare value is JSON of one of these types, and so not text. None is any type."""
    if "string" not in kinds and None not in kinds:
        return True
    try:
        kind = type_of({"const": from_json(text, allow_inf_nan=False)})
    except ValueError:
        return False
    fitting = {kind, None, "number" if kind == "integer" else kind}
    return kind != "string" and not fitting.isdisjoint(kinds)


def _from_quoted(text: str, quote: str) -> str:
    def bare(piece: str) -> str:
        piece = _BARE_VALUE.sub(lambda value: _PYTHON_VALUES[value[0]], piece)
        return _BARE_KEY.sub(lambda key: f"{_json_text(key[1])}:", piece)

    pieces = enumerate(text.split(quote))
    return "".join(_json_text(piece) if at % 2 else bare(piece) for at, piece in pieces)


def _json_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
