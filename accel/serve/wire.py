"""JSON and server-sent events as bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

LAST_EVENT = b"data: [DONE]\n\n"
# ASCII only: some clients split events at U+2028 and U+0085 too.
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def json_response(
    body: Any, status: HTTPStatus = HTTPStatus.OK, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(_encode(body), status, headers, media_type="application/json")


def event(body: Any) -> bytes:
    return f"data: {_encode(body)}\n\n".encode()
