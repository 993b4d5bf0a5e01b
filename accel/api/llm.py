"""`accel.LLM`: a loaded model that generates text."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

from accel.engine.engine import Engine
from accel.engine.executors.local import LocalExecutor
from accel.engine.executors.startup import Startup
from accel.engine.forks import ProcessLock
from accel.engine.prompts import Prompt
from accel.engine.scheduling.request import Completion, Outputs, Request
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.scheduling.speculation.choice import speculator_for
from accel.options import build
from accel.registry.plugins import Registry
from accel.settings import Settings
from accel.spi import AccelError, Finding
from accel.spi.findings import log_finding
from accel.text.chat_template import Message
from accel.text.tokenizer import load_tokenizer

_LAZY_PREFIX_TOKENS = 8192


class LLM:
    """A model on a device. Threads may share it; their requests then run in one batch.

    Keyword arguments are the fields of `accel.Settings`, named like the command line's flags.
    `on_finding` receives each finding as it comes up; by default they go to the `accel` logger.
    `on_progress` receives the bytes of weights loaded so far, and of all of them.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Settings,
        *,
        registry: Registry | None = None,
        on_finding: Callable[[Finding], None] = log_finding,
        on_progress: Callable[[int, int], None] | None = None,
        **settings: Any,
    ) -> None:
        given = vars(model) if isinstance(model, Settings) else {"model": model}
        with Startup(build(Settings, {**given, **settings}), registry) as startup:
            self.plan = startup.plan()
            for finding in self.plan.findings:
                on_finding(finding)
            tokenizer = load_tokenizer(self.plan.source)
            loaded = startup.load(self.plan, on_progress)
        for finding in loaded.findings:
            on_finding(finding)
        self.settings = self.plan.settings
        self.precision = self.plan.layout.precision.after(loaded.findings)
        self.device = self.plan.device
        self.memory = loaded.memory
        self.kernels: Mapping[str, str] = loaded.kernels
        self.replays = loaded.replays
        self.findings = (*self.plan.findings, *loaded.findings)
        vocab_size = self.plan.layout.spec.vocab_size
        self.engine = Engine(
            loaded.executor,
            loaded.memory,
            vocab_size,
            tokenizer,
            self.plan.generation_config,
            prefix_cache_tokens=self._prefix_cache_tokens(),
            speculator=speculator_for(self.plan, loaded.submit_draft, self._prefix_cache_tokens()),
            max_running=self.settings.max_num_seqs,
            long_rope_from=self.plan.layout.spec.long_rope_from,
        )
        self._process_lock = ProcessLock(self._parents_part())

    def close(self) -> None:
        """End the workers, and let go of the weights and the cache."""
        if self._process_lock.usable:
            with self._lock:
                self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def generate(
        self,
        prompts: str | Sequence[Prompt],
        params: SamplingParams | None = None,
        *,
        return_logits: bool = False,
        **sampling: Any,
    ) -> list[Completion]:
        """Continue each prompt, which is raw text or a list of token ids.

        Keyword arguments are the fields of `accel.SamplingParams`.
        """
        prompts = [prompts] if isinstance(prompts, str) else prompts
        params, outputs = _params(params, sampling), Outputs(logits=return_logits)
        requests = [self.engine.prepare(prompt, params, outputs) for prompt in prompts]
        self._run(requests)
        return [request.completion() for request in requests]

    def chat(
        self, messages: Sequence[Message], params: SamplingParams | None = None, **sampling: Any
    ) -> Completion:
        """The assistant's next turn in a conversation."""
        return self.generate([self.chat_prompt(messages)], params, **sampling)[0]

    def chat_prompt(self, messages: Sequence[Message]) -> list[int]:
        """A conversation as a prompt for `generate` or `stream`."""
        return self.engine.tokenizer.encode_chat(messages, self.engine.max_model_len)

    def stream(
        self, prompt: Prompt, params: SamplingParams | None = None, **sampling: Any
    ) -> Stream:
        """Continue one prompt piece by piece."""
        return Stream(self, prompt, _params(params, sampling))

    @property
    def _lock(self) -> threading.Lock:
        return self._process_lock.get()

    def _parents_part(self) -> str | None:
        if not isinstance(self.engine.executor, LocalExecutor):
            return "its workers"
        return None if self.device.torch_device == "cpu" else "its device's context"

    def _prefix_cache_tokens(self) -> int | None:
        settings = self.plan.settings
        if not settings.enable_prefix_caching:
            return None
        if settings.prefix_cache_tokens is not None:
            return settings.prefix_cache_tokens
        # A GPU's cache is allocated whole, so keeping prefixes in it costs nothing.
        return _LAZY_PREFIX_TOKENS if self.device.lazy_memory else sys.maxsize

    def _step(self) -> None:
        with self._lock:
            self.engine.step()

    def _run(self, requests: Sequence[Request]) -> None:
        """To their end. They never outlive their caller, whether it fails or is interrupted."""
        try:
            with self._lock:
                for request in requests:
                    self.engine.scheduler.add(request)
            for index, request in enumerate(requests):
                while request.finish_reason is None:
                    self._step()
                if failure := request.failure:
                    raise AccelError(replace(failure, evidence={"prompt_index": index}))
        finally:
            for request in requests:
                self.engine.abort(request)


class Stream(Iterator[str]):
    """Pieces of text, in whole characters. Closing or dropping it ends the request."""

    def __init__(self, llm: LLM, prompt: Prompt, params: SamplingParams) -> None:
        self._llm = llm
        self._sent = 0
        self._request = llm.engine.prepare(prompt, params)
        with llm._lock:
            llm.engine.scheduler.add(self._request)

    def __next__(self) -> str:
        request = self._request
        while True:
            # Read first: another thread's step may finish the request between these lines.
            finished = request.finish_reason is not None
            if self._sent < len(request.pieces):
                self._sent += 1
                if piece := request.pieces[self._sent - 1]:
                    return piece
            elif request.failure:
                raise AccelError(request.failure)
            elif finished:
                raise StopIteration
            else:
                self._llm._step()

    @property
    def completion(self) -> Completion:
        """All that has been generated so far."""
        return self._request.completion()

    def close(self) -> None:
        if hasattr(self, "_request"):
            self._llm.engine.abort(self._request)

    __del__ = close


def _params(params: SamplingParams | None, overrides: Mapping[str, Any]) -> SamplingParams:
    return (params or SamplingParams()).changed(**overrides)
