"""Turns an engine's tokens into the objects of OpenAI's two endpoints."""

from __future__ import annotations

import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from accel.api.async_stream import Token
from accel.engine.scheduling.request import Completion
from accel.serve.schema import Body

Json = dict[str, Any]
#: The bytes that a token id stands for.
TokenBytes = Callable[[int], bytes]


class Reply(ABC):
    """One request's answer, either whole or in chunks. Both are made of the same tokens."""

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
        self._unsent[token.choice].append(token)

    def whole(self, completions: Sequence[Completion]) -> Json:
        choices = [self._choice(index, streamed=False) for index in range(self.choices)]
        usage = self._final_usage(completions)
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def opening_chunks(self) -> Iterator[Json]:
        return iter(())

    def chunk(self, index: int) -> Json:
        """What has been added to a choice since its last chunk."""
        return self._chunk([self._choice(index, streamed=True)])

    def closing_chunks(self, completions: Sequence[Completion]) -> Iterator[Json]:
        if self._body.stream_options.include_usage:
            yield {**self._chunk([]), "usage": self._final_usage(completions)}

    @abstractmethod
    def _content(self, index: int, tokens: Sequence[Token], streamed: bool) -> Json:
        """The keys of a choice that hold these tokens' text and log-probabilities."""

    def _choice(self, index: int, streamed: bool) -> Json:
        tokens = self._unsent.pop(index)
        content = self._content(index, tokens, streamed)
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

    def _final_usage(self, completions: Sequence[Completion]) -> Json:
        # A prompt counts once, however many answers it gets.
        cached = sum(completion.cached_tokens for completion in completions[:: self._body.n])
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

    def _content(self, index: int, tokens: Sequence[Token], streamed: bool) -> Json:
        text = "".join(token.text for token in tokens)
        scored = [
            {
                **self._entry(token.token_id, token.logprobs.logprob),
                "top_logprobs": [self._entry(*top) for top in token.logprobs.top.items()],
            }
            for token in tokens
            if token.logprobs
        ]
        logprobs = {"content": scored, "refusal": None} if scored else None
        if streamed:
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

    def _content(self, index: int, tokens: Sequence[Token], streamed: bool) -> Json:
        text = self._echoes.pop(index, "") + "".join(token.text for token in tokens)
        scored = [(token, token.logprobs) for token in tokens if token.logprobs]
        if not scored:
            return {"text": text, "logprobs": None}
        logprobs: defaultdict[str, list[Any]] = defaultdict(list)
        for token, (logprob, top) in scored:
            spelling = self._spelling(token.token_id)
            logprobs["tokens"].append(spelling)
            logprobs["token_logprobs"].append(logprob)
            # The chosen token is always among them.
            likeliest = {self._spelling(token_id): value for token_id, value in top.items()}
            logprobs["top_logprobs"].append({**likeliest, spelling: logprob})
            logprobs["text_offset"].append(self._lengths[index])
            self._lengths[index] += _characters(self._token_bytes(token.token_id))
        return {"text": text, "logprobs": logprobs}


def _characters(raw: bytes) -> int:
    """How many characters begin in these bytes of UTF-8."""
    return sum(byte & 0xC0 != 0x80 for byte in raw)
