"""From a conversation to a prompt, with all that it takes to guide and to read the reply."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from accel.settings import AUTO, Settings
from accel.spi import Finding, InputError
from accel.spi.text import choices_text
from accel.text import turns
from accel.text.chat_template import Message
from accel.text.grammar import Grammar, OutputFormat
from accel.text.messages import EFFORTS, Chat, ChatMessage, Tool, ToolCall, invalid_chat
from accel.text.reply_formats import (
    SENTINELS,
    SHORT_ID,
    CallFormat,
    ReasoningFormat,
    ReplySyntax,
    call_formats,
    reasoning_formats,
)
from accel.text.reply_grammar import reply_grammar
from accel.text.reply_parser import ReplyParser
from accel.text.tokenizer import Tokenizer

_Format = TypeVar("_Format", bound=CallFormat | ReasoningFormat)
#: For a model whose template knows no calls. Instruction-tuned models have mostly seen it.
_GENERIC = "hermes"
#: More tokens than a tag that opens reasoning has, even spelled byte by byte.
_TAIL_TOKENS = 40
_PROBE_TOOL = Tool("probe", "Probes.", {"type": "object", "properties": {"x": {"type": "integer"}}})
_PROBE_CALL = ToolCall("a1b2c3d4e", "probe", '{"x": 1}')
_PROBE = (
    ChatMessage("user", "Go."),
    ChatMessage("assistant", tool_calls=(_PROBE_CALL,)),
    ChatMessage("tool", "Done.", tool_call_id=_PROBE_CALL.id),
)
_NESTED_PROBE = (
    _PROBE[0],
    ChatMessage("assistant", tool_calls=(replace(_PROBE_CALL, arguments='{"x": ["y"]}'),)),
    _PROBE[2],
)


class _Calling(NamedTuple):
    """What a template does with tools."""

    format: CallFormat
    #: Where it does not, we write these into the messages ourselves.
    writes_calls: bool = False
    lists_tools: bool = False
    #: DeepSeek's join a call's arguments as text, and some look for a content of None.
    text_arguments: bool = False
    no_content: str | None = ""
    #: Qwen3-Coder's first template prints a list or an object as Python does, not as JSON.
    prints_python: bool = False


@dataclass(frozen=True)
class ChatPrompt:
    token_ids: list[int]
    tokenizer: Tokenizer
    grammar: Grammar | None
    #: None where the whole reply is content.
    syntax: ReplySyntax | None
    tools: Sequence[Tool]
    in_reasoning: bool

    def parser(self) -> ReplyParser:
        """For the text that `decode` gives."""
        syntax, decode = self.syntax, self.tokenizer.decode
        tags = syntax.tokens.items() if syntax else ()
        shown = {self._sentinels[token_id]: decode([token_id]) for _, token_id in tags}
        return ReplyParser(syntax, self.tools, self.in_reasoning, shown)

    def decode(self, token_ids: Sequence[int]) -> str:
        """With a sentinel for each of the syntax's tokens."""
        decode, text = self.tokenizer.decode, ""
        if not self._sentinels:
            return decode(token_ids)
        for is_tag, run in itertools.groupby(token_ids, self._sentinels.__contains__):
            if is_tag:
                text += "".join(map(self._sentinels.__getitem__, run))
            else:
                # After another token, because a decoder may drop the first one's leading space.
                before = self._word if text else []
                text += SENTINELS.sub("", decode([*before, *run])[len(decode(before)) :])
        return text

    def stops(self, stops: Sequence[str]) -> tuple[str, ...]:
        """Stop strings, also as `decode` gives them."""
        return (*stops, *(map(self.syntax.marked, stops) if self.syntax else ()))

    @functools.cached_property
    def _sentinels(self) -> dict[int, str]:
        marks = self.syntax.sentinels if self.syntax else {}
        return {self.tokenizer.tags[tag]: mark for tag, mark in marks.items()}

    @functools.cached_property
    def _word(self) -> list[int]:
        return self.tokenizer.encode("a", add_special_tokens=False)


class ChatFormat:
    """How one model chats, as its template shows. Safe in any thread."""

    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        self._tokenizer, source = tokenizer, tokenizer.template_source or ""
        self._source = source
        self._defaults = json.loads(settings.default_chat_template_kwargs or "{}")
        Chat(_PROBE, variables=self._defaults)  # refuses the reserved ones
        if settings.chat_template:  # the user's own can be mended, so it has to compile
            tokenizer.template  # noqa: B018
        self._forced = _named(call_formats(), settings.tool_call_parser, "--tool-call-parser")
        self.reasoning: ReasoningFormat | None = None
        if settings.reasoning_parser != "none":
            known = reasoning_formats()
            found = (each for each in known.values() if _mentions(source, each))
            forced = _named(known, settings.reasoning_parser, "--reasoning-parser")
            self.reasoning = next(itertools.chain(forced, found), None)
        self._syntax = functools.cache(self._make_syntax)
        self._shows = functools.cache(self._shows_roles)

    def describe(self) -> dict[str, Any]:
        if not self._tokenizer.has_chat_template:
            return {}
        return {
            "tool_call_parser": self._calling.format.name,
            "tools_in_template": self._calling.lists_tools,
            "reasoning_parser": self.reasoning and self.reasoning.name,
        }

    def prompt(self, chat: Chat, form: OutputFormat | None, context: int | None) -> ChatPrompt:
        """The answer, which follows any reasoning, is held to `form`."""
        token_ids = self.encode(chat, context)
        reasons, in_reasoning = self._reasoning_at(chat, token_ids)
        syntax = self._syntax(reasons, bool(chat.tools), bool(form))
        grammar = None
        if chat.tools or (form and reasons):
            grammar = reply_grammar(chat, syntax, form, in_reasoning, self.end_token_ids)
        elif form:
            grammar = form.grammar()._replace(end_token_ids=self.end_token_ids)
        tools = chat.callable_tools
        read = self._syntax(reasons, bool(tools), bool(form)) if reasons or tools else None
        return ChatPrompt(token_ids, self._tokenizer, grammar, read, tools, in_reasoning)

    def encode(self, chat: Chat, context: int | None) -> list[int]:
        variables = {**self._defaults, **self._effort(chat.reasoning_effort), **chat.variables}
        variables["add_generation_prompt"] = chat.add_generation_prompt
        messages = chat.messages
        calling = _Calling(call_formats()[_GENERIC], writes_calls=True)
        with_tools = any(each.tool_calls or each.role == "tool" for each in messages)
        if with_tools := with_tools or bool(chat.tools):
            calling = self._calling
        if chat.tools and calling.lists_tools:
            variables["tools"] = [tool.to_json() for tool in chat.tools]
        elif chat.callable_tools:
            messages = turns.with_instructions(messages, _instructions(chat.tools, calling.format))
        token_ids = self._tokenizer.encode_chat(
            self._written(self._fitted(messages, calling, with_tools), calling),
            context,
            variables,
            chat.continue_final_message,
        )
        reasoning = self.reasoning
        if reasoning and chat.reasoning_effort == "none" and self._reasoning_at(chat, token_ids)[1]:
            # The template has no switch for it.
            token_ids += self._tokenizer.encode(reasoning.closing, add_special_tokens=False)
        return token_ids

    @functools.cached_property
    def end_token_ids(self) -> tuple[int, ...]:
        tags = self._tokenizer.tags
        return tuple(tags[tag] for tag in self._calling.format.ends if tag in tags)

    def _make_syntax(self, reasons: bool, has_tools: bool, has_form: bool) -> ReplySyntax:
        calls = self._calling.format if has_tools else None
        if calls and calls.alone and has_form:  # bare JSON is the answer, then
            calls = replace(calls, forms=[form for form in calls.forms if form[0] != "{"])
        return ReplySyntax.of(self.reasoning if reasons else None, calls, self._tokenizer.tags)

    def _reasoning_at(self, chat: Chat, token_ids: Sequence[int]) -> tuple[bool, bool]:
        """Whether the reply may have reasoning, and whether the prompt has opened it."""
        if self.reasoning is None:
            return False, False
        opening, closing = self.reasoning.opening.strip(), self.reasoning.closing
        if chat.continue_final_message and (begun := chat.messages[-1].content):
            is_open = begun.rfind(opening) > begun.rfind(closing)
            return is_open, is_open
        tail = self._tokenizer.decode(token_ids[-_TAIL_TOKENS:], skip_special_tokens=False).rstrip()
        if header := self.reasoning.answer_opening:
            return not tail.endswith(header), tail.endswith(opening)
        return not tail.endswith(closing), tail.endswith(opening)

    def _effort(self, effort: str | None) -> dict[str, Any]:
        """Under each name that templates use."""
        if effort is None:
            return {}
        variables: dict[str, Any] = dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
        effort = self.reasoning.efforts.get(effort, effort) if self.reasoning else effort
        if effort != "none" or re.search("['\"]none['\"]", self._source):
            variables["reasoning_effort"] = self._nearest_efforts.get(effort, effort)
        return variables

    @functools.cached_property
    def _nearest_efforts(self) -> dict[str, str]:
        """Some templates refuse the levels that they lack. Of two as near, the higher is taken."""
        question, levels = [{"role": "user", "content": "a"}], EFFORTS[1:]
        taken = [
            at
            for at, level in reversed(list(enumerate(levels)))
            if self._try(question, {"enable_thinking": True, "reasoning_effort": level})
        ]
        return {
            level: levels[min(taken, key=lambda other: abs(other - at), default=at)]
            for at, level in enumerate(levels)
        }

    @functools.cached_property
    def _calling(self) -> _Calling:
        """Found by having the template write a call."""
        formats = self._forced or list(call_formats().values())
        tools = {**self._defaults, "tools": [_PROBE_TOOL.to_json()]}
        for as_text, no_content in itertools.product((False, True), ("", None)):
            trial = _Calling(formats[0], True, False, as_text, no_content)
            text = self._try(self._written(_PROBE, trial), tools)
            if found := next((each for each in formats if _has_probe(text, each)), None):
                nested = self._try(self._written(_NESTED_PROBE, trial), tools)
                return trial._replace(
                    format=found,
                    lists_tools=_PROBE_TOOL.description in text,
                    prints_python=bool(found.parameter) and "['y']" in nested,
                )
        if self._forced:  # the user knows better
            lists_tools = _PROBE_TOOL.description in self._try(
                [{"role": "user", "content": "a"}], tools
            )
            return _Calling(formats[0], lists_tools or not formats[0].is_json, lists_tools)
        return _Calling(call_formats()[_GENERIC])

    def _shows_roles(self, calling: _Calling, roles: str) -> bool:
        """Whether the template writes each message of such a conversation. Some drop one."""
        probe: list[ChatMessage] = []
        for at, role in enumerate(roles.split()):
            call_id = _PROBE_CALL.id if role == "tool" else ""
            probe += [_PROBE[1]] if call_id else []
            probe.append(ChatMessage(role, f"Probe{at}", tool_call_id=call_id))
        text = self._try(self._written(probe, calling), self._defaults)
        return all(message.content in text for message in probe)

    def _try(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        try:
            return self._tokenizer.render_chat(messages, variables)
        except InputError:
            return ""

    def _fitted(
        self, messages: Sequence[ChatMessage], calling: _Calling, with_tools: bool
    ) -> Sequence[ChatMessage]:
        """Agents send turns that many templates refuse or drop, such as later system messages."""
        if not calling.writes_calls:
            messages = list(turns.calls_as_text(messages, calling.format))
        elif not calling.format.parallel:
            messages = list(turns.one_call_a_turn(messages))
        if calling.format.text_ends_turn:
            messages = list(turns.remarks_as_reasoning(messages))
        shows = functools.partial(self._shows, calling)
        # Known before the first result, so that the earlier turns stay as they were cached.
        has_results = with_tools and calling.writes_calls
        if not shows("system system user system assistant user") or (
            has_results and not shows("user tool system")
        ):
            messages = turns.one_system_message(messages)
        if not shows("system user"):
            messages = turns.without_system_message(messages)
        if has_results and not shows("user tool user"):
            messages = turns.user_joined(messages, "tool")
        return messages if shows("user user") else turns.user_joined(messages, "user")

    def _written(self, messages: Sequence[ChatMessage], calling: _Calling) -> list[Message]:
        """As the template reads them."""
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        written: list[Message] = []
        for message in messages:
            plain = {**message.extra, "role": message.role, "content": message.content}
            if message.reasoning:
                plain |= dict.fromkeys(("reasoning_content", "reasoning"), message.reasoning)
                if not (message.content and message.tool_calls):  # gpt-oss takes only one
                    plain["thinking"] = message.reasoning
            if message.tool_calls:
                plain["content"] = message.content or calling.no_content
                plain["tool_calls"] = [_written_call(each, calling) for each in message.tool_calls]
            if message.tool_call_id:
                plain["tool_call_id"] = _written_id(message.tool_call_id, calling.format)
                if message.tool_call_id in names:
                    plain.setdefault("name", names[message.tool_call_id])
            written.append(plain)
        return written


def _named(formats: Mapping[str, _Format], name: str, flag: str) -> list[_Format]:
    """One of vLLM's names may stand for several versions of a format."""
    named = [each for each in formats.values() if name in (each.name, *each.aliases)]
    if name != AUTO and not named:
        fix = f"Leave it out, and it is found from the chat template. {choices_text(name, formats)}"
        raise InputError(Finding.error("setting-invalid", f"{flag} cannot be {name!r}.", fix))
    return named


def _mentions(template: str, reasoning: ReasoningFormat) -> bool:
    tags = [reasoning.opening.strip(), *([] if reasoning.answer_opening else [reasoning.closing])]
    return any(tag in template for tag in tags)


def _has_probe(text: str, calls: CallFormat) -> bool:
    if calls.is_json:
        arguments = r'\{"x": ?1\}'
    elif calls.quote:
        arguments = r"\{x:1\}"
    else:
        arguments = re.escape(calls.parameter.format(key="x", value=1, is_text="false"))
    for form in calls.parts:
        start = (calls.opening + form.head + "probe" + form.middle).replace("{id}", _PROBE_CALL.id)
        if re.search(re.escape(start) + arguments, text):
            return True
    return False


def _written_call(call: ToolCall, calling: _Calling) -> dict[str, Any]:
    try:
        arguments = from_json(call.arguments or "{}", allow_inf_nan=False)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        message = f"The arguments of the earlier call of {call.name} are not a JSON object."
        raise invalid_chat(message, fix="Leave out a call that was cut off.")
    if calling.text_arguments:
        arguments = json.dumps(arguments, ensure_ascii=False)
    elif calling.prints_python:
        nested = {key: each for key, each in arguments.items() if isinstance(each, list | dict)}
        arguments |= {key: json.dumps(each, ensure_ascii=False) for key, each in nested.items()}
    function = {"name": call.name, "arguments": arguments}
    return {"id": _written_id(call.id, calling.format), "type": "function", "function": function}


def _written_id(call_id: str, calls: CallFormat) -> str:
    if not calls.short_ids or re.fullmatch(SHORT_ID, call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _instructions(tools: Sequence[Tool], calls: CallFormat) -> str:
    listed = "\n".join(json.dumps(t.to_json()["function"], ensure_ascii=False) for t in tools)
    arguments = '{"KEY": "VALUE"}'
    if calls.parameter:
        arguments = calls.parameter.format(key="KEY", value="VALUE", is_text="true")
    elif calls.quote:
        arguments = f"{{KEY:{calls.quote}VALUE{calls.quote}}}"
    return (
        f"You have these tools, each with the JSON schema of its arguments:\n{listed}\n\n"
        f"To use one, write a call in this form:\n{calls.spell([('NAME', arguments)])}\n"
        "Its result comes in the next message. If you need no tool, just answer."
    )
