"""Times the whole engine, with its scheduler, cache and sampler, on random tokens."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from accel.engine.scheduling.sampling_params import SamplingParams
from accel.options import OptionGroup, option
from accel.spi import AccelError, Finding, InputError, LaunchError
from accel.values import (
    PositiveCount,
)

if TYPE_CHECKING:
    from accel.engine.engine import Engine
    from accel.engine.scheduling.request import Request


@dataclass(frozen=True)
class Workload(OptionGroup):
    prompt_tokens: PositiveCount = option(512, "Tokens in each prompt.")
    output_tokens: PositiveCount = option(128, "Decode steps after the prompts.")
    batch_size: PositiveCount = option(1, "Sequences at once.")
    runs: PositiveCount = option(3, "Timed runs, of which the median is reported.")


@dataclass(frozen=True)
class Speed:
    """Tokens a second over the whole batch."""

    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    #: The mean length of a sequence while decoding.
    context_tokens: float


def measure_speed(engine: Engine, workload: Workload) -> Speed:
    """The median of the workload's runs, after one that warms up pages and compiles kernels."""
    # After random tokens a model soon repeats itself, which drafts would turn into speed.
    speculator, engine.speculator = engine.speculator, None
    try:
        _run(engine, workload, decode_steps=min(2, workload.output_tokens))
        runs = [_run(engine, workload, workload.output_tokens) for _ in range(workload.runs)]
    finally:
        engine.speculator = speculator
    return Speed(
        statistics.median(run.prefill_tokens_per_s for run in runs),
        statistics.median(run.decode_tokens_per_s for run in runs),
        runs[0].context_tokens,
    )


def _run(engine: Engine, workload: Workload, decode_steps: int) -> Speed:
    size = workload.batch_size
    if size > engine.scheduler.max_sequences:
        message = f"--batch-size is {size}, and a step holds {engine.scheduler.max_sequences}."
        fix = "Raise --max-num-seqs and --max-num-batched-tokens."
        raise InputError(Finding.error("setting-invalid", message, fix))
    params = SamplingParams(max_tokens=engine.max_model_len, temperature=0, ignore_eos=True)
    draw = random.Random(0)
    prompts = [
        draw.choices(range(engine.vocab_size), k=workload.prompt_tokens) for _ in range(size)
    ]
    # The runs repeat their prompts, and each has to compute them.
    engine.scheduler.allocator.forget_prefixes()
    preemptions = engine.scheduler.preemptions
    requests = [engine.add(prompt, params) for prompt in prompts]
    try:
        # Early sequences decode while later prompts are read; those tokens count in neither figure.
        start = time.perf_counter()
        while not (requests[-1].pieces or requests[-1].finish_reason):
            engine.step()
        prefilled = time.perf_counter()
        context = statistics.mean(len(request.token_ids) for request in requests)
        tokens = 0
        while tokens < size * decode_steps:  # in a pipeline, a step holds a part of the batch
            if engine.scheduler.preemptions > preemptions or any(r.finish_reason for r in requests):
                raise _cut_short(engine, requests)
            tokens += len(engine.step())
        end = time.perf_counter()
    finally:
        for request in requests:
            engine.abort(request)
    prefill_speed = size * workload.prompt_tokens / (prefilled - start)
    return Speed(prefill_speed, tokens / (end - prefilled), context + decode_steps / 2)


def _cut_short(engine: Engine, requests: Sequence[Request]) -> AccelError:
    if failures := [request.failure for request in requests if request.failure]:
        return AccelError(failures[0])
    if any(len(request.token_ids) >= engine.max_model_len for request in requests):
        message = f"The workload does not fit in a context of {engine.max_model_len} tokens."
        fix = "Lower --prompt-tokens or --output-tokens."
        return InputError(Finding.error("prompt-too-long", message, fix))
    message = "The KV cache cannot hold the whole batch at once."
    fix = "Lower --batch-size, or raise --gpu-memory-utilization."
    return LaunchError(Finding.error("kv-cache-too-small", message, fix))
