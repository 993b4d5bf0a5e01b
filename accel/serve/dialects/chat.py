"""OpenAI's /v1/chat/completions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from accel.engine.scheduling.sampling_params import TopCount
from accel.serve.bodies import BodyPart, Items, Job, JsonSchema, TextParts, invalid, joined, only
from accel.serve.dialects.completions import NO_LIMIT, ChoicesBody, ChoicesReply
from accel.serve.replies import Exchange, Json, Reply
from accel.text.messages import Chat, ChatMessage, Effort, Tool, ToolCall
from accel.text.reply_parser import ReplyEvent, text_and_reasoning
from accel.values import PositiveCount

FUNCTIONS_ONLY = only("function", default="function")


class FunctionDefinition(BodyPart):
    name: str
    description: str = ""
    parameters: JsonSchema | None = None
    strict: bool = False

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class ChatTool(BodyPart):
    labels: ClassVar = ("type", "cache_control")

    function: FunctionDefinition


class FunctionCall(BodyPart):
    labels: ClassVar = ("parsed_arguments",)

    name: str
    arguments: Any = ""


class ChatCall(BodyPart):
    labels: ClassVar = ("type", "index", "provider_specific_fields", "extra_content")

    id: str = ""
    function: FunctionCall


class ChatTurn(BodyPart):
    # Clients send an answer back just as they got it, with whatever they have added.
    labels: ClassVar = (
        *("id", "annotations", "cache_control", "provider_specific_fields", "parsed"),
        *("thinking_blocks", "reasoning_details"),
    )
    neutral: ClassVar = {"refusal": ("",), "images": ([],)}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: TextParts = []
    name: str | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: Items[Annotated[ChatCall, FUNCTIONS_ONLY]] = []
    tool_call_id: str = ""

    def message(self, index: int) -> ChatMessage:
        if self.tool_calls and self.role != "assistant":
            raise invalid(f"messages[{index}].tool_calls", "only an assistant makes calls")
        if "content" not in self.model_fields_set and self.role not in ("assistant", "tool"):
            raise invalid(f"messages[{index}].content", "it is missing")
        return ChatMessage(
            role_of(self.role),
            joined(self.content),
            self.reasoning_content or self.reasoning,
            tuple(ToolCall.from_json(call.model_dump()) for call in self.tool_calls),
            self.tool_call_id,
            {} if self.name is None else {"name": self.name},
        )


def role_of(role: str) -> str:
    """Open models know the developer's role by its older name."""
    return "system" if role == "developer" else role


def _tool_choice(value: Any) -> tuple[str, list[str]]:
    """The mode, and the names of the tools that it is limited to. Both of OpenAI's forms fit."""
    match value:
        case "auto" | "none" | "required":
            return value, []
        case {"type": "function", "function": {"name": str(name)}} | {
            "type": "function" | "custom",
            "name": str(name),
        }:
            return "required", [name]
        case {"type": "allowed_tools", "allowed_tools": dict(allowed)}:
            return _tool_choice({**allowed, "type": "allowed_tools", "allowed_tools": None})
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": list(tools)}:
            if all(isinstance(t, dict) and t.get("type") in ("function", "custom") for t in tools):
                return mode if tools else "none", [_tool_choice(tool)[1][0] for tool in tools]
    raise ValueError("it has to be auto, none, required, a function, or allowed_tools of functions")


OpenAiToolChoice = Annotated[Any, BeforeValidator(_tool_choice)]


def calling(choice: Any, parallel: bool) -> dict[str, Any]:
    """Fields of `Chat`. A choice that names a function asks for exactly one call."""
    mode, names = choice
    once = mode == "required" and len(names) == 1
    return {
        "tool_choice": mode,
        "allowed_tools": names,
        "parallel_tool_calls": parallel and not once,
    }


class ChatFields(BodyPart):
    """What makes the prompt. /tokenize takes these too."""

    messages: Annotated[Items[ChatTurn], Field(min_length=1)]
    tools: Items[Annotated[ChatTool, FUNCTIONS_ONLY]] = []
    tool_choice: OpenAiToolChoice = ("auto", [])
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    # vLLM's.
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    def chat(self) -> Chat:
        return Chat(
            [turn.message(index) for index, turn in enumerate(self.messages)],
            [tool.function.tool() for tool in self.tools],
            reasoning_effort=self.reasoning_effort,
            variables=self.chat_template_kwargs,
            continue_final_message=self.continue_final_message,
            add_generation_prompt=self.add_generation_prompt,
            **calling(self.tool_choice, self.parallel_tool_calls),
        )


class ChatBody(ChatFields, ChoicesBody):
    prompt_param: ClassVar = "messages"
    labels: ClassVar = (*ChoicesBody.labels, "verbosity", "prediction")
    neutral: ClassVar = {
        **ChoicesBody.neutral,
        "functions": ([],),
        "function_call": ("none", "auto"),
        "modalities": (["text"],),
        "echo": (False,),
        "add_special_tokens": (False,),
    }

    max_tokens: Annotated[PositiveCount | None, NO_LIMIT] = None
    max_completion_tokens: PositiveCount | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    include_reasoning: bool = True

    def job(self) -> Job:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs `logprobs` to be true")
        length = self.max_completion_tokens or self.max_tokens
        if self.max_tokens not in (None, length):
            raise invalid("max_tokens", "it differs from `max_completion_tokens`; give only one")
        return self._job(
            self.top_logprobs if self.logprobs else None,
            inputs=self.chat(),
            max_tokens=length,
            length_param="max_completion_tokens" if self.max_completion_tokens else "max_tokens",
        )

    def reply(self, exchange: Exchange) -> Reply:
        return ChatReply(exchange, self)


class ChatReply(ChoicesReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, exchange: Exchange, body: ChatBody) -> None:
        super().__init__(exchange, body)
        self._has_scores, self._shows_reasoning = body.logprobs, body.include_reasoning
        self._calls_begun = [0] * len(self.requests)

    def whole(self) -> Json:
        return {**super().whole(), **self._prompt_scores(0)}

    def opening(self) -> Iterator[Json]:
        for index in range(len(self.requests)):
            delta = {"role": "assistant", "content": ""}
            choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
            yield self._chunk([choice])

    def _content(self, index: int, events: Sequence[ReplyEvent], positions: range) -> Json:
        text, reasoning = text_and_reasoning(events)
        if self._job.stream:
            calls = self._call_deltas(index, events)
            message: Json = {"content": text} if text or not (calls or reasoning) else {}
        else:
            calls = [call.to_json() for call in self._parsers[index].calls]
            content = None if calls and not text else text
            message = {"role": "assistant", "content": content, "refusal": None}
        if calls:
            message["tool_calls"] = calls
        if reasoning and self._shows_reasoning:  # clients know it by one name or the other
            message["reasoning_content"] = message["reasoning"] = reasoning
        scored = (
            {
                **self._entry(token_id, logprob),
                "top_logprobs": [self._entry(*each) for each in top.items()],
            }
            for token_id, (logprob, top) in self._scored(index, positions)
        )
        logprobs = {"content": scored, "refusal": None} if self._has_scores else None
        return {"delta" if self._job.stream else "message": message, "logprobs": logprobs}

    def _call_deltas(self, index: int, events: Sequence[ReplyEvent]) -> list[Json]:
        deltas: dict[int, Json] = {}
        for kind, text, call in events:
            if kind == "call" and call:
                deltas[self._calls_begun[index]] = call.to_json()
                self._calls_begun[index] += 1
            elif kind == "arguments":
                empty = {"function": {"arguments": ""}}
                delta = deltas.setdefault(self._calls_begun[index] - 1, empty)
                delta["function"]["arguments"] += text
        return [{"index": at, **delta} for at, delta in deltas.items()]

    def _entry(self, token_id: int, logprob: float) -> Json:
        raw = list(self._bytes(token_id))
        return {"token": self._spelling(token_id), "logprob": logprob, "bytes": raw}
