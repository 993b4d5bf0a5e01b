"""How model families write reasoning and tool calls. The formats are in reply_formats.yaml."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

#: Mistral's templates take no other id.
SHORT_ID = "[A-Za-z0-9]{9}"
#: Unicode keeps U+FDD0 to U+FDEF for a program's own use. Between the detokenizer and the parser,
#: each of a format's tokens is one of them, so that text which spells its name is not taken for it.
_FIRST_SENTINEL = 0xFDD0
SENTINELS = re.compile("[\ufdd0-\ufdef]")
#: Put after an answer that the model has ended itself, and after one that was cut off.
ENDED, CUT = "\ufdef", "\ufdee"


@dataclass(frozen=True, eq=False)
class ReasoningFormat:
    name: str
    opening: str
    closing: str
    #: Where the answer is a message of its own, its header; and that of a remark before a call.
    answer_opening: str = ""
    preamble_opening: str = ""
    #: For each effort that the template does not know, the nearest.
    efforts: Mapping[str, str] = field(default_factory=dict)
    #: vLLM's names.
    aliases: Sequence[str] = ()


class CallForm(NamedTuple):
    """What stands before a call's name, between that and its arguments, and after them."""

    head: str
    middle: str
    tail: str


@dataclass(frozen=True, eq=False)
class CallFormat:
    name: str
    #: The ways to write one call, with {name}, {arguments} and perhaps {id}.
    forms: Sequence[str]
    #: Before the first call, between two, and after the last.
    opening: str = ""
    between: str = ""
    closing: str = ""
    #: Arguments are JSON, unless one of these two is set. This is one argument, with {key}, {value}
    #: and perhaps {is_text}. A value that is text stands there bare, and any other as JSON.
    parameter: str = ""
    #: Or they are like JSON, but with bare keys, and with this on both sides of unescaped text.
    quote: str = ""
    parallel: bool = True
    #: Nothing marks a call, so it counts as one only where it is the whole answer.
    alone: bool = False
    short_ids: bool = False
    #: The template puts a turn's text after the calls' results, and ends the turn there.
    text_ends_turn: bool = False
    #: Tokens with which the model waits for the results.
    ends: Sequence[str] = ()
    aliases: Sequence[str] = ()

    @property
    def parts(self) -> list[CallForm]:
        return [CallForm(*re.split(r"\{name\}|\{arguments\}", form)) for form in self.forms]

    @property
    def is_json(self) -> bool:
        return not (self.parameter or self.quote)

    def trigger(self, form: CallForm) -> str:
        """The text that shows that a call has begun."""
        start = self.opening + form.head
        tag = re.match(r"<[^>]*>|\[\w+\]", start)
        return tag[0] if tag else start

    def spell(self, calls: Sequence[tuple[str, str]]) -> str:
        """Calls, each a name and its arguments in this format's own syntax."""
        head, middle, tail = (part.replace("{id}", "a1b2c3d4e") for part in self.parts[0])
        spelled = (head + name + middle + arguments + tail for name, arguments in calls)
        return self.opening + self.between.join(spelled) + self.closing


@dataclass(frozen=True, eq=False)
class ReplySyntax:
    """The formats that one kind of reply is read in, for one vocabulary."""

    reasoning: ReasoningFormat | None
    calls: CallFormat | None
    #: Those of the formats' tags that are tokens, with their ids.
    tokens: Mapping[str, int]

    @classmethod
    def of(
        cls, reasoning: ReasoningFormat | None, calls: CallFormat | None, tags: Mapping[str, int]
    ) -> ReplySyntax:
        texts = []
        if reasoning:
            texts += [reasoning.opening, reasoning.closing, reasoning.answer_opening]
        if calls:
            texts += [*calls.forms, calls.opening, calls.closing, calls.parameter, calls.quote]
        written = "\0".join(texts)
        return cls(reasoning, calls, {tag: tags[tag] for tag in tags if tag in written})

    @functools.cached_property
    def sentinels(self) -> dict[str, str]:
        return {tag: chr(point) for point, tag in enumerate(self.tokens, _FIRST_SENTINEL)}

    def split(self, text: str) -> list[str]:
        """Text and tokens' names in turn. It begins and ends with text, which may be empty."""
        names = sorted(self.tokens, key=len, reverse=True)
        return re.split(f"({'|'.join(map(re.escape, names))})", text) if names else [text]

    def marked(self, text: str) -> str:
        """As the parser sees it where the model writes it with its tokens."""
        return "".join(self.sentinels.get(piece, piece) for piece in self.split(text))


@functools.cache
def _data() -> Any:
    import yaml

    return yaml.safe_load(files("accel.text").joinpath("reply_formats.yaml").read_bytes())


@functools.cache
def reasoning_formats() -> dict[str, ReasoningFormat]:
    return {name: ReasoningFormat(name, **each) for name, each in _data()["reasoning"].items()}


@functools.cache
def call_formats() -> dict[str, CallFormat]:
    return {name: CallFormat(name, **each) for name, each in _data()["calls"].items()}
