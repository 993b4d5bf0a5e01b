"""A conversation as typed records. Every API's request is translated to these."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from accel.spi import Finding, InputError

#: Every format of calls can spell such a name.
TOOL_NAME = r"[A-Za-z0-9_.:/-]{1,128}"
MOST_TOOLS = 512
#: Variables of a template that the request's other fields set.
_RESERVED = ("messages", "tools", "add_generation_prompt", "chat_template")
_REASONING_KEYS = ("reasoning_content", "reasoning")

ToolChoice = Literal["auto", "none", "required"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[str, ...] = get_args(Effort)


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run one of the caller's tools."""

    id: str
    name: str
    #: A JSON object, as text.
    arguments: str

    def to_json(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}

    @classmethod
    def from_json(cls, data: Any) -> ToolCall:
        function = _function(data, "A tool call")
        arguments = function.get("arguments") or "{}"
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return cls(str(data.get("id") or ""), function["name"], arguments)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    #: A JSON schema. With none, the tool takes no arguments.
    parameters: Mapping[str, Any] | None = None
    #: Refuse a schema with a keyword that cannot be enforced.
    strict: bool = False
    #: A narrower schema, which calls are held to and the model is not shown.
    enforced: Mapping[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    @classmethod
    def from_json(cls, data: Any) -> Tool:
        function = _function(data, "A tool")
        parameters = function.get("parameters")
        if not isinstance(parameters, Mapping | None):
            raise invalid_chat(f"The parameters of {function['name']} are not a JSON schema.")
        description = function.get("description") or ""
        return cls(function["name"], description, parameters, bool(function.get("strict")))


@dataclass(frozen=True)
class ChatMessage:
    role: str
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    #: In a tool's result, the call that it answers.
    tool_call_id: str = ""
    #: Other keys for the template, such as `name`.
    extra: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, data: Any) -> ChatMessage:
        """From OpenAI's form."""
        if not isinstance(data, Mapping):
            raise malformed_chat()
        extra = dict(data)
        role, content = extra.pop("role", None), extra.pop("content", None)
        calls = tuple(map(ToolCall.from_json, extra.pop("tool_calls", None) or ()))
        thoughts = [extra.pop(key, None) for key in _REASONING_KEYS]
        reasoning = next(filter(None, thoughts), "")
        if content is None and (calls or reasoning):
            content = ""
        elif isinstance(content, list) and all(map(_is_text_part, content)):
            content = "\n".join(part["text"] for part in content)
        if not (isinstance(role, str) and isinstance(content, str) and isinstance(reasoning, str)):
            raise malformed_chat()
        return cls(role, content, reasoning, calls, extra.pop("tool_call_id", None) or "", extra)


@dataclass(frozen=True)
class Chat:
    """A conversation, and what its next turn may do."""

    messages: Sequence[ChatMessage]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = "auto"
    #: If any, only these of the tools may be called.
    allowed_tools: Sequence[str] = ()
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    #: For the template.
    variables: Mapping[str, Any] = field(default_factory=dict)
    #: Go on with the last message, and do not begin a new turn.
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    def __post_init__(self) -> None:
        if not self.messages:
            raise malformed_chat()
        self._check_tools()
        if reserved := [name for name in _RESERVED if name in self.variables]:
            message = f"chat_template_kwargs cannot set {', '.join(reserved)}."
            raise invalid_chat(message, "chat_template_kwargs")
        last = self.messages[-1]
        if self.continue_final_message and (last.role != "assistant" or last.tool_calls):
            raise invalid_chat("Only an assistant's text can be continued.", "messages")

    @property
    def callable_tools(self) -> list[Tool]:
        if self.tool_choice == "none":
            return []
        allowed = self.allowed_tools
        return [tool for tool in self.tools if not allowed or tool.name in allowed]

    def _check_tools(self) -> None:
        if len(self.tools) > MOST_TOOLS:
            raise invalid_chat(f"There may be {MOST_TOOLS} tools, not {len(self.tools)}.", "tools")
        names: set[str] = set()
        for tool in self.tools:
            if not re.fullmatch(TOOL_NAME, tool.name):
                message = f"A tool's name has to match {TOOL_NAME}, and {tool.name!r} does not."
                raise invalid_chat(message, "tools")
            if tool.name in names:
                raise invalid_chat(f"Two tools are named {tool.name}.", "tools")
            names.add(tool.name)
        if unknown := [name for name in self.allowed_tools if name not in names]:
            raise invalid_chat(f"There is no tool named {unknown[0]!r}.", "tool_choice")
        if self.tool_choice == "required" and not names:
            raise invalid_chat("A call is required, but there are no tools.", "tool_choice")


def invalid_chat(message: str, setting: str | None = None, fix: str = "") -> InputError:
    evidence = {"setting": setting} if setting else {}
    return InputError(Finding.error("prompt-invalid", message, fix, **evidence))


def malformed_chat() -> InputError:
    message = "A conversation is a list of messages, each with a role and a content, as text."
    return invalid_chat(message, fix='For example: [{"role": "user", "content": "Hello"}].')


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _function(data: Any, what: str) -> Mapping[str, Any]:
    function = data.get("function", data) if isinstance(data, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        fix = 'Its form is {"type": "function", "function": {"name": ...}}.'
        raise invalid_chat(f"{what} has no name.", fix=fix)
    return function
