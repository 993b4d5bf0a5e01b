"""`accel.AsyncLLM`: the engine in a thread of its own, for programs that use asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from accel.api.async_stream import NO_TOKEN, AsyncStream, Inbox, Token
from accel.api.llm import LLM, naming_prompt
from accel.api.threads import HelperThreads, text_size
from accel.engine.engine import closed_error
from accel.engine.forks import forked_error
from accel.engine.prompts import Prompt
from accel.engine.scheduling.request import TOKENS_ONLY, Completion, Outputs, Request
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.settings import Settings
from accel.spi import AccelError, Finding, InputError
from accel.spi.text import exception_text
from accel.text.chat import ChatPrompt
from accel.text.chat_template import Message

#: How often an idle engine looks whether its workers are alive.
_CHECK_SECONDS = 0.25
#: How long closing waits for the current step before it ends the workers all the same.
_STEP_SECONDS = 2.0


class QueueFullError(AccelError):
    """Too many requests are waiting. The same one may succeed later."""


@dataclass(frozen=True, kw_only=True)
class EngineStats:
    """The load at one moment, and totals since the start. Each of a request's `n` counts."""

    running: int
    waiting: int
    kv_blocks: int
    kv_blocks_used: int
    #: Not used, but kept for the prefixes in them.
    kv_blocks_cached: int
    prompt_tokens: int
    #: Those of the prompts' tokens that were found in the cache.
    cached_tokens: int
    preemptions: int
    #: Guesses that steps have checked, and those of them that were right.
    drafted_tokens: int
    accepted_tokens: int


class AsyncLLM:
    """A model that any number of tasks share, in any event loop. Their requests run in one batch.

    Making one blocks until the model has loaded and answered once. It takes the arguments of
    `accel.LLM`, or a loaded `LLM`, which it then owns. Up to `max_queued` sequences may wait
    beyond those of a full batch. `on_failure` is called, in the engine's thread, when a step
    fails or a worker dies.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Settings | LLM,
        *,
        max_queued: int = 1024,
        on_failure: Callable[[AccelError], None] = lambda failure: None,
        **settings: Any,
    ) -> None:
        if isinstance(model, LLM) and settings:
            message = f"The model is loaded, so {', '.join(settings)} cannot be set any more."
            raise InputError(Finding.error("setting-invalid", message, "Pass it to accel.LLM."))
        self.llm = model if isinstance(model, LLM) else LLM(model, **settings)
        self._engine = self.llm.engine
        self._on_failure = on_failure
        self._pid = os.getpid()
        self._helpers = HelperThreads()
        #: The most sequences that may be unfinished at once.
        self.capacity = self._engine.scheduler.max_sequences + max_queued
        #: Guards the three attributes after it, and wakes the engine's thread.
        self._changed = threading.Condition()
        self._arrivals: deque[Request] = deque()
        #: Where each unfinished request's tokens go, and its index there.
        self._routes: dict[Request, tuple[Inbox, int]] = {}
        self._failure: AccelError | None = None
        #: After a failed step, the request that shows whether the model still answers.
        self._probe: Request | None = None
        try:
            self._add_probe()
            while self._engine.busy:
                self._engine.step()
        except BaseException:
            self.llm.close()
            raise
        self._thread = threading.Thread(target=self._run, name="accel-engine", daemon=True)
        self._thread.start()

    async def stream(
        self,
        prompts: str | Sequence[Prompt],
        params: SamplingParams | None = None,
        *,
        n: int = 1,
        cache_salt: str = "",
        **sampling: Any,
    ) -> AsyncStream:
        """Start `n` continuations of each prompt: all of them, or with an error, none.

        Only requests with the same `cache_salt` share prefixes. Other keyword arguments are the
        fields of `accel.SamplingParams`.
        """
        prompts = [prompts] if isinstance(prompts, str) else prompts
        params = (params or SamplingParams()).changed(**sampling)
        self.require_room(len(prompts) * n)
        size = text_size(prompts)
        return self.submit(
            await self._helpers.run(size, self.prepare, prompts, params, n, cache_salt)
        )

    def prepare(
        self,
        prompts: Sequence[Prompt | ChatPrompt],
        params: SamplingParams,
        n: int = 1,
        salt: str = "",
        outputs: Outputs = TOKENS_ONLY,
    ) -> list[Request]:
        """The first half of `stream`. It tokenizes and compiles, so it is for a helper thread."""
        requests, variants = [], params.variants(n)
        for index, prompt in enumerate(prompts):
            with naming_prompt(index, len(prompts)):
                ready = prompt if isinstance(prompt, ChatPrompt) else self._engine.encode(prompt)
                requests += [self._engine.prepare(ready, each, outputs, salt) for each in variants]
        return requests

    def submit(self, requests: Sequence[Request]) -> AsyncStream:
        """The second half of `stream`, for the event loop."""
        inbox = Inbox()
        with self._changed:
            self.require_room(len(requests))
            self._routes.update({request: (inbox, at) for at, request in enumerate(requests)})
            self._arrivals += requests
            self._changed.notify()
        return AsyncStream(requests, inbox, self._abort)

    async def generate(
        self, prompts: str | Sequence[Prompt], params: SamplingParams | None = None, **options: Any
    ) -> list[Completion]:
        """As `stream`, but waits for the results. Cancelling it ends the requests."""
        async with await self.stream(prompts, params, **options) as stream:
            async for _ in stream:
                pass
        return stream.completions

    async def chat_prompt(self, messages: Sequence[Message], **options: Any) -> list[int]:
        """A conversation as a prompt, as `LLM.chat_prompt` gives it."""
        self._require_own_process()
        encode = functools.partial(self.llm.chat_prompt, messages, **options)
        return await self._helpers.run(text_size(messages), encode)

    def check(self) -> None:
        """Raise AccelError if the engine is closed, a worker has died, or the device has failed."""
        self._require_own_process()
        if self._failure:
            raise AccelError(*self._failure.findings)

    def require_room(self, sequences: int) -> None:
        """Raise QueueFullError unless this many more sequences would be taken now."""
        self.check()
        if not 1 <= sequences <= self.capacity:
            message = f"The request asks for {sequences} answers; it may for 1 to {self.capacity}."
            fix = "Change n, or the number of prompts."
            raise InputError(Finding.error("setting-invalid", message, fix, setting="n"))
        if len(self._routes) + sequences > self.capacity:
            message = f"The queue is full: {len(self._routes)} of {self.capacity} places are taken."
            raise QueueFullError(Finding.error("queue-full", message, "Try again shortly."))

    def stats(self) -> EngineStats:
        scheduler = self._engine.scheduler
        allocator = scheduler.allocator
        return EngineStats(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting) + len(self._arrivals),
            kv_blocks=allocator.total,
            kv_blocks_used=allocator.total - allocator.free,
            kv_blocks_cached=allocator.idle,
            prompt_tokens=scheduler.prompt_tokens,
            cached_tokens=scheduler.cached_tokens,
            preemptions=scheduler.preemptions,
            drafted_tokens=self._engine.drafted_tokens,
            accepted_tokens=self._engine.accepted_tokens,
        )

    def close(self) -> None:
        """Fail the requests that remain, wait for the current step, and close the model."""
        if os.getpid() != self._pid:  # they are the parent's to end
            return
        self._stop(closed_error())
        self._thread.join(_STEP_SECONDS)
        self.llm.close()
        self._thread.join()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.to_thread(self.close)

    def _require_own_process(self) -> None:
        if os.getpid() != self._pid:
            raise forked_error("its engine's thread")

    def _abort(self, request: Request) -> None:
        # No lock, because a finalizer may call this while its thread is anywhere.
        self._routes.pop(request, None)
        self._engine.abort(request)

    def _run(self) -> None:
        try:
            while self._wait_for_work():
                self._step()
        except BaseException as error:  # nobody may be left waiting for a thread that has ended
            if not self._failure:
                failure = _explained(error)
                self._stop(failure)
                self._on_failure(failure)

    def _wait_for_work(self) -> bool:
        """Returns False once the engine is closed."""
        while not self._failure:
            with self._changed:
                while self._arrivals:
                    self._engine.scheduler.add(self._arrivals.popleft())
                if self._engine.busy:
                    return True
                if self._failure or self._changed.wait(_CHECK_SECONDS):
                    continue
            self._engine.executor.check()
        return False

    def _step(self) -> None:
        try:
            updates = self._engine.step()
        except Exception as error:
            self._recover(error)
            return
        tokens: defaultdict[Inbox, list[Token | AccelError]] = defaultdict(list)
        for request, token_id, text, reason in updates:
            if route := (self._routes.pop if reason else self._routes.get)(request, None):
                inbox, index = route
                if token_id is not None:
                    tokens[inbox].append(Token(index, token_id, text, None, reason))
                elif request.failure:
                    tokens[inbox].append(AccelError(request.failure))
                elif not request.generates:
                    tokens[inbox].append(Token(index, NO_TOKEN, "", None, reason))
        _deliver(tokens)

    def _recover(self, error: Exception) -> None:
        """Fail the requests that had begun and go on with the rest, if the model still answers."""
        self._engine.executor.check()
        if self._probe and self._probe.finish_reason is None:
            raise error
        failure = _explained(error)
        begun = [each for each in list(self._routes) if each.cached_tokens is not None]
        self._fail(begun, failure)
        self._add_probe()
        self._on_failure(failure)

    def _add_probe(self) -> None:
        self._probe = self._engine.prepare([0], SamplingParams(max_tokens=1))
        self._probe.cached_tokens = 0  # which keeps it out of the totals
        self._engine.scheduler.add(self._probe, first=True)

    def _stop(self, failure: AccelError) -> None:
        with self._changed:
            self._failure = self._failure or failure
            self._changed.notify()
        self._fail(list(self._routes), failure)

    def _fail(self, requests: Sequence[Request], failure: AccelError) -> None:
        routes = [route for request in requests if (route := self._routes.get(request))]
        for request in requests:
            self._abort(request)
        _deliver({inbox: [AccelError(*failure.findings)] for inbox, _ in routes})


def _deliver(items: dict[Inbox, list[Token | AccelError]]) -> None:
    """Wakes each event loop once, however many of its streams have news."""
    loops = set()
    for inbox, news in items.items():
        inbox.items += news
        loops.add(inbox.loop)
    for loop in loops:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and its streams with it
            loop.call_soon_threadsafe(_wake, [inbox for inbox in items if inbox.loop is loop])


def _wake(inboxes: Sequence[Inbox]) -> None:
    for inbox in inboxes:
        inbox.changed.set()


def _explained(error: BaseException) -> AccelError:
    if isinstance(error, AccelError):
        return error
    return AccelError(Finding.error("step-failed", f"A step failed with {exception_text(error)}"))
