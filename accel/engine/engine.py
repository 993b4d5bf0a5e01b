"""The engine: requests join and leave a running batch, one step at a time."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from accel.engine.prompts import Prompt, encode_prompt, require_tokenizer
from accel.engine.scheduling.allocator import CacheAllocator
from accel.engine.scheduling.request import TOKENS_ONLY, FinishReason, ModelLimits, Outputs, Request
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.scheduling.scheduler import Scheduler, Work
from accel.engine.scheduling.speculation.speculator import Speculator
from accel.engine.step import Chunk, ChunkResult, Executor, StepHandle
from accel.models.generation_config import GenerationConfig
from accel.planning.memory import MemoryPlan
from accel.spi import AccelError, Finding, InputError
from accel.text.chat import ChatPrompt
from accel.text.grammar import Grammar, GrammarCompiler, Guide, grammar_error
from accel.text.tokenizer import Tokenizer


class Update(NamedTuple):
    """One new token of one request, or the end of a request that has failed or samples none."""

    request: Request
    token_id: int | None
    #: Whole characters only, so it is empty for some tokens.
    text: str
    #: Set on a request's last update.
    finish_reason: FinishReason | None


class Engine:
    """One thread at a time adds and steps.

    `prefix_cache_tokens` bounds the memory taken only to keep the prefixes of finished requests;
    with None, no prefix is shared. A sequence of more than `long_rope_from` tokens reads the
    RoPE table from that row on. With `max_running`, the plan's other rows are left to drafts.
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
        speculator: Speculator | None = None,
        max_running: int | None = None,
    ) -> None:
        self.executor = executor
        self.max_model_len = plan.max_model_len
        self.vocab_size = vocab_size
        self.scheduler: Scheduler[Request] = Scheduler(
            CacheAllocator(plan.blocks_by_group, prefix_cache_tokens),
            max_running or plan.max_num_seqs,
            plan.max_num_batched_tokens,
            executor.stages,
            # Drafts follow from the token that a step running ahead would not wait for.
            executor.overlaps and speculator is None,
            plan.max_num_seqs,
        )
        self.speculator = speculator
        #: Of all requests: guesses that steps have checked, and those of them that were right.
        self.drafted_tokens = self.accepted_tokens = 0
        self._long_rope_from = long_rope_from
        self._closed = False
        self._aborted: deque[Request] = deque()
        #: Those of the scheduler's steps in flight.
        self._handles: deque[StepHandle] = deque()
        #: Still set when a step begins if the last one failed, or was interrupted at any point.
        self._stepping = False
        self._tokenizer = tokenizer
        self._generation_config = generation_config
        listed = generation_config.eos_token_ids
        own = tokenizer.eos_token_id if tokenizer else None
        # Chat models often end a turn with the tokenizer's token and list only another one.
        self._eos_token_ids = {*listed, *(() if own is None else (own,))}

    @property
    def tokenizer(self) -> Tokenizer:
        return require_tokenizer(self._tokenizer)

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    @functools.cached_property
    def grammars(self) -> GrammarCompiler:
        return GrammarCompiler(self.tokenizer, self.vocab_size, self._eos_token_ids)

    @property
    def busy(self) -> bool:
        return bool(
            self.scheduler.running or self.scheduler.waiting or self._handles or self._stepping
        )

    def add(
        self, prompt: Prompt, params: SamplingParams, outputs: Outputs = TOKENS_ONLY
    ) -> Request:
        """Queue a prompt. Raises InputError, and queues nothing, if it cannot be served."""
        request = self.prepare(prompt, params, outputs)
        self.scheduler.add(request)
        return request

    def prepare(
        self,
        prompt: Prompt | ChatPrompt,
        params: SamplingParams,
        outputs: Outputs = TOKENS_ONLY,
        salt: str = "",
    ) -> Request:
        """A checked request for the scheduler. Safe in any thread."""
        token_ids = self.encode(prompt)
        for name, token in params.tokens_outside(self.vocab_size):
            message = f"{name} names token {token}; the model has {self.vocab_size}."
            fix = "Take the ids from the tokenizer that came with the model."
            raise InputError(Finding.error("setting-invalid", message, fix, setting=name))
        has_text = self._tokenizer is not None or params.stop
        decode = self.tokenizer.decode if has_text else lambda token_ids: ""
        if isinstance(prompt, ChatPrompt):
            grammar, decode = prompt.grammar, prompt.decode
            params = replace(params, stop=prompt.stops(params.stop))
        else:
            grammar = form.grammar() if (form := params.output_format) else None
        ends = {*params.stop_token_ids, *(grammar.end_token_ids if grammar else ())}
        return Request(
            token_ids,
            params.with_defaults(self._generation_config),
            decode,
            ends if params.ignore_eos else ends | self._eos_token_ids,
            ModelLimits(self.max_model_len, self.vocab_size, self._long_rope_from),
            outputs,
            salt,
            self._guide(grammar, params) if grammar else None,
        )

    def encode(self, prompt: Prompt | ChatPrompt) -> list[int]:
        """A prompt's token ids, checked. Safe in any thread."""
        prompt = prompt.token_ids if isinstance(prompt, ChatPrompt) else prompt
        return encode_prompt(prompt, self._tokenizer, self.max_model_len, self.vocab_size)

    def abort(self, request: Request) -> None:
        """End a request; the next step frees its blocks. Safe in any thread, and in a finalizer."""
        if request.finish_reason is None:
            self._aborted.append(request)
            request.finish_reason = "abort"

    def step(self) -> list[Update]:
        """Fill the executor with steps and wait for the oldest. Returns its new tokens."""
        if self._closed:
            raise closed_error()
        if self._stepping:
            self._recover()
        self._stepping = True
        scheduler, updates = self.scheduler, []
        while self._aborted:
            scheduler.remove(self._aborted.popleft())
        start = time.perf_counter()
        while step := scheduler.schedule():
            self._handles.append(self.executor.submit(self._chunks(step)))
        results: Sequence[ChunkResult] = ()
        if self._handles:
            results, step = self._handles.popleft().result(), scheduler.retire()
        seconds = time.perf_counter() - start
        for work, result in zip(step, results, strict=True):
            if work.sequence.finish_reason is None:  # or else it was computed past a stop
                updates += self._commit(work, result)
        if self.speculator:
            self.speculator.after_step(step, results, seconds, scheduler.draft_rows)
        self._stepping = False
        return updates

    def close(self) -> None:
        self._closed = True
        self._handles.clear()
        self.executor.close()

    def _guide(self, grammar: Grammar, params: SamplingParams) -> Guide:
        if params.ignore_eos:
            raise grammar_error("with `ignore_eos` the answer could not end", grammar.setting)
        return self.grammars.guide(grammar)

    def _chunks(self, step: Sequence[Work[Request]]) -> list[Chunk]:
        chunks = [work.sequence.chunk(work) for work in step]
        if self.speculator and self.speculator.drafter.reads_hidden:
            for work, chunk in zip(step, chunks, strict=True):
                if work.sequence.generates:
                    chunk.hidden_rows = len(chunk.token_ids)
        return chunks

    def _commit(self, work: Work[Request], result: ChunkResult) -> list[Update]:
        request, rotary_offset = work.sequence, work.sequence.rotary_offset
        tokens = request.take(work, result)
        self.scheduler.commit(work)
        if work.drafts:
            self.drafted_tokens += len(work.drafts)
            self.accepted_tokens += len(result.tokens[1:])
        updates = [Update(request, token_id, text, None) for token_id, text in tokens]
        if reason := request.finish_reason:
            self.scheduler.remove(request)
            if request.failure or not updates:
                return [*updates, Update(request, None, "", reason)]
            updates[-1] = updates[-1]._replace(finish_reason=reason)
        elif self._long_rope_from and request.follow_rope() != rotary_offset:
            # Its keys so far were rotated with the short context's frequencies.
            self.scheduler.requeue(request)
        return updates

    def _recover(self) -> None:
        """Go on with the requests that remain, from their tokens alone. It too may be cut off."""
        self._handles.clear()
        for request in self.scheduler.sequences:
            request.repair()
            request.removed = request.removed or request.finish_reason is not None
        self.scheduler.start_over()
        if self.speculator:
            self.speculator.reset()


def closed_error() -> AccelError:
    return AccelError(Finding.error("engine-closed", "The engine has been shut down."))
