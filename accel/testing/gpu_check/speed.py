"""Speed at the shapes of real models, with dummy weights."""

from __future__ import annotations

import gc
import json
import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

from accel.api.llm import LLM
from accel.engine.engine import Engine
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.kernels.ops.paged import llama_heads
from accel.kernels.timing import KernelTimer, best_seconds
from accel.registry.kernels import KernelPicker
from accel.spi import AttentionProblem, Call, LaunchError, run_calls
from accel.spi.steps import prepare_calls
from accel.testing.conformance.subject import Subject
from accel.testing.gpu_check.kernels import able_kernels
from accel.testing.gpu_check.shapes import LLAMA_8B
from accel.testing.supervisor import Outcome, Status

_GREEDY = {"temperature": 0}
#: What Llama-3.1-Instruct's generation config asks for.
_TOP_P = {"temperature": 0.6, "top_p": 0.9, "seed": 0}
_LONG = 32768
#: The context of each sequence, and how they sample.
_DECODES: Mapping[str, tuple[Sequence[int], Mapping[str, Any]]] = {
    "batch 1": ([512], _GREEDY),
    "with top-p": ([512], _TOP_P),
    "32 x 1k with top-p": ([1024] * 32, _TOP_P),
    "batch 128": ([128] * 128, _GREEDY),
    "31 x 128 and one of 32k": ([_LONG, *[128] * 31], _GREEDY),
}
_STEPS = 48
#: A prompt that arrives in every step, beside 32 decoding sequences.
_ARRIVING = 200
_PREFILL = 2048
#: Room for the tokens that a sequence decodes while the others' prompts are read.
_SLACK = 256
_DOES_NOT_FIT = ("weights-do-not-fit", "kv-cache-too-small")
#: A step has to be one token for each sequence.
_SETTINGS: Mapping[str, Any] = {
    "load_format": "dummy",
    "max_num_seqs": 128,
    "speculative_config": {"method": "off"},
}
#: Sequences, and the tokens that each has.
_ATTENTION_SHAPES = ((1, 8192), (32, 1024))
#: Calls in one timing, as in the layers of a step.
_LAYERS = 32


@contextmanager
def _folder(subject: Subject, model: str | Mapping[str, Any]) -> Iterator[str]:
    # An earlier model's memory is still held, by cycles and by torch's cache.
    gc.collect()
    if subject.backend.free_memory:
        subject.backend.free_memory(subject.device)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(model))
        yield model if isinstance(model, str) else folder


def time_model(
    subject: Subject,
    model: str | Mapping[str, Any],
    dtype: str,
    low_bit: str | None,
    report: str | None = None,
) -> Outcome:
    """`report` is a folder for the timings of autotuning."""
    with _folder(subject, model) as folder:
        start = perf_counter()
        try:
            where = {"device": subject.device.label, "registry": subject.registry}
            llm = LLM(folder, dtype=dtype, low_bit=low_bit, **{**_SETTINGS, **where})
        except LaunchError as error:
            if error.findings[0].code not in _DOES_NOT_FIT:
                raise
            return Outcome(Status.SKIPPED, error.findings[0].message)
        load_seconds = perf_counter() - start
    engine, room = llm.engine, llm.plan.memory.cache_tokens
    rates = {
        name: len(lengths) / _step_seconds(engine, lengths, sampling)
        for name, (lengths, sampling) in _DECODES.items()
        if max(lengths) + _SLACK <= engine.max_model_len
        and sum(lengths) + _SLACK * len(lengths) <= room
    }
    prompt = min(_PREFILL, engine.max_model_len - 1)
    rates[f"prefill of {prompt}"] = prompt / _step_seconds(engine, [], _GREEDY, prompt, steps=4)
    mixed = _step_seconds(engine, [128] * 32, _GREEDY, _ARRIVING)
    if report:
        _save_autotuning(subject, llm, Path(report))
    # A figure from such a load would be that of another kernel than was meant, or of no graph.
    spoilers = {"kernel-self-test-failed", *(["replay-unavailable"] if subject.replay else [])}
    spoiled = [finding.message for finding in llm.findings if finding.code in spoilers]
    lines = [
        *spoiled,
        "tokens/s: " + "; ".join(f"{name}: {rate:.0f}" for name, rate in rates.items()),
        f"32 sequences and a prompt of {_ARRIVING}: {mixed * 1e3:.1f} ms a step",
        f"load: {load_seconds:.0f} s; {'replayed' if llm.replays else 'eager'}",
        ", ".join(f"{op} on {llm.kernels[op]}" for op in ("linear", "attention")),
    ]
    return Outcome(Status.FAILED if spoiled else Status.MEASURED, "\n".join(lines))


def _step_seconds(
    engine: Engine,
    lengths: Sequence[int],
    sampling: Mapping[str, Any],
    arriving: int = 0,
    steps: int = _STEPS,
) -> float:
    """Of a step in which these sequences decode, and a new prompt of `arriving` tokens is read."""
    draw = random.Random(0)

    def add(length: int, max_tokens: int) -> Any:
        params = SamplingParams(max_tokens=max_tokens, ignore_eos=True, **sampling)
        return engine.add(draw.choices(range(engine.vocab_size), k=length), params)

    engine.scheduler.allocator.forget_prefixes()
    requests = [add(length, engine.max_model_len) for length in lengths]
    while not all(request.pieces or request.finish_reason for request in requests):
        engine.step()
    preemptions, start = engine.scheduler.preemptions, perf_counter()
    for _ in range(steps):
        if arriving:
            add(arriving, 1)
        engine.step()
    if ended := [request for request in requests if request.finish_reason]:
        raise RuntimeError(f"a timed sequence ended early: {ended[0].failure}")
    if engine.scheduler.preemptions > preemptions:
        raise RuntimeError("the cache did not hold the timed sequences")
    for request in requests:
        engine.abort(request)
    while engine.busy:
        engine.step()
    return (perf_counter() - start) / steps


def _save_autotuning(subject: Subject, llm: LLM, folder: Path) -> None:
    """The load has left its timings on disk, so this times nothing again."""
    layout, picker = llm.plan.layout, KernelPicker(subject.registry, llm.plan.device)
    with subject.context():
        picker.choose_all(layout.problems())
    table = {repr(p): choice.seconds for p, choice in picker.choices.items() if choice.seconds}
    folder.mkdir(parents=True, exist_ok=True)
    name = f"autotuning-{layout.spec.hidden_size}-{layout.precision.body.name}.json"
    (folder / name).write_text(json.dumps(table, indent=1))


def time_transformers(subject: Subject, model: str | None, dtype: str) -> Outcome:
    """Its `generate`, as its users call it, on the same shapes."""
    device, figures = subject.device, []
    with _folder(subject, model or LLAMA_8B) as folder:
        config = transformers.AutoConfig.from_pretrained(folder)
    build = partial(transformers.AutoModelForCausalLM.from_config, dtype=getattr(torch, dtype))
    with torch.device("meta"):
        size = build(config).get_memory_footprint()
    if size > device.free_memory * 0.7:
        return Outcome(Status.SKIPPED, "the model does not fit")
    with subject.context(), torch.device(device.torch_device):
        peer = build(config).eval()
        for name, (lengths, sampling) in list(_DECODES.items())[:3]:
            length = min(lengths[0], config.max_position_embeddings - _STEPS - 1)
            prompts = torch.randint(config.vocab_size, (len(lengths), length))
            how = {key: sampling[key] for key in ("temperature", "top_p") if sampling is _TOP_P}

            def seconds(tokens: int, prompts: Any = prompts, how: Any = how) -> float:
                start, limits = perf_counter(), {"min_new_tokens": tokens, "max_new_tokens": tokens}
                mask = torch.ones_like(prompts)
                peer.generate(
                    prompts, attention_mask=mask, do_sample=bool(how), **how, **limits
                ).cpu()
                return perf_counter() - start

            seconds(2)
            rate = len(lengths) * _STEPS / (seconds(1 + _STEPS) - seconds(1))
            figures.append(f"{name}: {rate:.0f}")
    return Outcome(Status.MEASURED, f"tokens/s: {'; '.join(figures)}")


def time_attention(subject: Subject, dtype: str) -> Outcome:
    """The backend's first choice over pages, beside SDPA over keys that are already in order."""
    device, replay = subject.device, subject.replay
    problem = AttentionProblem(**llama_heads(dtype), scale=0.1)
    if not (able := able_kernels(problem, subject)):
        return Outcome(Status.SKIPPED, "no kernel can run it")
    kernel, posed = able[0]
    if not kernel.capturable or (replay and replay.any_step):
        replay = None

    figures = []
    with subject.context():
        for sequences, length in _ATTENTION_SHAPES:
            timer = KernelTimer(posed, device, subject.registry.formats, kernel.cache)
            arguments = timer.arguments((1,) * sequences, length - 1)
            query, out = arguments[0].unsqueeze(2), arguments[-1]
            keys = query.new_empty(sequences, problem.kv_heads, length, problem.head_dim).normal_()
            sdpa = partial(scaled_dot_product_attention, enable_gqa=True)
            micros = []
            for call in (
                Call(kernel.bind(posed, device), arguments),
                Call(sdpa, (query, keys, torch.randn_like(keys))),
            ):
                calls = [call] * _LAYERS
                run_calls(prepare_calls(calls))
                run = replay.record(calls, device) if replay else partial(run_calls, calls)
                micros.append(best_seconds(run, out) / _LAYERS * 1e6)
            figures.append(
                f"{sequences} x {length} tokens {micros[0]:.0f} us (SDPA {micros[1]:.0f})"
            )
    return Outcome(Status.MEASURED, f"{kernel.name}: {', '.join(figures)}")
