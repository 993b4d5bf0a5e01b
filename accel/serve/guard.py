"""What every request passes first: the key, the size limit, the log and the errors' shape."""

from __future__ import annotations

import hashlib
import hmac
import logging
import re
import time
import uuid
from collections.abc import Collection
from http import HTTPMethod, HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from accel.serve.errors import ApiError, api_error
from accel.serve.metrics import Metrics

HEALTH_PATH = "/health"
METRICS_PATH = "/metrics"
#: The key in a request's scope of what its line in the access log will say.
NOTES = "accel.notes"
ACCESS_LOG = logging.getLogger("accel.serve.access")
#: OpenAI's clients read the first, and Anthropic's the second.
ID_HEADERS = ("x-request-id", "request-id")
_USABLE_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_PLAIN_PARAM = re.compile(r"[a-z_]{1,40}(\[\d{1,9}\]|\.[a-z_]{1,40}){0,8}")


class Guard:
    """ASGI middleware. It comes before routing, so no route can be left open by mistake.

    The log names only the `paths` that the server has, since a URL can hold a key or a prompt.
    """

    def __init__(
        self, app: ASGIApp, api_key: str | None, metrics: Metrics, paths: Collection[str]
    ) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths
        self._digest = (
            None if api_key is None else _digest(api_key.encode(errors="surrogateescape"))
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path, began = Headers(scope=scope), scope["path"], time.perf_counter()
        given = headers.get(ID_HEADERS[0], "")
        request_id = given if _USABLE_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}"
        notes = scope[NOTES] = {}
        status = 0

        async def counted_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = int(message["status"])
                ids = [(name.encode(), request_id.encode()) for name in ID_HEADERS]
                message = {**message, "headers": [*message["headers"], *ids]}
                self._metrics.responses.labels(status).inc()
            await send(message)

        try:
            if path != HEALTH_PATH:
                self._require_key(headers)
            await self._app(scope, receive, counted_send)
        except ClientDisconnect:
            notes["error"] = "disconnected"
        except Exception as error:
            failure = api_error(error)
            notes["error"] = failure.code
            if failure.param and _PLAIN_PARAM.fullmatch(failure.param):
                notes["param"] = failure.param
            if not status:
                await failure.response(path)(scope, receive, counted_send)
        finally:
            if notes or path not in (HEALTH_PATH, METRICS_PATH):  # which machines poll
                self._log(scope, status, time.perf_counter() - began, request_id)

    def _log(self, scope: Scope, status: int, seconds: float, request_id: str) -> None:
        client = scope["client"][0] if scope.get("client") else "-"
        path = scope["path"] if scope["path"] in self._paths else "-"
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
        notes = "".join(f" {key}={value}" for key, value in scope[NOTES].items())
        line = f"{client} {method} {path} {status or '-'} {seconds:.3f}s id={request_id}{notes}"
        ACCESS_LOG.info("%s", line)

    def _require_key(self, headers: Headers) -> None:
        if self._digest is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        keys = [token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        digests = [_digest(key.strip(" ").encode("latin-1")) for key in keys]
        if not any(hmac.compare_digest(digest, self._digest) for digest in digests):
            raise ApiError(
                "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`, "
                "or as `x-api-key: KEY`.",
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
