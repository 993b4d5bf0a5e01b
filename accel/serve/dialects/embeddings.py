"""OpenAI's /v1/embeddings."""

from __future__ import annotations

import asyncio
import base64
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field
from starlette.requests import ClientDisconnect, Request

from accel.api.async_llm import AsyncLLM
from accel.api.embedding import Embedder, Encoder, batches
from accel.api.llm import naming_prompt
from accel.api.pooling import Floats, shortened
from accel.serve.bodies import Body, Salt, invalid, prompts_of
from accel.serve.errors import ApiError
from accel.serve.options import ServerOptions
from accel.serve.replies import Json
from accel.values import PositiveCount

#: OpenAI's own limits for one request.
MOST_INPUTS = 2048
MOST_INPUT_TOKENS = 300_000


class EmbeddingsBody(Body):
    prompt_param: ClassVar = "input"
    labels: ClassVar = ("user", "request_id", "priority")
    neutral: ClassVar = {"add_special_tokens": (True,)}

    input: Annotated[Any, AfterValidator(prompts_of)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveCount | None = None
    # vLLM's. -1 is the model's limit.
    truncate_prompt_tokens: Annotated[int, Field(ge=-1)] = 0
    cache_salt: Salt = ""

    def token_ids(self, embedder: Embedder) -> list[list[int]]:
        if len(self.input) > MOST_INPUTS:
            raise invalid("input", f"it can have at most {MOST_INPUTS} entries")
        cut = embedder.limit if self.truncate_prompt_tokens < 0 else self.truncate_prompt_tokens
        inputs, total = [], 0
        for index, prompt in enumerate(self.input):
            with naming_prompt(index, len(self.input)):
                inputs.append(embedder.token_ids(prompt, cut or None))
            total += len(inputs[-1])
            if total > MOST_INPUT_TOKENS:
                raise invalid("input", f"it can have at most {MOST_INPUT_TOKENS} tokens in all")
        return inputs

    def sized(self, vector: Floats, normalized: bool) -> Floats:
        if (self.dimensions or 0) > len(vector):
            raise invalid("dimensions", f"the model has {len(vector)}")
        return shortened(vector, self.dimensions, normalized) if self.dimensions else vector

    def answer(self, model: str, inputs: Sequence[list[int]], vectors: Sequence[Floats]) -> Json:
        def entry(index: int, vector: Floats) -> Json:
            as_bytes = self.encoding_format == "base64"
            value = _base64(vector) if as_bytes else vector.tolist()
            return {"object": "embedding", "index": index, "embedding": value}

        tokens = sum(map(len, inputs))
        return {
            "object": "list",
            "model": model,
            "data": (entry(index, vector) for index, vector in enumerate(vectors)),
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _base64(vector: Floats) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


class EmbeddingService:
    """Runs a request in batches, so that others get their turns, and its memory is bounded."""

    def __init__(self, model: AsyncLLM | Encoder, options: ServerOptions) -> None:
        self._model, self._pooling = model, options.pooling
        self._room = 1 + options.max_queued
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="accel-embed")

    @functools.cached_property
    def embedder(self) -> Embedder:
        """Made at first use, since it may ask the hub for files that a chat never needs."""
        model = self._model
        found = model.llm.embedder(self._pooling) if isinstance(model, AsyncLLM) else model.embedder
        if found is None:
            message = "This model has no pooling of its own. Start the server with --pooling."
            raise ApiError(message, "unsupported_route")
        return found

    async def embed(
        self, inputs: Sequence[list[int]], body: EmbeddingsBody, request: Request
    ) -> list[Floats]:
        if not self._room:
            status, headers = HTTPStatus.TOO_MANY_REQUESTS, {"Retry-After": "1"}
            raise ApiError("The queue is full.", "queue-full", None, status, headers)
        self._room -= 1
        try:
            vectors: list[Floats] = []
            most = self._model.capacity if isinstance(self._model, AsyncLLM) else len(inputs)
            for batch in batches(inputs, most):
                if await request.is_disconnected():
                    raise ClientDisconnect
                found = await self._batch(batch, body.cache_salt)
                vectors += [body.sized(each, self.embedder.pooling.normalize) for each in found]
            return vectors
        finally:
            self._room += 1

    async def _batch(self, batch: Sequence[list[int]], salt: str) -> list[Floats]:
        model, embedder, loop = self._model, self.embedder, asyncio.get_running_loop()
        if not isinstance(model, AsyncLLM):
            return await loop.run_in_executor(self._thread, model.embed, batch)
        requests = [embedder.request(model.llm.engine, token_ids, salt) for token_ids in batch]
        async with model.submit(requests) as stream:
            async for _ in stream:
                pass
        return await loop.run_in_executor(self._thread, list, map(embedder.pool_request, requests))
