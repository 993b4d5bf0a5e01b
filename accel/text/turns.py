"""Rewrites a conversation into turns that a chat template can show."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accel.text.messages import ChatMessage
from accel.text.reply_formats import CallFormat


def with_instructions(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    first, *rest = messages
    if first.role == "system":
        return [_extended(first, text), *rest]
    return [ChatMessage("system", text), *messages]


def one_system_message(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Those at the start are joined. A later one stays in its place, so the prefix stays cached.

    It joins a tool's result, since after a user's turn templates drop the reasoning so far.
    """
    turns: list[ChatMessage] = []
    for message in messages:
        if message.role != "system" or not turns:
            turns.append(message)
        elif turns[-1].role == "system":
            turns[-1] = _extended(turns[-1], message.content)
        else:
            note = f"<system>\n{message.content}\n</system>"
            if turns[-1].role == "assistant":
                turns.append(ChatMessage("user", note))
            else:
                turns[-1] = _extended(turns[-1], note)
    return turns


def without_system_message(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    first, *rest = messages
    if first.role != "system":
        return [first, *rest]
    if rest and rest[0].role == "user":
        return [replace(rest[0], content=f"{first.content}\n\n{rest[0].content}"), *rest[1:]]
    return [replace(first, role="user"), *rest]


def user_joined(messages: Sequence[ChatMessage], after: str) -> list[ChatMessage]:
    """A user's message joins the one before it, if that has this role."""
    turns: list[ChatMessage] = []
    for message in messages:
        if message.role == "user" and turns and turns[-1].role == after:
            turns[-1] = _extended(turns[-1], message.content)
        else:
            turns.append(message)
    return turns


def remarks_as_reasoning(messages: Sequence[ChatMessage]) -> Iterator[ChatMessage]:
    """What the assistant said before its calls stays before them, and its turn stays open."""
    for message in messages:
        if message.tool_calls and message.content:
            reasoning = "\n\n".join(filter(None, (message.reasoning, message.content)))
            message = replace(message, content="", reasoning=reasoning)
        yield message


def _extended(message: ChatMessage, text: str) -> ChatMessage:
    return replace(message, content=f"{message.content}\n\n{text}")


def calls_as_text(messages: Sequence[ChatMessage], calls: CallFormat) -> Iterator[ChatMessage]:
    """Calls go into the assistant's text, and the results of one turn into one user's message."""
    for are_results, run in itertools.groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            results = (f"<tool_response>\n{each.content}\n</tool_response>" for each in run)
            yield ChatMessage("user", "\n".join(results))
            continue
        for message in run:
            if message.tool_calls:
                made = calls.spell([(call.name, call.arguments) for call in message.tool_calls])
                content = f"{message.content}\n{made}" if message.content else made
                message = replace(message, content=content, tool_calls=())
            yield message


def one_call_a_turn(messages: Sequence[ChatMessage]) -> Iterator[ChatMessage]:
    """A history may come from a model that makes several at once. Each goes before its result."""
    waiting: dict[str, ChatMessage] = {}
    for message in messages:
        if message.role != "tool":
            yield from waiting.values()
            waiting = {}
        if len(message.tool_calls) > 1:
            for at, call in enumerate(message.tool_calls):
                turn = ChatMessage(message.role) if at else message
                waiting[call.id or str(at)] = replace(turn, tool_calls=(call,))
            continue
        if waiting:
            known = message.tool_call_id in waiting
            yield waiting.pop(message.tool_call_id if known else next(iter(waiting)))
        yield message
    yield from waiting.values()
