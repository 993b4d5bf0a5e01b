"""Anthropic's /v1/messages."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, Field

from accel.api.async_stream import Token
from accel.models.generation_config import TopK
from accel.serve.bodies import (
    Body,
    BodyPart,
    GenerationBody,
    Items,
    Job,
    JsonSchema,
    Parts,
    Salt,
    Stops,
    TextPart,
    TextParts,
    invalid,
    joined,
    only,
    sampling_of,
)
from accel.serve.errors import ApiError
from accel.serve.replies import BlockReply, Exchange, Json, Reply, ReplyBlock
from accel.text.messages import Chat, ChatMessage, Effort, Tool, ToolCall, ToolChoice
from accel.text.reply_parser import ReplyEvent
from accel.values import PositiveCount, real

_Share = Annotated[float, real(0, 1)]
_MODES: dict[str, ToolChoice] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
#: Claude Code's first block. It differs between conversations, and would spoil the cached prefix.
_BILLING_LABEL = "x-anthropic-billing-header:"
#: For each kind of block, the type of its deltas and their key.
_DELTAS = {
    "content": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class TextBlock(TextPart):
    type: Literal["text"]


class ThinkingBlock(BodyPart):
    labels: ClassVar = ("signature", "data", "cache_control")

    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(BodyPart):
    labels: ClassVar = ("cache_control", "caller")

    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class AnthropicTool(BodyPart):
    #: The model sees a deferred tool from the start.
    labels: ClassVar = ("type", "cache_control", "defer_loading", "eager_input_streaming")
    neutral: ClassVar = {"allowed_callers": (["direct"],)}

    name: str
    description: str = ""
    input_schema: JsonSchema
    input_examples: Items[Any] = []
    strict: bool = False

    def tool(self) -> Tool:
        examples = (json.dumps(each, ensure_ascii=False) for each in self.input_examples)
        description = "\nExample input: ".join([self.description, *examples])
        return Tool(self.name, description, self.input_schema, self.strict)


_CustomTool = Annotated[AnthropicTool, only("custom", default="custom")]


class ToolReference(BodyPart):
    """What a client's own search for tools has found."""

    labels: ClassVar = ("cache_control",)

    type: Literal["tool_reference"]
    name: str = Field(validation_alias=AliasChoices("tool_name", "name"))

    @property
    def text(self) -> str:
        return f"The tool {self.name} can be called."


class ToolDefinition(BodyPart):
    type: Literal["tool_definition"]
    definition: _CustomTool

    @property
    def name(self) -> str:
        return self.definition.name


class ToolChangeBlock(BodyPart):
    labels: ClassVar = ("cache_control",)

    type: Literal["tool_addition", "tool_removal"]
    tool: Annotated[ToolReference | ToolDefinition, Field(discriminator="type")]

    @property
    def text(self) -> str:
        can = "can now" if self.type == "tool_addition" else "can no longer"
        return f"The tool {self.tool.name} {can} be called."


_ResultPart = Annotated[
    TextBlock | ToolReference, Field(discriminator="type"), only("text", "tool_reference")
]


class ToolResultBlock(BodyPart):
    labels: ClassVar = ("cache_control",)
    neutral: ClassVar = {"status": ("completed",)}

    type: Literal["tool_result"]
    tool_use_id: str
    content: Parts[_ResultPart] = []
    is_error: bool = False


_ContentBlock = Annotated[
    TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock | ToolChangeBlock,
    Field(discriminator="type"),
    only(
        *("text", "thinking", "redacted_thinking", "tool_use", "tool_result"),
        *("tool_addition", "tool_removal"),
    ),
]


class OutputSchema(BodyPart):
    type: Literal["json_schema"]
    value: JsonSchema = Field(alias="schema")


class OutputConfig(BodyPart):
    labels: ClassVar = ("task_budget",)

    effort: Effort | None = None
    format: OutputSchema | None = None


class AnthropicTurn(BodyPart):
    role: Literal["user", "assistant", "system"]
    content: Parts[_ContentBlock] = []
    # Only a system message has these.
    clear_at: Literal["never", "next_user_message"] = "never"
    output_config: OutputConfig = Field(default_factory=OutputConfig)

    def messages(self, index: int) -> Iterator[ChatMessage]:
        blocks = self.content
        if "content" not in self.model_fields_set and self.role != "system":
            raise invalid(f"messages[{index}].content", "it is missing")
        if self.output_config.format:
            raise invalid(f"messages[{index}].output_config.format", "it belongs to the request")
        texts = [block for block in blocks if isinstance(block, TextBlock | ToolChangeBlock)]
        thoughts = [block.thinking for block in blocks if isinstance(block, ThinkingBlock)]
        results = [block for block in blocks if isinstance(block, ToolResultBlock)]
        calls = tuple(
            ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
            for block in blocks
            if isinstance(block, ToolUseBlock)
        )
        if results if self.role == "assistant" else calls:
            reason = "tool_use belongs to the assistant, and tool_result to the user"
            raise invalid(f"messages[{index}].content", reason)
        for result in results:
            # Open models' templates have no flag for it.
            text = ("Error: " if result.is_error else "") + joined(result.content)
            yield ChatMessage("tool", text, tool_call_id=result.tool_use_id)
        if texts or not (results or self.role == "system"):
            yield ChatMessage(self.role, joined(texts), "\n".join(filter(None, thoughts)), calls)


class AnthropicToolChoice(BodyPart):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(BodyPart):
    #: A budget is a hint: only `max_tokens` bounds the reasoning.
    labels: ClassVar = ("budget_tokens", "display", "block_binding")

    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class CountBody(Body):
    """All that makes the prompt."""

    prompt_param: ClassVar = "messages"
    labels: ClassVar = (
        *("metadata", "service_tier", "cache_control", "inference_geo", "speed"),
        *("diagnostics", "user_profile_id", "workspace_id"),
        "context_management",  # with none applied, the model sees all that was sent
    )
    params: ClassVar = {"json_schema": "output_config.format", "stop": "stop_sequences"}

    messages: Annotated[Items[AnthropicTurn], Field(min_length=1)]
    system: TextParts = []
    tools: Items[_CustomTool] = []
    tool_choice: AnthropicToolChoice = Field(default_factory=AnthropicToolChoice)
    thinking: Thinking | None = None
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: OutputSchema | None = None
    # Beyond Anthropic's API.
    chat_template_kwargs: dict[str, Any] = {}

    @property
    def thinks(self) -> bool:
        return self.thinking is not None and self.thinking.type != "disabled"

    def chat(self) -> Chat:
        messages, choice = list(self._messages()), self.tool_choice
        is_named, switches = choice.type == "tool", ("enable_thinking", "thinking")
        configs = [self.output_config, *(turn.output_config for turn in self.messages)]
        effort = next((each.effort for each in reversed(configs) if each.effort), None)
        return Chat(
            messages,
            self._tools(),
            _MODES[choice.type],
            [choice.name] if is_named else [],
            parallel_tool_calls=not (is_named or choice.disable_parallel_tool_use),
            reasoning_effort=effort if self.thinks else "none",
            variables={**dict.fromkeys(switches, self.thinks), **self.chat_template_kwargs},
            continue_final_message=self.messages[-1].role == "assistant",
        )

    def _messages(self) -> Iterator[ChatMessage]:
        if text := joined([p for p in self.system if not _is_billing_label(p.text)]):
            yield ChatMessage("system", text)
        users = [at for at, turn in enumerate(self.messages) if turn.role == "user"]
        for at, turn in enumerate(self.messages):
            if turn.clear_at == "never" or not users or users[-1] <= at:
                yield from turn.messages(at)

    def _tools(self) -> list[Tool]:
        """As the conversation's additions and removals leave them."""
        tools, removed = list(self.tools), dict[str, bool]()
        for block in (block for turn in self.messages for block in turn.content):
            if isinstance(block, ToolChangeBlock):
                name = block.tool.name
                removed[name] = block.type == "tool_removal"
                if isinstance(block.tool, ToolDefinition):
                    tools = [*(t for t in tools if t.name != name), block.tool.definition]
        return [tool.tool() for tool in tools if not removed.get(tool.name)]


def _is_billing_label(text: str) -> bool:
    return text.startswith(_BILLING_LABEL) and "\n" not in text


class MessagesBody(CountBody, GenerationBody):
    max_tokens: PositiveCount
    temperature: _Share | None = None
    top_p: _Share | None = None
    top_k: TopK | None = None
    stop_sequences: Stops = []
    stream: bool = False
    cache_salt: Salt = ""

    def job(self) -> Job:
        form = self.output_config.format or self.output_format
        others = {"stop": self.stop_sequences, "json_schema": form and form.value}
        return Job(
            inputs=self.chat(),
            sampling=sampling_of(self, "top_k") | others,
            max_tokens=self.max_tokens,
            # It is required, so clients send their usual model's limit.
            is_default_length=True,
            stream=self.stream,
            cache_salt=self.cache_salt,
        )

    def reply(self, exchange: Exchange) -> Reply:
        return MessagesReply(exchange, self.thinks)


class MessagesReply(BlockReply):
    def __init__(self, exchange: Exchange, shows_reasoning: bool) -> None:
        super().__init__(exchange)
        self._shows_reasoning = shows_reasoning

    def whole(self) -> Json:
        content = [_block(each) for each in self._blocks if each.whole or not each.call]
        return {**self._head(), "content": content, **self._ending(), "usage": self._usage()}

    def opening(self) -> Iterator[Json]:
        open_ended: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        message = {**self._head(), **open_ended, "usage": self._usage()}
        yield {"type": "message_start", "message": message}

    def closing(self) -> Iterator[Json]:
        yield {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def heartbeat(self) -> Json:
        return {"type": "ping"}

    def failure(self, error: ApiError) -> Json:
        return error.anthropic_body()

    def _add(self, token: Token, events: Sequence[ReplyEvent]) -> list[Json]:
        shown = [each for each in events if each.kind != "reasoning" or self._shows_reasoning]
        return super()._add(token, shown)

    def _opened(self, block: ReplyBlock) -> Iterator[Json]:
        index = len(self._blocks) - 1
        yield {"type": "content_block_start", "index": index, "content_block": _block(block)}

    def _written(self, block: ReplyBlock, text: str) -> Iterator[Json]:
        kind, key = _DELTAS[block.kind]
        delta = {"type": kind, key: text}
        yield {"type": "content_block_delta", "index": len(self._blocks) - 1, "delta": delta}

    def _closed(self, block: ReplyBlock) -> Iterator[Json]:
        if block.whole or not block.call:  # clients run a call when its block stops
            yield {"type": "content_block_stop", "index": len(self._blocks) - 1}

    def _head(self) -> Json:
        model = self.exchange.model
        return {"id": f"msg_{self._id}", "type": "message", "role": "assistant", "model": model}

    def _ending(self) -> Json:
        reason, stop = self._finish_reason(0), self.requests[0].stop_text
        if reason == "stop" and stop:
            prompt: Any = self.exchange.prompts[0]
            given = self._job.sampling["stop"]  # the request has each in two spellings
            stop = given[prompt.stops(given).index(stop) % len(given)]
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        return {"stop_reason": _STOP_REASONS.get(reason or ""), "stop_sequence": None}

    def _usage(self) -> Json:
        """Anthropic counts the cached tokens apart from the others."""
        return {
            "input_tokens": self.prompt_tokens - self._cached_tokens,
            "cache_read_input_tokens": self._cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": self.completion_tokens,
        }


def _block(block: ReplyBlock) -> Json:
    if call := block.call:
        arguments = json.loads(block.text or "{}")
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}
