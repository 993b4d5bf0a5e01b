"""Sends a request's tokens to its client, and ends the request when the client goes."""

from __future__ import annotations

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from accel.api.async_stream import AsyncStream
from accel.serve.errors import api_error
from accel.serve.metrics import Stopwatch
from accel.serve.replies import Reply
from accel.serve.wire import LAST_EVENT, event, json_response

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx's own header, which makes it pass events on at once
]


class Answer(Response):
    """The response of either endpoint, as one object or as events."""

    def __init__(
        self, stream: AsyncStream, reply: Reply, stopwatch: Stopwatch, streamed: bool
    ) -> None:
        super().__init__()
        self._stream, self._reply, self._stopwatch = stream, reply, stopwatch
        self._streamed = streamed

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
                # With logprobs, a long answer takes long enough to build to hold up the others.
                response = await asyncio.to_thread(self._whole)
                await response(scope, receive, send)
        finally:
            watcher.cancel()
            self._stream.close()
            self._stopwatch.stop(self._reply.choices)

    def _whole(self) -> Response:
        return json_response(self._reply.whole(self._stream.completions))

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
                if token.text or token.finish_reason:
                    await write(opening + event(reply.chunk(token.choice)))
                    opening = b""
            closing = b"".join(map(event, reply.closing_chunks(self._stream.completions)))
        except Exception as error:  # too late for a status
            closing = event(api_error(error).body())
        await write(closing + LAST_EVENT, more=False)

    async def _close_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._stream.close()
