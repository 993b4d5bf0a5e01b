"""OpenAI's /v1/completions, and what /v1/chat/completions shares with it."""

from __future__ import annotations

import itertools
import uuid
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from accel.api.async_stream import NO_TOKEN, Token
from accel.engine.scheduling.logprobs import Logprobs
from accel.engine.scheduling.sampling_params import Bias, Penalty, TopCount
from accel.models.generation_config import MinP, RepetitionPenalty, TopK
from accel.serve.bodies import (
    BodyPart,
    GenerationBody,
    Items,
    Job,
    JsonSchema,
    Salt,
    Stops,
    invalid,
    only,
    prompts_of,
    sampling_of,
)
from accel.serve.errors import ApiError
from accel.serve.replies import Exchange, Json, Reply
from accel.serve.wire import event
from accel.text.reply_parser import ReplyEvent
from accel.values import Count, PositiveCount, real

MOST_TOKEN_IDS = 1024
ANY_OBJECT = {"type": "object"}
_DEFAULT_TOKENS = 16
#: Tokens without text wait for the next that has some, up to this many.
_MOST_UNSENT = 64
#: OpenAI's ranges, which differ from those of `SamplingParams`.
OpenAiTemperature = Annotated[float, real(0, 2)]
OpenAiTopP = Annotated[float, real(0, 1)]
#: Prefixes are found by their content, so they need no key.
OPENAI_LABELS = (
    *("user", "safety_identifier", "metadata", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("request_id", "priority", "keep_alive", "cache_prompt"),  # of other servers
)


def _few_entries(value: Any) -> Any:
    # pydantic would check a mapping's length only after all of its entries.
    if isinstance(value, dict) and len(value) > MOST_TOKEN_IDS:
        raise ValueError(f"it can have at most {MOST_TOKEN_IDS} entries")
    return value


#: llama.cpp's -1 sets no limit.
NO_LIMIT = BeforeValidator(lambda value: None if value == -1 else value)


class StreamOptions(BodyPart):
    labels: ClassVar = ("include_obfuscation",)

    include_usage: bool = False
    continuous_usage_stats: bool = False


class NamedSchema(BodyPart):
    labels: ClassVar = ("name", "description", "strict")

    value: JsonSchema = Field(alias="schema")


class ResponseFormat(BodyPart):
    type: str
    json_schema: NamedSchema | None = None

    def held_to(self) -> JsonSchema | None:
        if self.type != "json_schema":
            return ANY_OBJECT if self.type == "json_object" else None
        if self.json_schema is None:
            raise invalid("response_format", "its type needs `json_schema`")
        return self.json_schema.value


class StructuredOutputs(BodyPart):
    """vLLM's."""

    labels: ClassVar = ("disable_fallback", "disable_any_whitespace")

    json_schema: JsonSchema | str | None = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Annotated[Items[str], Field(min_length=1)] | None = None
    grammar: str | None = None


class ChoicesBody(GenerationBody):
    """What the two routes share."""

    labels: ClassVar[tuple[str, ...]] = (*OPENAI_LABELS, "guided_decoding_backend")
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {
        "best_of": (1,),
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "typical_p": (1,),
        "skip_special_tokens": (True,),
        "spaces_between_special_tokens": (True,),
        "include_stop_str_in_output": (False,),
        "return_token_ids": (False,),
        "return_tokens_as_token_ids": (False,),
        "bad_words": ([],),
    }
    #: Fields that `SamplingParams` takes as they are.
    _SAMPLING: ClassVar = (
        *("top_k", "min_p", "min_tokens", "seed", "stop", "stop_token_ids", "ignore_eos"),
        *("logit_bias", "presence_penalty", "frequency_penalty"),
    )

    n: PositiveCount = 1
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    temperature: OpenAiTemperature | None = None
    top_p: OpenAiTopP | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stops = []
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: Annotated[
        dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], Bias],
        BeforeValidator(_few_entries),
    ] = {}
    response_format: (
        Annotated[ResponseFormat, only("text", "json_object", "json_schema")] | None
    ) = None

    # Beyond OpenAI's API, under vLLM's names.
    top_k: TopK | None = None
    min_p: MinP | None = None
    min_tokens: Count | None = None
    repetition_penalty: RepetitionPenalty | None = None
    stop_token_ids: Annotated[Items[Count], Field(max_length=MOST_TOKEN_IDS)] = []
    ignore_eos: bool = False
    cache_salt: Salt = ""
    prompt_logprobs: TopCount | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: JsonSchema | str | None = None
    guided_regex: str | None = None
    guided_choice: Annotated[Items[str], Field(min_length=1)] | None = None
    guided_grammar: str | None = None
    # And under llama.cpp's.
    repeat_penalty: RepetitionPenalty | None = None
    json_schema: JsonSchema | None = None
    grammar: str | None = None

    def param_of(self, setting: str) -> str:
        return next((param for param, kind, _ in self._formats() if kind == setting), setting)

    def _formats(self) -> list[tuple[str, str, Any]]:
        """Each format that is given: its parameter, its field of `SamplingParams`, its value."""
        given: list[tuple[str, str, Any]] = [
            ("guided_json", "json_schema", self.guided_json),
            ("guided_regex", "regex", self.guided_regex),
            ("guided_choice", "choice", self.guided_choice),
            ("guided_grammar", "grammar", self.guided_grammar),
            ("json_schema", "json_schema", self.json_schema),
            ("grammar", "grammar", self.grammar or None),
        ]
        if self.response_format:
            given.append(("response_format", "json_schema", self.response_format.held_to()))
        if outputs := self.structured_outputs:
            kinds = ("json_schema", "regex", "choice", "grammar")
            given += [("structured_outputs", kind, getattr(outputs, kind)) for kind in kinds]
            if outputs.json_object:
                given.append(("structured_outputs", "json_schema", ANY_OBJECT))
        return [each for each in given if each[2] is not None]

    def _job(self, logprobs: int | None, **fields: Any) -> Job:
        formats = self._formats()
        if len(formats) > 1:
            raise invalid(formats[1][0], f"`{formats[0][0]}` gives a format too; keep one")
        if self.stream and self.prompt_logprobs is not None:
            raise invalid("prompt_logprobs", "a stream has no place for them")
        sampling = sampling_of(self, *self._SAMPLING) | {kind: value for _, kind, value in formats}
        sampling["repetition_penalty"] = self.repetition_penalty or self.repeat_penalty
        return Job(
            sampling={**sampling, "logprobs": logprobs},
            n=self.n,
            stream=self.stream,
            cache_salt=self.cache_salt,
            **{"prompt_logprobs": self.prompt_logprobs, **fields},
        )


class CompletionBody(ChoicesBody):
    prompt_param: ClassVar = "prompt"
    neutral: ClassVar = {**ChoicesBody.neutral, "suffix": ("",), "add_special_tokens": (True,)}

    #: One or more, once parsed.
    prompt: Annotated[Any, AfterValidator(prompts_of)]
    max_tokens: Annotated[Count | None, NO_LIMIT] = _DEFAULT_TOKENS
    logprobs: TopCount | None = None
    echo: bool = False

    def job(self) -> Job:
        tops = [self.prompt_logprobs, self.logprobs if self.echo else None]
        top = max((each for each in tops if each is not None), default=None)
        if self.max_tokens == 0 and not self.echo and top is None:
            raise invalid("max_tokens", "0 needs `echo` or `prompt_logprobs`")
        return self._job(
            self.logprobs,
            inputs=self.prompt,
            max_tokens=self.max_tokens,
            is_default_length="max_tokens" not in self.model_fields_set,
            prompt_logprobs=top,
        )

    def reply(self, exchange: Exchange) -> Reply:
        return TextReply(exchange, self)


class ChoicesReply(Reply):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    terminator = b"data: [DONE]\n\n"

    def __init__(self, exchange: Exchange, body: ChoicesBody) -> None:
        super().__init__(exchange)
        self._options, self._prompt_top = body.stream_options, body.prompt_logprobs
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "created": self._created,
            "model": exchange.model,
        }
        #: Of each choice, the events that are in no chunk yet, and its tokens: all, and those sent.
        self._unsent: defaultdict[int, list[ReplyEvent]] = defaultdict(list)
        self._counts, self._sent = [0] * len(self.requests), [0] * len(self.requests)

    def _add(self, token: Token, events: Sequence[ReplyEvent]) -> list[Json]:
        index = token.choice
        self._counts[index] += token.token_id != NO_TOKEN
        self._unsent[index] += events
        is_due = self._counts[index] - self._sent[index] >= _MOST_UNSENT
        if self._job.stream and (events or token.finish_reason or is_due):
            return [self._chunk([self._choice(index, bool(token.finish_reason))])]
        return []

    def whole(self) -> Json:
        choices = (self._choice(index, True) for index in range(len(self.requests)))
        usage = self._final_usage()
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def closing(self) -> Iterator[Json]:
        if self._options.include_usage:
            yield {**self._chunk([]), "usage": self._final_usage()}

    def failure(self, error: ApiError) -> Json:
        return error.body()

    def encode(self, body: Json) -> bytes:
        return event(body)

    @abstractmethod
    def _content(self, index: int, events: Sequence[ReplyEvent], positions: range) -> Json:
        """The keys of a choice that hold these events, and the scores of these generated tokens."""

    def _choice(self, index: int, is_last: bool) -> Json:
        positions = range(self._sent[index], self._counts[index])
        self._sent[index] = positions.stop
        content = self._content(index, self._unsent.pop(index, []), positions)
        reason = self._finish_reason(index) if is_last else None
        return {"index": index, **content, "finish_reason": reason}

    def _scored(self, index: int, positions: range) -> Iterator[tuple[int, Logprobs]]:
        request = self.requests[index]
        start = len(request.prompt)
        return ((request.token_ids[start + at], request.logprobs[at]) for at in positions)

    def _prompt_scores(self, index: int) -> Json:
        """vLLM's key, if it was asked for."""
        if (count := self._prompt_top) is None:
            return {}

        def entry(token_id: int, score: Logprobs) -> Json:
            ranks = {token: rank for rank, token in enumerate(score.top, 1)}
            listed = {**dict(itertools.islice(score.top.items(), count)), token_id: score.logprob}
            return {
                str(token): {
                    "logprob": logprob,
                    "rank": ranks.get(token),
                    "decoded_token": self._spelling(token),
                }
                for token, logprob in listed.items()
            }

        request = self.requests[index]
        entries = map(entry, request.prompt[1:], request.prompt_logprobs)
        return {"prompt_logprobs": itertools.chain([None], entries)}

    def _chunk(self, choices: list[Json]) -> Json:
        chunk = {**self._head, "object": self.chunk_object, "choices": choices}
        if self._options.include_usage:
            chunk["usage"] = self._usage() if self._options.continuous_usage_stats else None
        return chunk

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }

    def _final_usage(self) -> Json:
        usage = {**self._usage(), "prompt_tokens_details": {"cached_tokens": self._cached_tokens}}
        if self._reasoning_tokens:
            usage["completion_tokens_details"] = {"reasoning_tokens": self._reasoning_tokens}
        return usage

    def _bytes(self, token_id: int) -> bytes:
        return self.exchange.engine.tokenizer.token_bytes(token_id)

    def _spelling(self, token_id: int) -> str:
        """A token as text. One that is a part of a character is spelled out, as OpenAI does."""
        raw = self._bytes(token_id)
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)


class TextReply(ChoicesReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, exchange: Exchange, body: CompletionBody) -> None:
        super().__init__(exchange, body)
        self._top = body.logprobs
        if (self._top, self._prompt_top) != (None, None):
            self._bytes(0)  # refuses a model without a tokenizer
        echoes = [self._text(prompt) for prompt in body.prompt if body.echo]
        #: The text that each choice begins with, until it is sent.
        self._echoes = {at: echoes[at // body.n] for at in range(len(echoes) * body.n)}
        #: The characters in each choice so far.
        self._lengths = [0] * len(self.requests)

    def _text(self, prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else self.exchange.engine.tokenizer.decode(prompt)

    def _content(self, index: int, events: Sequence[ReplyEvent], positions: range) -> Json:
        request, echo = self.requests[index], self._echoes.pop(index, None)
        content = {"text": (echo or "") + "".join(each.text for each in events), "logprobs": None}
        content |= self._prompt_scores(index)
        if self._top is None:
            return content

        def scores() -> Iterable[Logprobs | None]:
            own = (request.logprobs[at] for at in positions)
            return own if echo is None else itertools.chain([None], request.prompt_logprobs, own)

        start = len(request.prompt)
        token_ids = request.token_ids[
            start + positions.start if echo is None else 0 : start + positions.stop
        ]
        lengths = (_characters(self._bytes(token_id)) for token_id in token_ids)
        *offsets, self._lengths[index] = itertools.accumulate(lengths, initial=self._lengths[index])
        logprobs = {
            "tokens": map(self._spelling, token_ids),
            "token_logprobs": (score and score.logprob for score in scores()),
            "top_logprobs": map(self._likeliest, token_ids, scores()),
            "text_offset": offsets,
        }
        return {**content, "logprobs": logprobs}

    def _likeliest(self, token_id: int, score: Logprobs | None) -> dict[str, float] | None:
        """The chosen token is always among them."""
        if score is None:
            return None
        listed = itertools.islice(score.top.items(), self._top)
        top = {self._spelling(token): value for token, value in listed}
        return {**top, self._spelling(token_id): score.logprob}


def _characters(raw: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(byte & 0xC0 != 0x80 for byte in raw)
