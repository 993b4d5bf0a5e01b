"""The input items and tools of /v1/responses, as a chat's messages and tools."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from accel.serve.bodies import (
    BodyPart,
    Items,
    TextPart,
    TextParts,
    joined,
    only,
)
from accel.serve.dialects.chat import (
    FunctionDefinition,
    role_of,
)
from accel.serve.dialects.custom_tools import CustomTool, arguments_of
from accel.text.messages import ChatMessage, Tool, ToolCall

_ITEM_LABELS = ("id", "status", "phase", "provider_data", "parsed_arguments")


class MessageItem(BodyPart):
    labels: ClassVar = _ITEM_LABELS

    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: TextParts

    def message(self) -> ChatMessage:
        return ChatMessage(role_of(self.role), joined(self.content))


class ReasoningItem(BodyPart):
    labels: ClassVar = (*_ITEM_LABELS, "encrypted_content")

    type: Literal["reasoning"]
    content: Items[TextPart] = []
    summary: Items[TextPart] = []

    def message(self) -> ChatMessage:
        return ChatMessage("assistant", reasoning=joined(self.content or self.summary))


class CallItem(BodyPart):
    labels: ClassVar = (*_ITEM_LABELS, "caller")

    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str = ""
    arguments: str

    def message(self) -> ChatMessage:
        call = ToolCall(self.call_id, qualified(self.namespace, self.name), self.arguments)
        return ChatMessage("assistant", tool_calls=(call,))


class CustomCallItem(BodyPart):
    labels: ClassVar = CallItem.labels

    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str = ""
    input: str

    def message(self) -> ChatMessage:
        name = qualified(self.namespace, self.name)
        call = ToolCall(self.call_id, name, arguments_of(self.input))
        return ChatMessage("assistant", tool_calls=(call,))


class ResultItem(BodyPart):
    labels: ClassVar = (*_ITEM_LABELS, "name", "namespace", "caller")

    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: TextParts

    def message(self) -> ChatMessage:
        return ChatMessage("tool", joined(self.output), tool_call_id=self.call_id)


InputItem = Annotated[
    MessageItem | ReasoningItem | CallItem | CustomCallItem | ResultItem,
    Field(discriminator="type"),
    only(
        *("message", "reasoning", "function_call", "function_call_output"),
        *("custom_tool_call", "custom_tool_call_output"),
        default="message",
    ),
]


def as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class FunctionTool(FunctionDefinition):
    labels: ClassVar = ("defer_loading", "output_schema")
    neutral: ClassVar = {"allowed_callers": (["direct"],)}

    type: Literal["function"]


_Callable = Annotated[
    FunctionTool | CustomTool,
    Field(discriminator="type"),
    only("function", "custom", default="function"),
]


class ToolNamespace(BodyPart):
    """Codex groups its own tools so, and those of each MCP server."""

    type: Literal["namespace"]
    name: str
    description: str = ""
    tools: Items[_Callable]

    def tools_shown(self) -> list[Tool]:
        """Templates know no groups, so the first tool carries the group's description."""
        tools = [replace(t.tool(), name=qualified(self.name, t.name)) for t in self.tools]
        if tools and self.description:
            about = f"About {self.name}: {self.description}"
            tools[0] = replace(tools[0], description=f"{tools[0].description}\n\n{about}")
        return tools


_NO_HOSTED_TOOLS = '. This server runs no tool itself; in Codex, set web_search = "disabled"'
AnyTool = Annotated[
    FunctionTool | CustomTool | ToolNamespace,
    Field(discriminator="type"),
    only("function", "custom", "namespace", default="function", fix=_NO_HOSTED_TOOLS),
]


def shown_tools(given: FunctionTool | CustomTool | ToolNamespace) -> list[Tool]:
    return given.tools_shown() if isinstance(given, ToolNamespace) else [given.tool()]


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def merged_turns(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """The items of one turn become one message."""
    merged: list[ChatMessage] = []
    for role, group in itertools.groupby(messages, lambda message: message.role):
        run = list(group)
        if role != "assistant":
            merged += run
            continue
        whole = replace(
            run[0],
            content="\n\n".join(each.content for each in run if each.content),
            reasoning="\n\n".join(each.reasoning for each in run if each.reasoning),
            tool_calls=tuple(call for each in run for call in each.tool_calls),
        )
        merged.append(whole)
    return merged
