"""The engine: requests join and leave a running batch, one step at a time."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from accel.engine.request import Request
from accel.engine.sampling import SamplingParams
from accel.engine.scheduler import Scheduler
from accel.engine.step import Executor
from accel.engine.text_stream import TextStream
from accel.engine.tokenizer import Tokenizer
from accel.models.layout import BLOCK_SIZE
from accel.planning.memory import MemoryPlan
from accel.spi import Finding, InputError

#: Text, or token ids.
Prompt = str | Sequence[int]


class Update(NamedTuple):
    """One new token of one request."""

    request: Request
    token_id: int
    #: Whole characters only, so it is empty for some tokens.
    text: str


class Engine:
    """One thread at a time adds and steps."""

    def __init__(
        self,
        executor: Executor,
        plan: MemoryPlan,
        vocab_size: int,
        tokenizer: Tokenizer | None,
        generation_config: Mapping[str, Any],
    ) -> None:
        self.executor = executor
        self.max_model_len = plan.max_model_len
        self.vocab_size = vocab_size
        self.scheduler = Scheduler(
            plan.kv_blocks, BLOCK_SIZE, plan.max_num_seqs, plan.max_num_batched_tokens
        )
        self._aborted: deque[Request] = deque()
        self._tokenizer = tokenizer
        self._generation_config = generation_config
        eos = generation_config.get("eos_token_id")
        listed = eos if isinstance(eos, list) else [eos]
        # Chat models often end a turn with the tokenizer's token and list only another one.
        self._eos_token_ids = {*listed, tokenizer.eos_token_id if tokenizer else None} - {None}

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            fix = "Put tokenizer.json beside config.json, or give token ids."
            message = "The model has no tokenizer, so it cannot read or match text."
            raise InputError(Finding.error("tokenizer-missing", message, fix))
        return self._tokenizer

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    def add(self, prompt: Prompt, params: SamplingParams, keep_logits: bool = False) -> Request:
        """Queue a prompt. Raises InputError, and queues nothing, if it cannot be served."""
        token_ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        token_ids = self._checked(token_ids)
        has_text = self._tokenizer is not None or params.stop
        decode = self.tokenizer.decode if has_text else lambda token_ids: ""
        request = Request(
            token_ids,
            params.with_defaults(self._generation_config),
            TextStream(decode, token_ids, params.stop),
            {*params.stop_token_ids, *(() if params.ignore_eos else self._eos_token_ids)},
            self.max_model_len,
            keep_logits,
        )
        self.scheduler.add(request)
        return request

    def abort(self, request: Request) -> None:
        """End a request; the next step frees its blocks. Safe in any thread, and in a finalizer."""
        if request.finish_reason is None:
            request.finish_reason = "abort"
            self._aborted.append(request)

    def step(self) -> list[Update]:
        """Compute one batch. Returns an update for each request that got a token."""
        while self._aborted:
            self.scheduler.remove(self._aborted.popleft())
        scheduled = cast(list[tuple[Request, int]], self.scheduler.schedule())
        if not scheduled:
            return []
        chunks = [request.next_chunk(count, self.vocab_size) for request, count in scheduled]
        results = iter(self.executor.execute(chunks))
        updates = []
        for request, count in scheduled:
            request.computed += count
            if not request.pending:
                sampled = next(results)
                updates.append(Update(request, sampled.token_id, request.append(sampled)))
                if request.finish_reason:
                    self.scheduler.remove(request)
        return updates

    def _checked(self, prompt: Sequence[int]) -> list[int]:
        try:
            token_ids = [operator.index(token_id) for token_id in prompt]
        except TypeError:
            raise _invalid("A prompt is text or a list of token ids.") from None
        if not token_ids:
            raise _invalid("The prompt is empty.", "Give at least one token.")
        if len(token_ids) >= self.max_model_len:
            raise InputError(
                Finding.error(
                    "prompt-too-long",
                    f"The prompt has {len(token_ids)} tokens, and the context of "
                    f"{self.max_model_len} must also hold the answer.",
                    "Shorten the prompt, or raise --max-model-len if the model allows more.",
                )
            )
        if outside := [token for token in token_ids if not 0 <= token < self.vocab_size]:
            message = f"The prompt holds token {outside[0]}; the model has {self.vocab_size}."
            raise _invalid(message, "Use the tokenizer that came with the model.")
        return token_ids


def _invalid(message: str, fix: str = "") -> InputError:
    return InputError(Finding.error("prompt-invalid", message, fix))
