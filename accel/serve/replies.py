"""Turns an engine's tokens into the objects of OpenAI's two endpoints."""

from __future__ import annotations

import itertools
import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from accel.api.async_stream import AsyncStream, Token
from accel.engine.scheduling.logprobs import Logprobs, PackedLogprobs
from accel.serve.schema import Body

Json = dict[str, Any]
#: The bytes that a token id stands for.
TokenBytes = Callable[[int], bytes]
#: One for each token, or none at all.
_Scores = Sequence[Logprobs] | PackedLogprobs


class Reply(ABC):
    """One request's answer, either whole or in chunks. Both are made of the same tokens.

    Its long arrays are iterators, so that they are never in memory whole.
    """

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(
        self, body: Body, model: str, prompts: Sequence[Sequence[int]], token_bytes: TokenBytes
    ) -> None:
        self.choices = len(prompts) * body.n
        self._body, self._token_bytes = body, token_bytes
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._prompt_tokens = sum(map(len, prompts))
        self._completion_tokens = 0
        #: Each choice's tokens that are in no chunk yet.
        self._unsent: defaultdict[int, list[Token]] = defaultdict(list)

    def add(self, token: Token) -> None:
        self._completion_tokens += 1
        # A whole reply reads the log-probabilities from the stream, which holds them packed.
        kept = token if self._body.stream else token._replace(logprobs=None)
        self._unsent[token.choice].append(kept)

    def unsent(self, index: int) -> int:
        return len(self._unsent[index])

    def whole(self, stream: AsyncStream) -> Json:
        choices = (self._choice(index, stream.logprobs(index)) for index in range(self.choices))
        usage = self._final_usage(stream)
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def opening_chunks(self) -> Iterator[Json]:
        return iter(())

    def chunk(self, index: int) -> Json:
        """What has been added to a choice since its last chunk."""
        scores = [token.logprobs for token in self._unsent[index] if token.logprobs]
        return self._chunk([self._choice(index, scores)])

    def closing_chunks(self, stream: AsyncStream) -> Iterator[Json]:
        if self._body.stream_options.include_usage:
            yield {**self._chunk([]), "usage": self._final_usage(stream)}

    @abstractmethod
    def _content(self, index: int, tokens: Sequence[Token], scores: _Scores) -> Json:
        """The keys of a choice that hold these tokens' text and log-probabilities."""

    def _choice(self, index: int, scores: _Scores) -> Json:
        tokens = self._unsent.pop(index)
        content = self._content(index, tokens, scores)
        return {"index": index, **content, "finish_reason": tokens[-1].finish_reason}

    def _chunk(self, choices: list[Json]) -> Json:
        chunk = {**self._head, "object": self.chunk_object, "choices": choices}
        options = self._body.stream_options
        if options.include_usage:
            chunk["usage"] = self._usage() if options.continuous_usage_stats else None
        return chunk

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
        }

    def _final_usage(self, stream: AsyncStream) -> Json:
        # A prompt counts once, however many answers it gets.
        cached = sum(map(stream.cached_tokens, range(0, self.choices, self._body.n)))
        return {**self._usage(), "prompt_tokens_details": {"cached_tokens": cached}}

    def _spelling(self, token_id: int) -> str:
        """A token as text. One that is a part of a character is spelled out, as OpenAI does."""
        raw = self._token_bytes(token_id)
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def opening_chunks(self) -> Iterator[Json]:
        for index in range(self.choices):
            delta = {"role": "assistant", "content": ""}
            choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
            yield self._chunk([choice])

    def _content(self, index: int, tokens: Sequence[Token], scores: _Scores) -> Json:
        text = "".join(token.text for token in tokens)
        scored = (
            {
                **self._entry(token.token_id, logprob),
                "top_logprobs": [self._entry(*each) for each in top.items()],
            }
            for token, (logprob, top) in zip(tokens, scores, strict=True)
        )
        logprobs = {"content": scored, "refusal": None} if scores else None
        if self._body.stream:
            return {"delta": {"content": text}, "logprobs": logprobs}
        message = {"role": "assistant", "content": text, "refusal": None}
        return {"message": message, "logprobs": logprobs}

    def _entry(self, token_id: int, logprob: float) -> Json:
        raw = list(self._token_bytes(token_id))
        return {"token": self._spelling(token_id), "logprob": logprob, "bytes": raw}


class TextReply(Reply):
    """`echoes` has, for each prompt, the text that its answers begin with."""

    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(
        self,
        body: Body,
        model: str,
        prompts: Sequence[Sequence[int]],
        token_bytes: TokenBytes,
        echoes: Sequence[str],
    ) -> None:
        super().__init__(body, model, prompts, token_bytes)
        self._echoes = {index: echoes[index // body.n] for index in range(self.choices)}
        #: The characters in each choice so far.
        self._lengths = [0] * self.choices

    def _content(self, index: int, tokens: Sequence[Token], scores: _Scores) -> Json:
        text = self._echoes.pop(index, "") + "".join(token.text for token in tokens)
        if not scores:
            return {"text": text, "logprobs": None}
        lengths = (_characters(self._token_bytes(token.token_id)) for token in tokens)
        *offsets, self._lengths[index] = itertools.accumulate(lengths, initial=self._lengths[index])
        logprobs = {
            "tokens": (self._spelling(token.token_id) for token in tokens),
            "token_logprobs": (score.logprob for score in scores),
            "top_logprobs": map(self._likeliest, tokens, scores),
            "text_offset": offsets,
        }
        return {"text": text, "logprobs": logprobs}

    def _likeliest(self, token: Token, score: Logprobs) -> dict[str, float]:
        """The chosen token is always among them."""
        top = {self._spelling(token_id): value for token_id, value in score.top.items()}
        return {**top, self._spelling(token.token_id): score.logprob}


def _characters(raw: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(byte & 0xC0 != 0x80 for byte in raw)
