"""What every request passes first: the key, the size limit, and one shape for all errors."""

from __future__ import annotations

import hashlib
import hmac
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from accel.serve.errors import ApiError, api_error
from accel.serve.metrics import Metrics

HEALTH_PATH = "/health"


class Guard:
    """ASGI middleware. It comes before routing, so no route can be left open by mistake."""

    def __init__(self, app: ASGIApp, api_key: str | None, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._digest = (
            None if api_key is None else _digest(api_key.encode(errors="surrogateescape"))
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def counted_send(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                self._metrics.responses.labels(int(message["status"])).inc()
            await send(message)

        try:
            if scope["path"] != HEALTH_PATH:
                self._require_key(Headers(scope=scope))
            await self._app(scope, receive, counted_send)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = api_error(error).response()
            if not started:
                await response(scope, receive, counted_send)

    def _require_key(self, headers: Headers) -> None:
        if self._digest is None:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(_digest(key.strip(" ").encode("latin-1")), self._digest)
        if not matches or scheme.lower() != "bearer":
            raise ApiError(
                "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                "invalid_api_key",
                status=HTTPStatus.UNAUTHORIZED,
                headers={"WWW-Authenticate": "Bearer"},
            )


def _digest(key: bytes) -> bytes:
    """Digests are all of one length, so comparing them does not give away the key's."""
    return hashlib.sha256(key).digest()


async def read_body(request: Request, limit: int) -> bytes:
    """Refuses an oversized body by its declared length, or else as soon as it passes the limit."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for part in request.stream():
            body += part
            if len(body) > limit:
                break
        else:
            return bytes(body)
    message = f"The request is larger than {limit} bytes, the server's --max-body-bytes."
    raise ApiError(message, "request_too_large", status=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
