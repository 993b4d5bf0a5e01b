"""Sends a request's tokens to its client, and ends the request when the client goes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from accel.api.async_stream import AsyncStream
from accel.api.threads import HelperThreads
from accel.serve.errors import api_error
from accel.serve.guard import NOTES
from accel.serve.metrics import Stopwatch
from accel.serve.replies import Reply
from accel.serve.wire import BLOCK_BYTES, json_blocks

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx's own header, which makes it pass events on at once
]
#: Agents and proxies give up on a silent stream, and a long prompt or call can take minutes.
HEARTBEAT_SECONDS = 15.0
_COMMENT = b": alive\n\n"


class Answer(Response):
    """The response of any route that generates, as one object or as events."""

    def __init__(
        self, stream: AsyncStream, reply: Reply, stopwatch: Stopwatch, helpers: HelperThreads
    ) -> None:
        super().__init__()
        self._stream, self._reply = stream, reply
        self._stopwatch, self._helpers = stopwatch, helpers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._close_on_disconnect(receive))
        reply, notes = self._reply, scope[NOTES]
        try:
            if reply.exchange.job.stream:
                await self._send_events(send, watcher, notes)
                return
            async for token in self._stream:
                self._stopwatch.record(token)
                reply.add(token)
            if not watcher.done():
                await send_json(reply.whole(), send, self._helpers, watcher.done)
        finally:
            notes.update(prompt_tokens=reply.prompt_tokens, output_tokens=reply.completion_tokens)
            if any(request.finish_reason in (None, "abort") for request in reply.requests):
                notes.setdefault("error", "disconnected" if watcher.done() else "aborted")
            watcher.cancel()
            self._stream.close()
            self._stopwatch.stop(reply.requests)

    async def _send_events(
        self, send: Send, watcher: asyncio.Task[None], notes: dict[str, object]
    ) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        reply = self._reply
        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        # Sent with the first token, so that no client takes them for it when timing.
        unsent = b"".join(map(reply.encode, reply.opening()))
        try:
            while (events := await self._next_events()) is not None:
                if not events and (heartbeat := reply.heartbeat()):
                    events = reply.encode(heartbeat)
                await write(unsent + events if events else _COMMENT)
                unsent = b"" if events else unsent
            closing = b"" if watcher.done() else b"".join(map(reply.encode, reply.closing()))
        except Exception as error:  # too late for a status
            failure = api_error(error)
            notes["error"], closing = failure.code, reply.encode(reply.failure(failure))
        await write(unsent + closing + reply.terminator, more=False)

    async def _next_events(self) -> bytes | None:
        """Empty if there are none for a while, and None after the last."""
        reply = self._reply
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                async for token in self._stream:
                    self._stopwatch.record(token)
                    if events := b"".join(map(reply.encode, reply.add(token))):
                        return events
        except TimeoutError:
            return b""
        return None

    async def _close_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._stream.close()


class LongJson(Response):
    """JSON in which iterators are arrays."""

    def __init__(self, body: Any, helpers: HelperThreads) -> None:
        super().__init__()
        self._json, self._helpers = body, helpers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send_json(self._json, send, self._helpers)


async def send_json(
    body: Any, send: Send, helpers: HelperThreads, has_gone: Callable[[], bool] = bool
) -> None:
    """Each block is built once the client has taken the last, and away from the event loop."""
    blocks = json_blocks(body)
    block = await helpers.run(0, next, blocks)
    headers = [(b"content-type", b"application/json")]
    if len(block) < BLOCK_BYTES:
        headers.append((b"content-length", str(len(block)).encode()))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    while len(block) >= BLOCK_BYTES:
        await send({"type": "http.response.body", "body": block, "more_body": True})
        if has_gone():
            return
        block = await helpers.run(0, next, blocks)
    await send({"type": "http.response.body", "body": block})
