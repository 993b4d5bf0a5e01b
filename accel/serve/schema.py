"""The bodies of requests. A parameter is either honoured or refused by name."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import from_json

from accel.engine.prompts import Prompt
from accel.engine.scheduling.sampling_params import (
    Bias,
    Penalty,
    SamplingParams,
    TopCount,
)
from accel.models.generation_config import RepetitionPenalty, TopK
from accel.serve.errors import ApiError
from accel.text.chat_template import Message
from accel.values import EXPECTED, Count, PositiveCount, real

MOST_STOPS = 16
LONGEST_STOP = 256
MOST_TOKEN_IDS = 1024
LONGEST_SALT = 256

_Item = TypeVar("_Item")
#: Stops at the first bad item, since a body could hold a million.
_List = Annotated[list[_Item], Field(fail_fast=True)]
_Stop = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]


class _Unsupported(ValueError):
    """Holds the name of the parameter."""


class _Object(pydantic.BaseModel):
    """A JSON object, in which null is the same as leaving a key out."""

    model_config = ConfigDict(strict=True, frozen=True)
    #: Parameters that are not implemented, with the values that ask for nothing.
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_unknown(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("it has to be a JSON object")
        given = {key: value for key, value in data.items() if value is not None}
        for key, value in given.items():
            if key not in cls.model_fields and value not in cls.neutral.get(key, ()):
                raise _Unsupported(key)
        return given


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _few_entries(value: Any) -> Any:
    # pydantic would check a mapping's length only after all of its entries.
    if isinstance(value, dict) and len(value) > MOST_TOKEN_IDS:
        raise ValueError(f"it can have at most {MOST_TOKEN_IDS} entries")
    return value


class StreamOptions(_Object):
    neutral: ClassVar = {"include_obfuscation": (False,)}

    include_usage: bool = False
    continuous_usage_stats: bool = False


class Body(_Object):
    """What the two endpoints share."""

    #: The parameter that holds the prompt.
    prompt_param: ClassVar[str]
    #: Fields that `SamplingParams` takes as they are.
    _SAMPLING: ClassVar = (
        *("temperature", "top_k", "seed", "stop", "stop_token_ids", "ignore_eos", "logit_bias"),
        *("presence_penalty", "frequency_penalty", "repetition_penalty"),
    )

    model: str | None = None
    n: PositiveCount = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: PositiveCount | None = None
    # OpenAI's ranges, which differ from those of `SamplingParams`.
    temperature: Annotated[float, real(0, 2)] | None = None
    top_p: Annotated[float, real(0, 1)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[_List[_Stop], Field(max_length=MOST_STOPS), BeforeValidator(_listed)] = []
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: Annotated[
        dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], Bias],
        BeforeValidator(_few_entries),
    ] = {}
    #: A label for the caller's own records, which changes no answer.
    user: str | None = None

    # Beyond OpenAI's API, under vLLM's names.
    top_k: TopK | None = None
    repetition_penalty: RepetitionPenalty | None = None
    stop_token_ids: Annotated[_List[Count], Field(max_length=MOST_TOKEN_IDS)] = []
    ignore_eos: bool = False
    cache_salt: Annotated[str, Field(max_length=LONGEST_SALT)] = ""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            data = from_json(body, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            raise ApiError(f"The body is not valid JSON: {error}.", "invalid_json") from None
        try:
            parsed = cls.model_validate(data)
        except pydantic.ValidationError as error:
            raise _refusal(error) from None
        if "stream_options" in parsed.model_fields_set and not parsed.stream:
            raise invalid("stream_options", "it needs `stream` to be true")
        parsed._check_together()
        return parsed

    def _check_together(self) -> None:
        """Raise ApiError for parameters that contradict each other."""

    @property
    def prompt_count(self) -> int:
        return 1

    @property
    def top_count(self) -> int | None:
        """As `SamplingParams.logprobs`."""
        raise NotImplementedError

    @property
    def length_limit(self) -> tuple[str, int | None]:
        """The parameter that limits an answer's length, and its value."""
        return "max_tokens", self.max_tokens

    def sampling(
        self, default_max_tokens: int, default_temperature: float | None
    ) -> SamplingParams:
        values = {name: getattr(self, name) for name in self._SAMPLING}
        if self.top_p == 0:  # keeps only the likeliest token
            values["temperature"] = 0
        elif self.temperature is None:
            values["temperature"] = default_temperature
        max_tokens = self.length_limit[1] or default_max_tokens
        return SamplingParams(
            max_tokens=max_tokens, top_p=self.top_p or None, logprobs=self.top_count, **values
        )


def _prompts(value: Any) -> list[Prompt]:
    def is_prompt(item: Any) -> bool:
        return isinstance(item, str) or (isinstance(item, list) and set(map(type, item)) <= {int})

    if is_prompt(value):
        return [value]
    if isinstance(value, list) and all(map(is_prompt, value)):
        return value
    raise ValueError("it has to be text, a list of token ids, or a list of either")


class CompletionBody(Body):
    prompt_param: ClassVar = "prompt"
    neutral: ClassVar = {"best_of": (1,), "suffix": ("",)}

    #: One or more, once parsed.
    prompt: Annotated[Any, AfterValidator(_prompts)]
    logprobs: TopCount | None = None
    echo: bool = False

    def _check_together(self) -> None:
        if self.echo and self.logprobs is not None:
            message = "`echo` is not supported with `logprobs`: a prompt's tokens are not scored."
            raise ApiError(message, "unsupported_parameter", "echo")

    @property
    def prompt_count(self) -> int:
        return len(self.prompt)

    @property
    def top_count(self) -> int | None:
        return self.logprobs


def _only_text(part: Any) -> Any:
    if isinstance(part, dict) and part.get("type", "text") != "text":
        raise ValueError(f"only parts of type 'text' are supported, not {part['type']!r}")
    return part


class TextPart(_Object):
    type: Literal["text"]
    text: str


_PARTS = pydantic.TypeAdapter(
    _List[Annotated[TextPart, BeforeValidator(_only_text)]], config=ConfigDict(strict=True)
)


def _joined(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in _PARTS.validate_python(content))


class ChatMessage(_Object):
    # Clients send an answer back just as they got it.
    neutral: ClassVar = {"tool_calls": ([],), "annotations": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined)]
    name: str | None = None

    def plain(self) -> Message:
        # Open models know the developer's role by its older name.
        role = "system" if self.role == "developer" else self.role
        named = {} if self.name is None else {"name": self.name}
        return {"role": role, "content": self.content, **named}


class ChatBody(Body):
    prompt_param: ClassVar = "messages"
    neutral: ClassVar = {
        "tools": ([],),
        "functions": ([],),
        # With no tools, these have nothing to act on.
        "tool_choice": ("none", "auto"),
        "function_call": ("none", "auto"),
        "parallel_tool_calls": (False, True),
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "service_tier": ("auto", "default"),
        "store": (False,),
        "metadata": ({},),
    }

    messages: Annotated[_List[ChatMessage], Field(min_length=1)]
    max_completion_tokens: PositiveCount | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    #: Labels like `user`. Prefixes are found by their content, so they need no key.
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    def _check_together(self) -> None:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs `logprobs` to be true")
        if self.max_tokens not in (None, self.length_limit[1]):
            raise invalid("max_tokens", "it differs from `max_completion_tokens`; give only one")

    @property
    def top_count(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    @property
    def length_limit(self) -> tuple[str, int | None]:
        if self.max_completion_tokens is None:
            return super().length_limit
        return "max_completion_tokens", self.max_completion_tokens


def invalid(param: str, reason: str) -> ApiError:
    return ApiError(f"`{param}` is invalid: {reason}.", "invalid_value", param)


def _refusal(error: pydantic.ValidationError) -> ApiError:
    first = error.errors(include_url=False, include_input=False)[0]
    cause = first.get("ctx", {}).get("error")
    path = [part for part in first["loc"] if part != "[key]"]
    if isinstance(cause, _Unsupported):
        path.append(str(cause))
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")
    if isinstance(cause, _Unsupported):
        return ApiError(
            f"`{param}` is not supported. Leave it out.", "unsupported_parameter", param
        )
    if first["type"] == "missing":
        return ApiError(f"`{param}` is required.", "missing_required_parameter", param)
    if not param:
        return ApiError("The body has to be a JSON object.", "invalid_json")
    if first["type"] == EXPECTED:
        return invalid(param, f"it has to be {first['msg']}")
    reason = str(cause or first["msg"])
    return invalid(param, reason[0].lower() + reason[1:])
