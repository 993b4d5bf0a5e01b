"""The figures behind /metrics."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from accel.api.async_llm import EngineStats
from accel.api.async_stream import NO_TOKEN, Token
from accel.engine.scheduling.request import Request

#: From 1 ms to 500 s.
_SECONDS = [round(step * 10.0**power, 4) for power in range(-3, 3) for step in (1, 2.5, 5)]


class Metrics:
    """`stats` returns None while the model loads."""

    def __init__(self, stats: Callable[[], EngineStats | None]) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_EngineCollector(stats))
        ProcessCollector(registry=registry)
        self.responses = Counter(
            "accel_http_responses", "Responses, by status.", ["status"], registry=registry
        )
        self.answers = Counter(
            "accel_answers", "Answers that ended, by reason.", ["reason"], registry=registry
        )
        self.tokens = Counter("accel_generated_tokens", "Tokens generated.", registry=registry)
        seconds = partial(Histogram, buckets=_SECONDS, registry=registry)
        self.first_token = seconds(
            "accel_time_to_first_token_seconds",
            "From a request's arrival to an answer's first token.",
        )
        self.between_tokens = seconds(
            "accel_time_between_tokens_seconds", "From one token of an answer to the next."
        )
        self.queue = seconds(
            "accel_queue_seconds", "From an answer's joining the queue to its first step."
        )
        self.end_to_end = seconds(
            "accel_request_seconds",
            "From a request's arrival to the end of its reply, if all of its answers finished.",
        )


class Stopwatch:
    """Times the tokens of one request, from the moment when it is made."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._arrived = time.perf_counter()
        self._latest: dict[int, float] = {}
        self._finished = 0

    def record(self, token: Token) -> None:
        metrics, now = self._metrics, time.perf_counter()
        if token.choice in self._latest:
            metrics.between_tokens.observe(now - self._latest[token.choice])
        else:
            metrics.first_token.observe(now - self._arrived)
        self._latest[token.choice] = now
        metrics.tokens.inc(token.token_id != NO_TOKEN)
        if token.finish_reason:
            self._finished += 1
            metrics.answers.labels(token.finish_reason).inc()

    def stop(self, answers: Sequence[Request]) -> None:
        for answer in answers:
            if answer.queue_seconds is not None:
                self._metrics.queue.observe(answer.queue_seconds)
        if cut_off := len(answers) - self._finished:
            self._metrics.answers.labels("abort").inc(cut_off)
        else:
            self._metrics.end_to_end.observe(time.perf_counter() - self._arrived)


class _EngineCollector(Collector):
    def __init__(self, stats: Callable[[], EngineStats | None]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self._stats()
        if stats is None:
            return
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        yield gauge("accel_sequences_running", "Sequences in the batch.", stats.running)
        yield gauge("accel_sequences_waiting", "Sequences in the queue.", stats.waiting)
        yield gauge("accel_kv_blocks", "Blocks in the KV cache.", stats.kv_blocks)
        yield gauge("accel_kv_blocks_used", "Blocks that sequences hold.", stats.kv_blocks_used)
        yield gauge("accel_kv_blocks_cached", "Free blocks with a prefix.", stats.kv_blocks_cached)
        yield counter("accel_prompt_tokens", "Tokens in prompts.", stats.prompt_tokens)
        yield counter("accel_prefix_hit_tokens", "Of those, cached ones.", stats.cached_tokens)
        yield counter("accel_draft_tokens", "Guesses that were checked.", stats.drafted_tokens)
        yield counter("accel_accepted_draft_tokens", "Of those, right ones.", stats.accepted_tokens)
        yield counter("accel_preemptions", "Sequences set back for room.", stats.preemptions)
