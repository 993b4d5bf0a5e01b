"""The routes."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from accel.api.async_llm import AsyncLLM
from accel.api.embedding import Encoder
from accel.api.threads import HelperThreads
from accel.serve.admission import admit, warm_up
from accel.serve.answering import Answer, LongJson
from accel.serve.bodies import Body, GenerationBody, json_of
from accel.serve.dialects.anthropic import CountBody, MessagesBody
from accel.serve.dialects.chat import ChatBody
from accel.serve.dialects.completions import CompletionBody
from accel.serve.dialects.embeddings import EmbeddingsBody, EmbeddingService
from accel.serve.dialects.responses import ResponsesBody
from accel.serve.dialects.tokens import DetokenizeBody, TokenizeBody, TokenizeChatBody
from accel.serve.errors import MESSAGES_PATH, ApiError, api_error
from accel.serve.guard import HEALTH_PATH, ID_HEADERS, METRICS_PATH, NOTES, Guard, read_body
from accel.serve.metrics import Metrics, Stopwatch
from accel.serve.options import ServerOptions
from accel.serve.replies import Json
from accel.serve.wire import json_response
from accel.spi import AccelError, Finding
from accel.text.tokenizer import Tokenizer

_Body = TypeVar("_Body", bound=Body)
_Result = TypeVar("_Result")
_GENERATING: Mapping[str, type[GenerationBody]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionBody,
    "/v1/responses": ResponsesBody,
    MESSAGES_PATH: MessagesBody,
}
#: Clients count a prompt's tokens to see by how much it is too long, so this passes the context.
_MOST_COUNTED = 2**18


class Api:
    """`app` is the ASGI application. It answers 503 until `open` gives it a model."""

    def __init__(self, options: ServerOptions, model_names: Sequence[str]) -> None:
        self._options, self._names = options, model_names
        self._created = int(time.time())
        self._opened: AsyncLLM | Encoder | None = None
        self._embeddings: EmbeddingService | None = None
        self._description: Mapping[str, Any] = {}
        self._findings: list[Finding] = []
        self._helpers = HelperThreads()
        self._metrics = Metrics(
            lambda: self._opened.stats() if isinstance(self._opened, AsyncLLM) else None
        )

        posts: dict[str, Callable[[Request], Awaitable[Response]]] = {
            **{path: partial(self._answer, body) for path, body in _GENERATING.items()},
            f"{MESSAGES_PATH}/count_tokens": self._count,
            "/v1/embeddings": self._embed,
            "/tokenize": self._tokenize,
            "/detokenize": self._detokenize,
        }
        gets = {
            "/v1/models": self._models,
            "/v1/models/{name:path}": self._model,
            HEALTH_PATH: self._health,
            METRICS_PATH: self._prometheus,
            "/info": self._info,
        }
        self.app = app = FastAPI(openapi_url=None, redirect_slashes=False)
        paths = {*posts, *gets}
        app.add_middleware(Guard, api_key=options.api_key, metrics=self._metrics, paths=paths)
        if options.allowed_origins:  # outside the guard, since a browser's preflight has no key
            app.add_middleware(
                CORSMiddleware,
                allow_origins=options.allowed_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                expose_headers=ID_HEADERS,
            )
        app.add_exception_handler(HTTPException, _leave_to_the_guard)
        for path, post in posts.items():
            app.router.add_route(path, post, ["POST"], name=path)
        for path, get in gets.items():
            app.router.add_route(path, get, ["GET"])

    def open(
        self, model: AsyncLLM | Encoder, description: Mapping[str, Any], notices: Sequence[Finding]
    ) -> None:
        """Start answering. /info gives the description, and the notices among its findings."""
        if isinstance(model, AsyncLLM):
            description = {**description, **warm_up(model.llm)}
        findings = (model.llm if isinstance(model, AsyncLLM) else model).findings
        self._embeddings = EmbeddingService(model, self._options)
        self._description, self._findings = description, [*notices, *findings]
        self._opened = model

    @property
    def _model_served(self) -> AsyncLLM | Encoder:
        if self._opened is None:
            status = HTTPStatus.SERVICE_UNAVAILABLE
            raise ApiError("The model is loading.", "loading", None, status, {"Retry-After": "5"})
        return self._opened

    @property
    def _engine(self) -> AsyncLLM:
        if not isinstance(model := self._model_served, AsyncLLM):
            message = "This model is an encoder. It answers only at /v1/embeddings."
            raise ApiError(message, "unsupported_route")
        return model

    @property
    def _tokenizer(self) -> Tokenizer:
        model = self._model_served
        return (
            model.llm.engine.tokenizer if isinstance(model, AsyncLLM) else model.embedder.tokenizer
        )

    @property
    def _context(self) -> int:
        model = self._model_served
        return (
            model.llm.engine.max_model_len if isinstance(model, AsyncLLM) else model.embedder.limit
        )

    async def _read(
        self,
        request: Request,
        parse: Callable[[bytes], _Body],
        use: Callable[[_Body, str], _Result],
    ) -> _Result:
        """Parse the body, and use it with the model's name. Both can be slow, so in a thread."""

        def work(raw: bytes) -> _Result:
            body = None
            try:
                body = parse(raw)
                return use(body, self._known(body.model or self._names[0]))
            except AccelError as error:
                if body is None:
                    raise
                raise api_error(error, body.prompt_param, body.param_of) from None

        self._context  # noqa: B018 - while the model loads, no time is spent on the body
        raw = await read_body(request, self._options.max_body_bytes)
        return await self._helpers.run(len(raw), work, raw)

    async def _answer(self, schema: type[GenerationBody], request: Request) -> Response:
        stopwatch, engine = Stopwatch(self._metrics), self._engine
        engine.require_room(1)  # a full server spends no time on the body
        reply = await self._read(request, schema.parse, partial(admit, engine, self._options))
        return Answer(engine.submit(reply.requests), reply, stopwatch, self._helpers)

    async def _count(self, request: Request) -> Response:
        def count(body: CountBody, name: str) -> int:
            return len(self._engine.llm.chat_format.encode(body.chat(), self._countable))

        return json_response({"input_tokens": await self._read(request, CountBody.parse, count)})

    async def _tokenize(self, request: Request) -> Response:
        def parse(raw: bytes) -> TokenizeBody | TokenizeChatBody:
            data = json_of(raw)
            is_chat = isinstance(data, dict) and data.get("messages") is not None
            return (TokenizeChatBody if is_chat else TokenizeBody).from_data(data)

        def tokenize(body: TokenizeBody | TokenizeChatBody, name: str) -> Json:
            if isinstance(body, TokenizeBody):
                ids = self._tokenizer.encode(body.prompt, self._countable, body.add_special_tokens)
            else:
                ids = self._engine.llm.chat_format.encode(body.chat(), self._countable)
            names = list(map(self._tokenizer.token_name, ids)) if body.return_token_strs else None
            found = {"count": len(ids), "tokens": ids, "token_strs": names}
            return {**found, "max_model_len": self._context}

        return LongJson(await self._read(request, parse, tokenize), self._helpers)

    async def _detokenize(self, request: Request) -> Response:
        def detokenize(body: DetokenizeBody, name: str) -> Json:
            return {"prompt": body.text(self._tokenizer, self._countable)}

        return LongJson(await self._read(request, DetokenizeBody.parse, detokenize), self._helpers)

    @property
    def _countable(self) -> int:
        return max(_MOST_COUNTED, self._context)

    async def _embed(self, request: Request) -> Response:
        def encode(body: EmbeddingsBody, name: str) -> tuple[EmbeddingsBody, str, list[list[int]]]:
            assert self._embeddings
            return body, name, body.token_ids(self._embeddings.embedder)

        body, name, inputs = await self._read(request, EmbeddingsBody.parse, encode)
        assert self._embeddings
        request.scope[NOTES]["prompt_tokens"] = sum(map(len, inputs))
        vectors = await self._embeddings.embed(inputs, body, request)
        return LongJson(body.answer(name, inputs, vectors), self._helpers)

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
            "max_model_len": self._context,
        }

    async def _health(self, request: Request) -> Response:
        try:
            self._model_served.check()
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
        model = self._model_served
        findings = list(self._findings)
        try:
            model.check()
        except AccelError as error:
            findings[:0] = error.findings
        limits = {
            "max_queued": self._options.max_queued,
            "max_n": self._options.max_n,
            "max_reply_tokens": self._options.max_reply_tokens,
            "max_body_bytes": self._options.max_body_bytes,
        }
        if isinstance(model, AsyncLLM):
            limits["max_num_seqs"] = model.llm.memory.max_num_seqs
            limits["max_num_batched_tokens"] = model.llm.memory.max_num_batched_tokens
        listed = [finding.to_json() for finding in findings]
        return json_response({**self._description, "limits": limits, "findings": listed})


async def _leave_to_the_guard(request: Request, error: Exception) -> NoReturn:
    raise error
