"""Failures in the shape, and with the status, that OpenAI's and Anthropic's clients expect."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Mapping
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
_ANTHROPIC_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "request_too_large",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "api_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "api_error",
}
MESSAGES_PATH = "/v1/messages"
_CONTEXT_EXCEEDED = "context_length_exceeded"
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
        self.message = message[:_LONGEST_MESSAGE]
        self.code, self.param, self.status, self.headers = code, param, status, headers

    def body(self) -> dict[str, Any]:
        return {
            "error": {
                "message": self.message,
                "type": _TYPES.get(self.status, "invalid_request_error"),
                "param": self.param and self.param[:_LONGEST_MESSAGE],
                "code": self.code,
            }
        }

    def anthropic_body(self) -> dict[str, Any]:
        kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {**self.body()["error"], "type": kind}}

    def response(self, path: str) -> Response:
        body = self.anthropic_body() if path.startswith(MESSAGES_PATH) else self.body()
        return json_response(body, self.status, self.headers)


def context_exceeded(details: str, param: str | None) -> ApiError:
    # litellm and langchain know an overflow by these words, and not by its code.
    return ApiError(f"The prompt is too long. {details}", _CONTEXT_EXCEEDED, param)


def api_error(
    error: Exception, prompt_param: str | None = None, param_of: Callable[[str], str] = str
) -> ApiError:
    """What the engine refuses is blamed on the prompt's parameter, or on that of a setting."""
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
        if finding.code == "prompt-too-long":
            return context_exceeded(str(finding), prompt_param)
        setting = finding.evidence.get("setting")
        return ApiError(str(finding), finding.code, param_of(setting) if setting else prompt_param)
    if finding.code == "grammar-invalid":  # found only while generating, and no retry would help
        return ApiError(str(finding), finding.code)
    return ApiError(str(finding), finding.code, status=HTTPStatus.SERVICE_UNAVAILABLE)
