"""OpenAI's /v1/responses. Nothing is stored, so each request brings its whole conversation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from accel.serve.bodies import (
    BodyPart,
    GenerationBody,
    Items,
    Job,
    JsonSchema,
    Salt,
    invalid,
    only,
    sampling_of,
)
from accel.serve.dialects.chat import (
    OpenAiToolChoice,
    calling,
)
from accel.serve.dialects.completions import (
    ANY_OBJECT,
    OPENAI_LABELS,
    OpenAiTemperature,
    OpenAiTopP,
)
from accel.serve.dialects.custom_tools import CustomTool, input_of
from accel.serve.dialects.response_inputs import (
    AnyTool,
    FunctionTool,
    InputItem,
    ToolNamespace,
    as_items,
    merged_turns,
    qualified,
    shown_tools,
)
from accel.serve.errors import ApiError
from accel.serve.replies import BlockReply, Exchange, Json, Reply, ReplyBlock
from accel.text.messages import Chat, ChatMessage, Effort
from accel.values import PositiveCount

#: The start of the names of the events that write each kind of block.
_EVENTS = {
    "content": "response.output_text",
    "reasoning": "response.reasoning_text",
    "call": "response.function_call_arguments",
}


class TextFormat(BodyPart):
    labels: ClassVar = ("name", "description", "strict")

    type: str
    value: JsonSchema | None = Field(None, alias="schema")


class TextOptions(BodyPart):
    labels: ClassVar = ("verbosity",)

    format: Annotated[TextFormat, only("text", "json_object", "json_schema")] | None = None


class ReasoningOptions(BodyPart):
    #: The reasoning comes whole.
    labels: ClassVar = ("summary", "generate_summary")
    neutral: ClassVar = {"context": ("auto",), "mode": ("standard",)}

    effort: Effort | None = None


class ResponsesBody(GenerationBody):
    prompt_param: ClassVar = "input"
    labels: ClassVar = (
        *OPENAI_LABELS,
        *("stream_options", "client_metadata", "max_tool_calls", "storage_routing"),
    )
    neutral: ClassVar = {
        "background": (False,),
        "context_management": ([],),
        "top_logprobs": (0,),
        "truncation": ("disabled",),
    }
    params: ClassVar = {"json_schema": "text.format"}

    input: Annotated[Items[InputItem], Field(min_length=1), BeforeValidator(as_items)]
    instructions: str | None = None
    tools: Items[AnyTool] = []
    tool_choice: OpenAiToolChoice = ("auto", [])
    parallel_tool_calls: bool = True
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_output_tokens: PositiveCount | None = None
    temperature: OpenAiTemperature | None = None
    top_p: OpenAiTopP | None = None
    stream: bool = False
    include: Items[str] = []
    previous_response_id: Any = None
    conversation: Any = None
    # Beyond OpenAI's API.
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    chat_template_kwargs: dict[str, Any] = {}
    cache_salt: Salt = ""

    def job(self) -> Job:
        for param in ("previous_response_id", "conversation"):
            if getattr(self, param):
                message = f"`{param}` is not supported: nothing is stored. Send all in `input`."
                raise ApiError(message, "unsupported_parameter", param)
        if "message.output_text.logprobs" in self.include:
            raise invalid("include", "only /v1/chat/completions gives log-probabilities")
        system = [ChatMessage("system", self.instructions)] if self.instructions else []
        chat = Chat(
            merged_turns([*system, *(item.message() for item in self.input)]),
            [tool for given in self.tools for tool in shown_tools(given)],
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            variables=self.chat_template_kwargs,
            **calling(self.tool_choice, self.parallel_tool_calls),
        )
        return Job(
            inputs=chat,
            sampling={**sampling_of(self, "seed"), "json_schema": self._schema()},
            max_tokens=self.max_output_tokens,
            length_param="max_output_tokens",
            stream=self.stream,
            cache_salt=self.cache_salt,
        )

    def reply(self, exchange: Exchange) -> Reply:
        return ResponsesReply(exchange, self)

    def _schema(self) -> JsonSchema | None:
        form = self.text.format if self.text else None
        if form is None or form.type == "text":
            return None
        if form.type == "json_schema" and form.value is None:
            raise invalid("text.format", "its type needs `schema`")
        return ANY_OBJECT if form.type == "json_object" else form.value


class ResponsesReply(BlockReply):
    def __init__(self, exchange: Exchange, body: ResponsesBody) -> None:
        super().__init__(exchange)
        self._numbers = itertools.count()
        #: For the name that the model calls a tool by, the client's namespace and definition.
        self._tools: dict[str, tuple[str, FunctionTool | CustomTool]] = {}
        for given in body.tools:
            if isinstance(given, ToolNamespace):
                self._tools |= {qualified(given.name, t.name): (given.name, t) for t in given.tools}
            else:
                self._tools[given.name] = ("", given)
        mode, names = body.tool_choice
        named = [{"type": self._tools[name][1].type, "name": name} for name in names]
        choice = {"type": "allowed_tools", "mode": mode, "tools": named} if names else mode
        echoed = (
            "instructions",
            "max_output_tokens",
            "temperature",
            "top_p",
            "parallel_tool_calls",
        )
        self._head = {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": exchange.model,
            **{name: getattr(body, name) for name in echoed},
            "tools": [tool.model_dump() for tool in body.tools],
            "tool_choice": named[0] if mode == "required" and len(named) == 1 else choice,
            "store": False,
            "error": None,
            "incomplete_details": None,
        }

    def whole(self) -> Json:
        is_cut = self._finish_reason(0) == "length"
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": self._cached_tokens, "cache_write_tokens": 0},
            "output_tokens": self.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }
        return {
            **self._head,
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [self._item(each) for each in self._blocks if each.whole or not each.call],
            "usage": usage,
        }

    def opening(self) -> Iterator[Json]:
        yield {**self.heartbeat(), "type": "response.created"}
        yield self.heartbeat()

    def heartbeat(self) -> Json:
        response = {**self._head, "status": "in_progress", "output": []}
        return {"type": "response.in_progress", "response": response}

    def closing(self) -> Iterator[Json]:
        response = self.whole()
        yield {"type": f"response.{response['status']}", "response": response}

    def failure(self, error: ApiError) -> Json:
        cause = {"code": "server_error", "message": error.message}
        response = {**self._head, "status": "failed", "error": cause, "output": []}
        return {"type": "response.failed", "response": response}

    def encode(self, body: Json) -> bytes:
        return super().encode({**body, "sequence_number": next(self._numbers)})

    def _opened(self, block: ReplyBlock) -> Iterator[Json]:
        item = {
            **self._item(block),
            "status": "in_progress",
            **({} if block.call else {"content": []}),
        }
        index = len(self._blocks) - 1
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if not block.call:
            yield self._event("response.content_part.added", block, part=_part(block))

    def _written(self, block: ReplyBlock, text: str) -> Iterator[Json]:
        if not self._is_custom(block):
            yield self._event(f"{_EVENTS[block.kind]}.delta", block, delta=text)

    def _closed(self, block: ReplyBlock) -> Iterator[Json]:
        done = f"{_EVENTS[block.kind]}.done"
        if block.call and not block.whole:
            return  # clients run a call when its item is done
        if self._is_custom(block):
            text = input_of(block.text)
            yield self._event("response.custom_tool_call_input.delta", block, delta=text)
            yield self._event("response.custom_tool_call_input.done", block, input=text)
        elif block.call:
            yield self._event(done, block, name=self._item(block)["name"], arguments=block.text)
        else:
            yield self._event(done, block, text=block.text)
            yield self._event("response.content_part.done", block, part=_part(block))
        index = len(self._blocks) - 1
        yield {
            "type": "response.output_item.done",
            "output_index": index,
            "item": self._item(block),
        }

    def _item(self, block: ReplyBlock) -> Json:
        item = {"id": self._item_id(block), "status": "completed" if block.whole else "incomplete"}
        if call := block.call:
            namespace, tool = self._tools[call.name]
            item |= {"call_id": call.id, "name": tool.name}
            item |= {"namespace": namespace} if namespace else {}
            if self._is_custom(block):
                text = input_of(block.text) if block.whole else ""
                return {**item, "type": "custom_tool_call", "input": text}
            return {**item, "type": "function_call", "arguments": block.text}
        if block.kind == "reasoning":
            return {**item, "type": "reasoning", "summary": [], "content": [_part(block)]}
        return {**item, "type": "message", "role": "assistant", "content": [_part(block)]}

    def _is_custom(self, block: ReplyBlock) -> bool:
        return block.call is not None and self._tools[block.call.name][1].type == "custom"

    def _event(self, name: str, block: ReplyBlock, /, **fields: Any) -> Json:
        place: Json = {"item_id": self._item_id(block), "output_index": len(self._blocks) - 1}
        if not block.call:
            place["content_index"] = 0
        if name.startswith(_EVENTS["content"]):
            place["logprobs"] = []
        return {"type": name, **place, **fields}

    def _item_id(self, block: ReplyBlock) -> str:
        call = "ctc_" if self._is_custom(block) else "fc_"
        return {"content": "msg_", "reasoning": "rs_", "call": call}[block.kind] + block.id


def _part(block: ReplyBlock) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}
