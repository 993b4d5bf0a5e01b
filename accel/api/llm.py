"""`accel.LLM`: a loaded model that generates text."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self, overload

from accel.api.chats import (
    Conversation,
    chat_from_python,
    ended_itself,
    is_conversation,
    read_reply,
)
from accel.api.embedding import Embedder, batches
from accel.api.pooling import read_pooling
from accel.engine.engine import Engine
from accel.engine.executors.local import LocalExecutor
from accel.engine.executors.startup import Startup
from accel.engine.forks import ProcessLock
from accel.engine.prompts import Prompt
from accel.engine.scheduling.request import Completion, Outputs, Request
from accel.engine.scheduling.sampling_params import SamplingParams, TopCount
from accel.engine.scheduling.speculation.choice import speculator_for
from accel.options import build, checked
from accel.registry.plugins import Registry
from accel.settings import AUTO, PoolingChoice, Settings
from accel.spi import AccelError, Finding, InputError
from accel.spi.findings import log_finding
from accel.text.chat import ChatFormat, ChatPrompt
from accel.text.reply_parser import ReplyEvent, ReplyParser
from accel.text.tokenizer_files import load_tokenizer
from accel.values import PositiveCount

_LAZY_PREFIX_TOKENS = 8192
#: For all of the prompts, or for each.
_Params = SamplingParams | Sequence[SamplingParams] | None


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
            tokenizer = load_tokenizer(self.plan.source, self.plan.settings.chat_template)
            if tokenizer:  # so that a bad setting is refused before the weights are read
                self._chat_format = ChatFormat(tokenizer, self.plan.settings)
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
        self._process_lock = ProcessLock(self._left_in_parent())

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
        params: _Params = None,
        *,
        return_logits: bool = False,
        n: int = 1,
        prompt_logprobs: int | None = None,
        **sampling: Any,
    ) -> list[Completion]:
        """Continue each prompt, which is raw text or a list of token ids, `n` times in a row.

        Keyword arguments are the fields of `accel.SamplingParams`.
        """
        prompts = [prompts] if isinstance(prompts, str) else list(prompts)
        top = checked("prompt_logprobs", TopCount | None, prompt_logprobs)
        outputs, n = Outputs(logits=return_logits, prompt_logprobs=top), _count(n)
        requests = []
        for index, each in enumerate(_params_of_each(len(prompts), params, sampling)):
            with naming_prompt(index, len(prompts)):
                token_ids = self.engine.encode(prompts[index])
                requests += [self.engine.prepare(token_ids, p, outputs) for p in each.variants(n)]
        self._run(requests, n)
        return [request.completion() for request in requests]

    @overload
    def chat(
        self, messages: Conversation, params: _Params = None, *, n: None = None, **options: Any
    ) -> Completion: ...
    @overload
    def chat(
        self, messages: Conversation, params: _Params = None, *, n: int, **options: Any
    ) -> list[Completion]: ...
    @overload
    def chat(
        self, messages: Sequence[Conversation], params: _Params = None, **options: Any
    ) -> list[Completion]: ...
    def chat(
        self, messages: Any, params: _Params = None, *, n: int | None = None, **sampling: Any
    ) -> Completion | list[Completion]:
        """The assistant's next turn. For a list of conversations, or with `n`, a list of them.

        Beside the sampling fields it takes `tools`, `tool_choice`, `parallel_tool_calls`,
        `reasoning_effort`, `chat_template_kwargs` and `continue_final_message`.
        """
        is_batch = isinstance(messages, Sequence) and any(map(is_conversation, messages[:1]))
        conversations, count = messages if is_batch else [messages], 1 if n is None else _count(n)
        make_chat, sampling = chat_from_python(sampling)
        prompts, requests = list[ChatPrompt](), list[Request]()
        for index, each in enumerate(_params_of_each(len(conversations), params, sampling)):
            with naming_prompt(index, len(conversations)):
                chat, context = make_chat(conversations[index]), self.engine.max_model_len
                prompts += [self.chat_format.prompt(chat, each.output_format, context)] * count
                requests += [self.engine.prepare(prompts[-1], p) for p in each.variants(count)]
        self._run(requests, count)
        replies = list(map(read_reply, prompts, requests))
        return replies if is_batch or n is not None else replies[0]

    def chat_prompt(self, messages: Conversation, **options: Any) -> list[int]:
        """A conversation as a raw prompt, with the options of `chat`."""
        make_chat, others = chat_from_python(options)
        if others:
            message = f"chat_prompt takes no {', '.join(others)}."
            raise InputError(Finding.error("setting-invalid", message, "Pass it when generating."))
        return self.chat_format.encode(make_chat(messages), self.engine.max_model_len)

    def stream(
        self, prompt: Prompt | Conversation, params: SamplingParams | None = None, **sampling: Any
    ) -> Stream:
        """Continue one prompt piece by piece, or answer a conversation as `chat` does."""
        given: Any = prompt
        if not is_conversation(prompt):
            return Stream(self, given, *_params_of_each(1, params, sampling))
        make_chat, sampling = chat_from_python(sampling)
        [params], context = _params_of_each(1, params, sampling), self.engine.max_model_len
        chat = self.chat_format.prompt(make_chat(given), params.output_format, context)
        return Stream(self, chat, params)

    def embed(self, prompts: str | Sequence[Prompt], pooling: str = AUTO) -> list[list[float]]:
        """A vector for each prompt. `pooling` is the model's own, or `last` or `mean`."""
        prompts = [prompts] if isinstance(prompts, str) else prompts
        embedder = self.embedder(checked("pooling", PoolingChoice, pooling))
        if embedder is None:
            message = "This model has no pooling of its own."
            raise InputError(Finding.error("setting-invalid", message, 'Pass pooling="last".'))
        inputs, vectors = [], []
        for index, prompt in enumerate(prompts):
            with naming_prompt(index, len(prompts)):
                inputs.append(embedder.token_ids(prompt))
        for batch in batches(inputs):
            requests = [embedder.request(self.engine, token_ids) for token_ids in batch]
            self._run(requests)
            vectors += [embedder.pool_request(request).tolist() for request in requests]
        return vectors

    def embedder(self, pooling: str) -> Embedder | None:
        """None where `pooling` is the model's own, and it has none."""
        found = read_pooling(self.plan.source, pooling)
        engine = self.engine
        positions = engine.max_model_len - 1  # the engine keeps one for an answer
        return Embedder(engine.tokenizer, found, positions, engine.vocab_size) if found else None

    @property
    def chat_format(self) -> ChatFormat:
        self.engine.tokenizer  # noqa: B018 - raises for a model that has none
        return self._chat_format

    @property
    def _lock(self) -> threading.Lock:
        return self._process_lock.get()

    def _left_in_parent(self) -> str | None:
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

    def _run(self, requests: Sequence[Request], n: int = 1) -> None:
        """To their end. They never outlive their caller, whether it fails or is interrupted."""
        try:
            with self._lock:
                for request in requests:
                    self.engine.scheduler.add(request)
            for index, request in enumerate(requests):
                while request.finish_reason is None:
                    self._step()
                if failure := request.failure:
                    raise AccelError(replace(failure, evidence={"prompt_index": index // n}))
        finally:
            for request in requests:
                self.engine.abort(request)


class Stream(Iterator[str]):
    """Pieces of text, in whole characters. Closing or dropping it ends the request."""

    def __init__(self, llm: LLM, prompt: Prompt | ChatPrompt, params: SamplingParams) -> None:
        self._llm = llm
        self._chat = prompt if isinstance(prompt, ChatPrompt) else None
        self._parser: ReplyParser | None = self._chat.parser() if self._chat else ReplyParser()
        self._read = 0
        self._events: deque[ReplyEvent] = deque()
        self._request = llm.engine.prepare(prompt, params)
        with llm._lock:
            llm.engine.scheduler.add(self._request)

    def __next__(self) -> str:
        return next(event.text for event in self.events() if event.kind == "content")

    def events(self) -> Iterator[ReplyEvent]:
        """In place of the answer's text alone: also the reasoning and the calls, as they come."""
        request = self._request
        while self._events or self._parser:
            # Read first: another thread's step may finish the request between these lines.
            finished = request.finish_reason is not None
            if self._events:
                yield self._events.popleft()
            elif self._parser and self._read < len(request.pieces):
                self._read += 1
                self._events += self._parser.feed(request.pieces[self._read - 1])
            elif request.failure:
                raise AccelError(request.failure)
            elif self._parser and finished:
                self._events += self._parser.finish(ended_itself(request))
                self._parser = None
            else:
                self._llm._step()

    @property
    def completion(self) -> Completion:
        """All that has been generated so far."""
        request = self._request
        return read_reply(self._chat, request) if self._chat else request.completion()

    def close(self) -> None:
        if hasattr(self, "_request"):
            self._llm.engine.abort(self._request)

    __del__ = close


@contextlib.contextmanager
def naming_prompt(index: int, count: int) -> Iterator[None]:
    """An error says which of several prompts it is about."""
    try:
        yield
    except InputError as error:
        first, *others = error.findings
        message = f"Prompt {index}: {first.message}" if count > 1 else first.message
        evidence = {**first.evidence, "prompt_index": index}
        raise InputError(replace(first, message=message, evidence=evidence), *others) from None


def _count(n: Any) -> int:
    return int(checked("n", PositiveCount, n))


def _params_of_each(
    count: int, params: _Params, overrides: Mapping[str, Any]
) -> list[SamplingParams]:
    overrides = dict(overrides)
    params = params or overrides.pop("sampling_params", None) or SamplingParams()  # vLLM's name
    if isinstance(params, SamplingParams):
        return [params.changed(**overrides)] * count
    is_list = isinstance(params, Sequence) and len(params) == count
    if not (is_list and all(isinstance(each, SamplingParams) for each in params)):
        message = f"params has to be one SamplingParams, or a list of {count}, one for each prompt."
        raise InputError(Finding.error("setting-invalid", message))
    return [each.changed(**overrides) for each in params]
