"""Sends a request's tokens to its client, and ends the request when the client goes."""

from __future__ import annotations

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from accel.api.async_stream import AsyncStream
from accel.api.threads import HelperThreads
from accel.serve.errors import api_error
from accel.serve.metrics import Stopwatch
from accel.serve.replies import Reply
from accel.serve.wire import BLOCK_BYTES, LAST_EVENT, event, json_blocks

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx's own header, which makes it pass events on at once
]
#: Tokens without text wait for the next that has some, up to this many.
_MOST_UNSENT = 64


class Answer(Response):
    """The response of either endpoint, as one object or as events."""

    def __init__(
        self,
        stream: AsyncStream,
        reply: Reply,
        stopwatch: Stopwatch,
        streamed: bool,
        helpers: HelperThreads,
    ) -> None:
        super().__init__()
        self._stream, self._reply, self._stopwatch = stream, reply, stopwatch
        self._streamed, self._helpers = streamed, helpers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._close_on_disconnect(receive))
        try:
            if self._streamed:
                await self._send_events(send)
                return
            async for token in self._stream:
                self._stopwatch.record(token)
                self._reply.add(token)
            if not watcher.done():
                await self._send_whole(send, watcher)
        finally:
            watcher.cancel()
            self._stream.close()
            self._stopwatch.stop(self._reply.choices)

    async def _send_whole(self, send: Send, watcher: asyncio.Task[None]) -> None:
        """Each block is built once the client has taken the last, and away from the event loop."""
        blocks = json_blocks(self._reply.whole(self._stream))
        block = await self._helpers.run(0, next, blocks)
        headers = [(b"content-type", b"application/json")]
        if len(block) < BLOCK_BYTES:
            headers.append((b"content-length", str(len(block)).encode()))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while len(block) >= BLOCK_BYTES:
            await send({"type": "http.response.body", "body": block, "more_body": True})
            if watcher.done():
                return
            block = await self._helpers.run(0, next, blocks)
        await send({"type": "http.response.body", "body": block})

    async def _send_events(self, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        reply = self._reply
        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        try:
            # Sent with the first token, so that no client takes them for it when timing.
            opening = b"".join(map(event, reply.opening_chunks()))
            async for token in self._stream:
                self._stopwatch.record(token)
                reply.add(token)
                if token.text or token.finish_reason or reply.unsent(token.choice) >= _MOST_UNSENT:
                    await write(opening + event(reply.chunk(token.choice)))
                    opening = b""
            closing = b"".join(map(event, reply.closing_chunks(self._stream)))
        except Exception as error:  # too late for a status
            closing = event(api_error(error).body())
        await write(closing + LAST_EVENT, more=False)

    async def _close_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._stream.close()
