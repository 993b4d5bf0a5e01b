"""What the bodies of all routes share. A parameter is honoured, harmless, or refused by name."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol, Self, TypeVar

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import from_json

from accel.engine.prompts import Prompt
from accel.serve.errors import ApiError
from accel.text.messages import Chat
from accel.values import EXPECTED

if TYPE_CHECKING:
    from accel.serve.replies import Exchange, Reply

MOST_STOPS = 16
LONGEST_STOP = 256
LONGEST_SALT = 256
_MOST_NAMED = 20
#: What clients add to the text of an answer before they send it back.
_PARSED = ("parsed", "parsed_output", "id", "provider_data")

_Item = TypeVar("_Item")
#: Stops at the first bad item, since a body could hold a million.
Items = Annotated[list[_Item], Field(fail_fast=True)]
Salt = Annotated[str, Field(max_length=LONGEST_SALT)]
JsonSchema = dict[str, Any]


def _listed(value: Any) -> Any:
    return ([value] if value else []) if isinstance(value, str) else value


Stops = Annotated[
    Items[Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]],
    Field(max_length=MOST_STOPS),
    BeforeValidator(_listed),
]


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


#: A list of parts, for which plain text may stand.
Parts = Annotated[Items[_Item], BeforeValidator(_as_parts)]


class BodyPart(pydantic.BaseModel):
    """A JSON object, in which null is the same as leaving a key out."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow", defer_build=True)
    #: Labels and hints, which change no answer whatever their values.
    labels: ClassVar[tuple[str, ...]] = ()
    #: Parameters that are not implemented, with the values that ask for nothing.
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("it has to be a JSON object")
        return {key: value for key, value in data.items() if value is not None}

    def unsupported(self) -> Iterator[str]:
        """The path of each such parameter, at any depth."""
        for key, value in (self.model_extra or {}).items():
            if key not in self.labels and value not in self.neutral.get(key, ()):
                yield key
        for key, value in vars(self).items():
            if isinstance(value, BodyPart):
                yield from (f"{key}.{path}" for path in value.unsupported())
            elif isinstance(value, list) and value and isinstance(value[0], BodyPart):
                for at, item in enumerate(value):
                    yield from (f"{key}[{at}].{path}" for path in item.unsupported())


def only(*types: str, default: str | None = None, fix: str = "") -> BeforeValidator:
    """Refuses an object of another `type` in plain words."""

    def check(part: Any) -> Any:
        if not isinstance(part, dict):
            raise ValueError("it has to be a JSON object")
        if (given := part.get("type") or default) not in types:
            raise ValueError(f"its type can be {', '.join(types)}, but not {given!r}{fix}")
        return {**part, "type": given}

    return BeforeValidator(check)


class TextPart(BodyPart):
    labels: ClassVar = (
        *("cache_control", "prompt_cache_breakpoint", "annotations", "logprobs", "citations"),
        *_PARSED,
    )

    type: str
    text: str


TextParts = Parts[Annotated[TextPart, only("text", "input_text", "output_text", default="text")]]


class _HasText(Protocol):
    @property
    def text(self) -> str: ...


def joined(parts: Sequence[_HasText]) -> str:
    return "\n".join(part.text for part in parts)


class Body(BodyPart):
    #: The parameter that holds the prompt.
    prompt_param: ClassVar[str]
    #: The parameter for each of the engine's settings that has another name here.
    params: ClassVar[Mapping[str, str]] = {}

    model: str | None = None

    def param_of(self, setting: str) -> str:
        return self.params.get(setting, setting)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        return cls.from_data(json_of(body))

    @classmethod
    def from_data(cls, data: Any) -> Self:
        try:
            parsed = cls.model_validate(data)
        except pydantic.ValidationError as error:
            raise _refusal(error) from None
        if paths := list(itertools.islice(parsed.unsupported(), _MOST_NAMED)):
            named = ", ".join(f"`{path}`" for path in paths)
            verdict = "are not supported. Leave them" if paths[1:] else "is not supported. Leave it"
            raise ApiError(f"{named} {verdict} out.", "unsupported_parameter", paths[0])
        return parsed


@dataclass(frozen=True, kw_only=True)
class Job:
    """The one request that every API's is translated to."""

    inputs: Chat | Sequence[Prompt]
    #: Fields of `SamplingParams`, but for `max_tokens`.
    sampling: Mapping[str, Any]
    #: None for as many as fit.
    max_tokens: int | None
    length_param: str = "max_tokens"
    #: Whether `max_tokens` is only the API's default, which gives way to the context.
    is_default_length: bool = False
    n: int = 1
    stream: bool = False
    cache_salt: str = ""
    prompt_logprobs: int | None = None


class GenerationBody(Body):
    """The body of a route that generates."""

    def job(self) -> Job:
        raise NotImplementedError

    def reply(self, exchange: Exchange) -> Reply:
        raise NotImplementedError


def sampling_of(body: Any, *names: str) -> dict[str, Any]:
    """Its `temperature` and `top_p`, and these fields, as `SamplingParams` takes them."""
    # A top_p of 0 keeps only the likeliest token.
    temperature = 0 if body.top_p == 0 else body.temperature
    others = {name: getattr(body, name) for name in names}
    return {"temperature": temperature, "top_p": body.top_p or None, **others}


def json_of(body: bytes) -> Any:
    try:
        return from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ApiError(f"The body is not valid JSON: {error}.", "invalid_json") from None


def prompts_of(value: Any) -> list[Prompt]:
    def is_prompt(item: Any) -> bool:
        return isinstance(item, str) or (isinstance(item, list) and set(map(type, item)) <= {int})

    if is_prompt(value):
        return [value]
    if isinstance(value, list) and all(map(is_prompt, value)):
        return value
    raise ValueError("it has to be text, a list of token ids, or a list of either")


def invalid(param: str, reason: str) -> ApiError:
    return ApiError(f"`{param}` is invalid: {reason}.", "invalid_value", param)


def _refusal(error: pydantic.ValidationError) -> ApiError:
    first = error.errors(include_url=False, include_input=False)[0]
    path = [part for part in first["loc"] if part != "[key]"]
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")
    if first["type"] == "missing":
        return ApiError(f"`{param}` is required.", "missing_required_parameter", param)
    if not param:
        return ApiError("The body has to be a JSON object.", "invalid_json")
    if first["type"] == EXPECTED:
        return invalid(param, f"it has to be {first['msg']}")
    reason = str(first.get("ctx", {}).get("error") or first["msg"])
    return invalid(param, reason[0].lower() + reason[1:])
