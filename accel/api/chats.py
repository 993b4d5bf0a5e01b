"""Chats as Python callers give them, in OpenAI's form, and their replies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from accel.engine.scheduling.request import Completion, Request
from accel.text.chat import ChatPrompt
from accel.text.chat_template import Message
from accel.text.messages import Chat, ChatMessage, Tool, invalid_chat
from accel.text.reply_parser import text_and_reasoning

Conversation = Sequence[Message]
#: `Chat` takes these as they are.
_FIELDS = (
    "parallel_tool_calls",
    "reasoning_effort",
    "continue_final_message",
    "add_generation_prompt",
)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def chat_from_python(options: Mapping[str, Any]) -> tuple[Callable[[Any], Chat], dict[str, Any]]:
    """What makes a `Chat` of a conversation and these keyword arguments; and the other ones."""
    others = dict(options)
    fields = {name: others.pop(name) for name in _FIELDS if name in others}
    fields["tools"] = list(map(_tool, others.pop("tools", None) or ()))
    fields["variables"] = others.pop("chat_template_kwargs", None) or {}
    choice: Any = others.pop("tool_choice", None) or "auto"
    if isinstance(choice, Mapping):
        choice, fields["allowed_tools"] = "required", [Tool.from_json(choice).name]
    if choice not in ("auto", "none", "required"):
        message = 'tool_choice is "auto", "none", "required" or {"name": NAME}.'
        raise invalid_chat(message, "tool_choice")

    def make(messages: Any) -> Chat:
        listed = messages if isinstance(messages, Sequence) else ()
        return Chat(list(map(ChatMessage.from_json, listed)), tool_choice=choice, **fields)

    return make, others


def _tool(given: Any) -> Tool:
    if inspect.isroutine(given):
        from transformers.utils import get_json_schema

        try:
            given = get_json_schema(given)
        except Exception as error:  # its exceptions have no base of their own
            fix = "Give it type hints and a docstring with Args, or pass its JSON schema."
            raise invalid_chat(str(error), "tools", fix) from None
    return Tool.from_json(given)


def ended_itself(request: Request) -> bool:
    """Whether the model has finished its reply, which neither a limit nor a stop string cut."""
    return request.finish_reason == "stop" and request.stop_text is None


def read_reply(prompt: ChatPrompt, request: Request) -> Completion:
    completion, parser = request.completion(), prompt.parser()
    events = [*parser.feed(completion.text), *parser.finish(ended_itself(request))]
    text, reasoning = text_and_reasoning(events)
    return replace(completion, text=text, reasoning=reasoning, tool_calls=parser.calls)
