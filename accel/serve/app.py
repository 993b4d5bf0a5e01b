"""The routes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from accel.api.async_llm import AsyncLLM
from accel.api.threads import HelperThreads
from accel.serve.answering import Answer
from accel.serve.errors import CONTEXT_EXCEEDED, ApiError, api_error
from accel.serve.guard import HEALTH_PATH, Guard, read_body
from accel.serve.metrics import Metrics, Stopwatch
from accel.serve.options import ServerOptions
from accel.serve.replies import ChatReply, Json, Reply, TextReply
from accel.serve.schema import Body, ChatBody, CompletionBody, invalid
from accel.serve.wire import json_response
from accel.spi import AccelError, Finding

#: OpenAI's defaults. A chat's answer may fill the context.
_COMPLETION_TOKENS = 16
_TEMPERATURE = 1.0


class Api:
    """`app` is the ASGI application. It answers 503 until `open` gives it an engine."""

    def __init__(self, options: ServerOptions, model_names: Sequence[str]) -> None:
        self._options, self._names = options, model_names
        self._created = int(time.time())
        self._opened: AsyncLLM | None = None
        self._description: Mapping[str, Any] = {}
        self._findings: list[Finding] = []
        self._helpers = HelperThreads()
        self._metrics = Metrics(lambda: self._opened.stats() if self._opened else None)

        self.app = app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.add_middleware(Guard, api_key=options.api_key, metrics=self._metrics)
        app.add_exception_handler(HTTPException, _leave_to_the_guard)
        app.router.add_route("/v1/chat/completions", self._chat, ["POST"])
        app.router.add_route("/v1/completions", self._complete, ["POST"])
        app.router.add_route("/v1/models", self._models, ["GET"])
        app.router.add_route("/v1/models/{name:path}", self._model, ["GET"])
        app.router.add_route(HEALTH_PATH, self._health, ["GET"])
        app.router.add_route("/metrics", self._prometheus, ["GET"])
        app.router.add_route("/info", self._info, ["GET"])

    def open(
        self, engine: AsyncLLM, description: Mapping[str, Any], notices: Sequence[Finding]
    ) -> None:
        """Start answering. /info gives the description, and the notices among its findings."""
        self._description, self._findings = description, [*notices, *engine.llm.findings]
        self._opened = engine

    @property
    def _engine(self) -> AsyncLLM:
        if self._opened is None:
            status = HTTPStatus.SERVICE_UNAVAILABLE
            raise ApiError("The model is loading.", "loading", None, status, {"Retry-After": "5"})
        return self._opened

    async def _chat(self, request: Request) -> Response:
        return await self._answer(request, ChatBody)

    async def _complete(self, request: Request) -> Response:
        return await self._answer(request, CompletionBody)

    async def _answer(self, request: Request, schema: type[ChatBody | CompletionBody]) -> Response:
        stopwatch, engine = Stopwatch(self._metrics), self._engine
        engine.require_room(1)  # a full server spends no time on the body
        raw = await read_body(request, self._options.max_body_bytes)
        context = engine.llm.engine.max_model_len
        length = context if schema is ChatBody else _COMPLETION_TOKENS
        own_temperature = engine.llm.plan.generation_config.do_sample
        try:
            body, prompts, reply = await self._helpers.run(len(raw), self._read, schema, raw)
            share = self._options.max_reply_tokens // reply.choices
            params = body.sampling(min(length, share), None if own_temperature else _TEMPERATURE)
            stream = await engine.stream(prompts, params, n=body.n, cache_salt=body.cache_salt)
        except AccelError as error:
            raise api_error(error, schema.prompt_param) from None
        return Answer(stream, reply, stopwatch, body.stream, self._helpers)

    def _read(
        self, schema: type[ChatBody | CompletionBody], raw: bytes
    ) -> tuple[Body, list[list[int]], Reply]:
        """Parse, check and tokenize, the cheapest first. It can be slow, so it gets a thread."""
        body = schema.parse(raw)
        name = self._known(body.model or self._names[0])
        answers, most = body.n * body.prompt_count, self._options.max_n
        if answers > most:
            reason = f"it makes {answers} answers, and the server's --max-n is {most}"
            raise invalid("n" if body.n > 1 else body.prompt_param, reason)
        self._engine.require_room(answers)

        core = self._engine.llm.engine
        token_bytes = core.tokenizer.token_bytes if body.top_count is not None else _unspelled
        reply: Reply
        if isinstance(body, ChatBody):
            messages = [message.plain() for message in body.messages]
            prompts = [core.encode(core.tokenizer.encode_chat(messages, core.max_model_len))]
            reply = ChatReply(body, name, prompts, token_bytes)
        else:
            prompts = [core.encode(prompt) for prompt in body.prompt]
            echoes = [self._text(prompt) if body.echo else "" for prompt in body.prompt]
            reply = TextReply(body, name, prompts, token_bytes, echoes)
        _require_context(body, max(map(len, prompts)), core.max_model_len)
        _require_reply_size(body, answers, self._options.max_reply_tokens)
        return body, prompts, reply

    def _text(self, prompt: str | list[int]) -> str:
        return (
            prompt if isinstance(prompt, str) else self._engine.llm.engine.tokenizer.decode(prompt)
        )

    def _known(self, name: str) -> str:
        if name not in self._names:
            message = f"This server has {', '.join(self._names)}, and no model named {name!r}."
            raise ApiError(message, "model_not_found", "model", HTTPStatus.NOT_FOUND)
        return name

    async def _models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": list(map(self._card, self._names))})

    async def _model(self, request: Request) -> Response:
        return json_response(self._card(self._known(request.path_params["name"])))

    def _card(self, name: str) -> Json:
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "accel",
            "max_model_len": self._engine.llm.engine.max_model_len,
        }

    async def _health(self, request: Request) -> Response:
        try:
            self._engine.check()
        except AccelError as error:
            # Anyone may ask here, so the cause is left to /info.
            status = HTTPStatus.SERVICE_UNAVAILABLE
            raise ApiError(
                "The engine has stopped.", error.findings[0].code, None, status
            ) from None
        return json_response({"status": "ok"})

    async def _prometheus(self, request: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _info(self, request: Request) -> Response:
        engine = self._engine
        findings = list(self._findings)
        try:
            engine.check()
        except AccelError as error:
            findings[:0] = error.findings
        memory = engine.llm.memory
        limits = {
            "max_num_seqs": memory.max_num_seqs,
            "max_num_batched_tokens": memory.max_num_batched_tokens,
            "max_queued": self._options.max_queued,
            "max_n": self._options.max_n,
            "max_reply_tokens": self._options.max_reply_tokens,
            "max_body_bytes": self._options.max_body_bytes,
        }
        listed = [finding.to_json() for finding in findings]
        return json_response({**self._description, "limits": limits, "findings": listed})


def _unspelled(token_id: int) -> bytes:
    """Without logprobs no token is spelled, so a model needs no tokenizer for it."""
    return b""


def _require_context(body: Body, prompt_tokens: int, context: int) -> None:
    param, length = body.length_limit
    if length and prompt_tokens + length > context:
        message = (
            f"The prompt has {prompt_tokens} tokens and `{param}` is {length}, but the context "
            f"holds {context}. Shorten the prompt, or ask for at most {context - prompt_tokens}."
        )
        raise ApiError(message, CONTEXT_EXCEEDED, param)


def _require_reply_size(body: Body, answers: int, most: int) -> None:
    param, length = body.length_limit
    if answers * (length or 1) > most:
        reason = f"{answers} answers of {length or 1} tokens pass --max-reply-tokens, {most}"
        raise invalid(param if length else "n", reason)


async def _leave_to_the_guard(request: Request, error: Exception) -> NoReturn:
    raise error
