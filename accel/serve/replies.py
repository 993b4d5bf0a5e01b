"""Turns an engine's tokens into events of a reply, which each API then spells in its own way."""

from __future__ import annotations

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from accel.api.async_stream import NO_TOKEN, Token
from accel.api.chats import ended_itself
from accel.engine.engine import Engine
from accel.engine.prompts import Prompt
from accel.engine.scheduling.request import Request
from accel.serve.bodies import Job
from accel.serve.errors import ApiError
from accel.serve.wire import event
from accel.text.chat import ChatPrompt
from accel.text.messages import ToolCall
from accel.text.reply_parser import ReplyEvent, ReplyParser

Json = dict[str, Any]


@dataclass(frozen=True)
class Exchange:
    """A job that the engine has accepted."""

    job: Job
    model: str
    engine: Engine
    prompts: Sequence[Prompt | ChatPrompt]
    #: `job.n` for each prompt.
    requests: Sequence[Request]


class Reply(ABC):
    """One request's answer, whole or as events. Both are made of the same tokens.

    Its long arrays are iterators, so that they are never in memory whole.
    """

    #: Follows the last event.
    terminator: ClassVar[bytes] = b""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.requests, self._job = exchange, exchange.requests, exchange.job
        self._created = int(time.time())
        self._parsers = [
            prompt.parser() if isinstance(prompt, ChatPrompt) else ReplyParser()
            for prompt in exchange.prompts
            for _ in range(self._job.n)
        ]
        # A prompt counts once, however many answers it gets.
        self._firsts = self.requests[:: self._job.n]
        self.prompt_tokens = sum(len(request.prompt) for request in self._firsts)
        self.completion_tokens = self._reasoning_tokens = 0

    def add(self, token: Token) -> Iterable[Json]:
        """Take a token. Returns the events that a stream sends for it."""
        parser = self._parsers[token.choice]
        events = parser.feed(token.text)
        if token.finish_reason:
            events += parser.finish(ended_itself(self.requests[token.choice]))
        self.completion_tokens += token.token_id != NO_TOKEN
        self._reasoning_tokens += parser.in_reasoning
        return self._add(token, events)

    @abstractmethod
    def _add(self, token: Token, events: Sequence[ReplyEvent]) -> Iterable[Json]: ...

    @abstractmethod
    def whole(self) -> Json: ...

    def opening(self) -> Iterable[Json]:
        return ()

    @abstractmethod
    def closing(self) -> Iterable[Json]: ...

    def heartbeat(self) -> Json | None:
        """An event that says only that the stream is alive, if the API has one."""
        return None

    @abstractmethod
    def failure(self, error: ApiError) -> Json:
        """The last event of a stream that fails."""

    def encode(self, body: Json) -> bytes:
        return event(body, body["type"])

    @property
    def _cached_tokens(self) -> int:
        return sum(request.cached_tokens or 0 for request in self._firsts)

    def _finish_reason(self, choice: int) -> str | None:
        reason = self.requests[choice].finish_reason
        parser = self._parsers[choice]
        if reason == "stop" and parser.in_call:
            return "length"  # a stop string has cut it, and no API has a word for that
        return "tool_calls" if reason == "stop" and parser.calls else reason


@dataclass
class ReplyBlock:
    """A run of reasoning or of content, or one call."""

    kind: Literal["reasoning", "content", "call"]
    call: ToolCall | None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    pieces: list[str] = field(default_factory=list)
    #: False while it is being written, and if the reply is cut off in it.
    whole: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockReply(Reply):
    """For the APIs in which one answer is a list of blocks, each opened, written and closed."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._id = uuid.uuid4().hex
        self._blocks: list[ReplyBlock] = []
        self._open: ReplyBlock | None = None

    def _add(self, token: Token, events: Sequence[ReplyEvent]) -> list[Json]:
        sent: list[Json] = []
        for kind, text, call in events:
            if kind == "called":
                sent += self._close(whole=True)
                continue
            if kind != "arguments" and (call or self._open is None or self._open.kind != kind):
                sent += self._close(whole=True)
                self._open = ReplyBlock(kind, call)
                self._blocks.append(self._open)
                sent += self._opened(self._open)
            if text and self._open:
                self._open.pieces.append(text)
                sent += self._written(self._open, text)
        if token.finish_reason:
            sent += self._close(whole=self._finish_reason(0) != "length")
        return sent

    def _close(self, whole: bool) -> list[Json]:
        block, self._open = self._open, None
        if block is None:
            return []
        block.whole = whole
        return list(self._closed(block))

    @abstractmethod
    def _opened(self, block: ReplyBlock) -> Iterator[Json]: ...

    @abstractmethod
    def _written(self, block: ReplyBlock, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def _closed(self, block: ReplyBlock) -> Iterator[Json]: ...
