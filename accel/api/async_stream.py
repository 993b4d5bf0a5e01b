"""The event loop's end of a request to `accel.AsyncLLM`."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, Self

from accel.engine.scheduling.logprobs import Logprobs
from accel.engine.scheduling.request import Completion, FinishReason, Request
from accel.spi import AccelError

#: The id in the one `Token` of a request that generates none.
NO_TOKEN = -1


class Token(NamedTuple):
    """One new token of one answer."""

    #: Which answer: the prompt's index times `n`, plus the continuation's.
    choice: int
    token_id: int
    #: Whole characters that cannot begin a stop string, so it is empty for some tokens.
    text: str
    logprobs: Logprobs | None
    #: Set on an answer's last token.
    finish_reason: FinishReason | None


class Inbox:
    """What the engine's thread holds of a stream, so that dropping the stream still ends it."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.items: deque[Token | AccelError] = deque()
        self.changed = asyncio.Event()


class AsyncStream(AsyncIterator[Token]):
    """The tokens of some answers, as they come. Closing or dropping it ends the requests."""

    def __init__(
        self, requests: Sequence[Request], inbox: Inbox, abort: Callable[[Request], None]
    ) -> None:
        self.requests, self._inbox, self._abort = requests, inbox, abort
        self._unfinished = len(requests)
        #: How many tokens of each answer have been read.
        self._read = [0] * len(requests)

    async def __anext__(self) -> Token:
        inbox = self._inbox
        while self._unfinished and not inbox.items:
            inbox.changed.clear()
            await inbox.changed.wait()
        if not self._unfinished:
            raise StopAsyncIteration
        item = inbox.items.popleft()
        if isinstance(item, AccelError):
            self.close()
            raise item
        if item.finish_reason:
            self._unfinished -= 1
        position = self._read[item.choice]
        self._read[item.choice] += 1
        # Unpacked only now, so that a slow reader's backlog stays small.
        logprobs = self.requests[item.choice].logprobs
        return item._replace(logprobs=logprobs[position]) if logprobs else item

    @property
    def completions(self) -> list[Completion]:
        """All that has been generated so far, in the order of `Token.choice`."""
        return [request.completion() for request in self.requests]

    def close(self) -> None:
        """End the iteration, also in a task that is waiting. The next step frees the blocks."""
        self._end_requests()
        self._unfinished = 0
        self._inbox.changed.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()

    def _end_requests(self) -> None:
        for request in self.requests:
            self._abort(request)

    __del__ = _end_requests
