"""The engine: requests join and leave a running batch, one step at a time."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from accel.engine.prompts import Prompt, encode_prompt, require_tokenizer
from accel.engine.scheduling.request import Request
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.scheduling.scheduler import Scheduler
from accel.engine.step import Executor, Sampled
from accel.models.generation_config import GenerationConfig
from accel.models.layout import KV_BLOCK_SIZE
from accel.planning.memory import MemoryPlan, blocks_for
from accel.spi import AccelError, Finding, InputError
from accel.text.detokenizer import Detokenizer
from accel.text.tokenizer import Tokenizer


class Update(NamedTuple):
    """One new token of one request."""

    request: Request
    token_id: int
    #: Whole characters only, so it is empty for some tokens.
    text: str


class Engine:
    """One thread at a time adds and steps.

    `prefix_cache_tokens` bounds the memory taken only to keep the prefixes of finished requests;
    with None, no prefix is shared. A sequence of more than `long_rope_from` tokens reads the
    rotary table from that row on.
    """

    def __init__(
        self,
        executor: Executor,
        plan: MemoryPlan,
        vocab_size: int,
        tokenizer: Tokenizer | None,
        generation_config: GenerationConfig,
        *,
        prefix_cache_tokens: int | None = None,
        long_rope_from: int | None = None,
    ) -> None:
        self.executor = executor
        self.max_model_len = plan.max_model_len
        self.vocab_size = vocab_size
        self.scheduler: Scheduler[Request] = Scheduler(
            plan.kv_blocks,
            KV_BLOCK_SIZE,
            plan.max_num_seqs,
            plan.max_num_batched_tokens,
            executor.depth,
            None if prefix_cache_tokens is None else blocks_for(prefix_cache_tokens),
        )
        self._long_rope_from = long_rope_from
        self._closed = False
        self._aborted: deque[Request] = deque()
        self._tokenizer = tokenizer
        self._generation_config = generation_config
        listed = generation_config.eos_token_ids
        # Chat models often end a turn with the tokenizer's token and list only another one.
        self._eos_token_ids = {*listed, tokenizer.eos_token_id if tokenizer else None} - {None}

    @property
    def tokenizer(self) -> Tokenizer:
        return require_tokenizer(self._tokenizer)

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting or self.scheduler.in_flight)

    def add(self, prompt: Prompt, params: SamplingParams, keep_logits: bool = False) -> Request:
        """Queue a prompt. Raises InputError, and queues nothing, if it cannot be served."""
        request = self.prepare(prompt, params, keep_logits)
        self.scheduler.add(request)
        return request

    def prepare(
        self, prompt: Prompt, params: SamplingParams, keep_logits: bool = False, salt: str = ""
    ) -> Request:
        """A checked request for the scheduler. Safe in any thread."""
        token_ids = self.encode(prompt)
        for name, token in params.tokens_outside(self.vocab_size):
            message = f"{name} names token {token}; the model has {self.vocab_size}."
            fix = "Take the ids from the tokenizer that came with the model."
            raise InputError(Finding.error("setting-invalid", message, fix, setting=name))
        has_text = self._tokenizer is not None or params.stop
        decode = self.tokenizer.decode if has_text else lambda token_ids: ""
        request = Request(
            token_ids,
            params.with_defaults(self._generation_config),
            Detokenizer(decode, token_ids, params.stop),
            {*params.stop_token_ids, *(() if params.ignore_eos else self._eos_token_ids)},
            self.max_model_len,
            keep_logits,
            salt,
        )
        request.rotary_offset = self._rotary_offset(request)
        return request

    def encode(self, prompt: Prompt) -> list[int]:
        """A prompt's token ids, checked. Safe in any thread."""
        return encode_prompt(prompt, self._tokenizer, self.max_model_len, self.vocab_size)

    def abort(self, request: Request) -> None:
        """End a request; the next step frees its blocks. Safe in any thread, and in a finalizer."""
        if request.finish_reason is None:
            request.finish_reason = "abort"
            self._aborted.append(request)

    def step(self) -> list[Update]:
        """Fill the executor with batches and wait for the oldest. Returns its new tokens."""
        if self._closed:
            raise closed_error()
        scheduler = self.scheduler
        while self._aborted:
            scheduler.remove(self._aborted.popleft())
        try:
            while step := scheduler.schedule():
                self.executor.submit([work.sequence.chunk(work, self.vocab_size) for work in step])
            if not scheduler.in_flight:
                return []
            results = self.executor.collect()
            drawn = [work.sequence for work in scheduler.retire() if work.draws]
            return [
                self._append(request, sampled)
                for request, sampled in zip(drawn, results, strict=True)
                if request.finish_reason is None
            ]
        except BaseException:  # after Ctrl-C, the next step goes on with the requests that remain
            self.executor.discard()
            scheduler.start_over()
            raise

    def close(self) -> None:
        self._closed = True
        self.executor.close()

    def _append(self, request: Request, sampled: Sampled) -> Update:
        text = request.append(sampled)
        if request.finish_reason:
            self.scheduler.remove(request)
        elif (offset := self._rotary_offset(request)) != request.rotary_offset:
            # Its keys so far were rotated with the short context's frequencies.
            request.rotary_offset = offset
            self.scheduler.requeue(request)
        return Update(request, sampled.token_id, text)

    def _rotary_offset(self, request: Request) -> int:
        start = self._long_rope_from
        return start if start is not None and len(request.token_ids) > start else 0


def closed_error() -> AccelError:
    return AccelError(Finding.error("engine-closed", "The engine has been shut down."))
