"""Failures in the shape, and with the status, that OpenAI's clients expect."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from accel.api.async_llm import QueueFullError
from accel.serve.wire import json_response
from accel.spi import AccelError, InputError

_log = logging.getLogger("accel.serve")
_TYPES = {
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "server_error",
}
CONTEXT_EXCEEDED = "context_length_exceeded"
#: A message may quote what the client sent, which can be megabytes.
_LONGEST_MESSAGE = 1000


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        code: str,
        param: str | None = None,
        status: HTTPStatus = HTTPStatus.BAD_REQUEST,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.param, self.status, self.headers = code, param, status, headers

    def body(self) -> dict[str, Any]:
        return {
            "error": {
                "message": str(self)[:_LONGEST_MESSAGE],
                "type": _TYPES.get(self.status, "invalid_request_error"),
                "param": self.param and self.param[:_LONGEST_MESSAGE],
                "code": self.code,
            }
        }

    def response(self) -> Response:
        return json_response(self.body(), self.status, self.headers)


def api_error(error: Exception, prompt_param: str | None = None) -> ApiError:
    """`prompt_param` is the parameter to blame for a prompt that the engine refuses."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        return ApiError(f"{status.phrase}.", status.name.lower(), None, status, error.headers)
    if not isinstance(error, AccelError):
        # Without its text, which could quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.error("A request failed with %s:\n%s", type(error).__name__, frames)
        message = "The server failed on this request; its log says where."
        return ApiError(message, "unexpected-error", status=HTTPStatus.INTERNAL_SERVER_ERROR)

    finding = error.findings[0]
    if isinstance(error, QueueFullError):
        status = HTTPStatus.TOO_MANY_REQUESTS
        return ApiError(str(finding), finding.code, None, status, {"Retry-After": "1"})
    if isinstance(error, InputError):
        code = CONTEXT_EXCEEDED if finding.code == "prompt-too-long" else finding.code
        return ApiError(str(finding), code, finding.evidence.get("setting", prompt_param))
    return ApiError(str(finding), finding.code, status=HTTPStatus.SERVICE_UNAVAILABLE)
