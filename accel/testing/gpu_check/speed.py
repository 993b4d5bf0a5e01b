"""Speed at the shapes of Llama-3.1-8B, with dummy weights."""

from __future__ import annotations

import gc
import json
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

from accel.api.llm import LLM
from accel.bench.speed import Workload, measure_speed
from accel.kernels.ops.paged import llama_heads
from accel.kernels.timing import KernelTimer, best_seconds
from accel.spi import AttentionProblem, Call, LaunchError, prepare_calls, run_calls
from accel.testing.conformance.subject import Subject
from accel.testing.gpu_check.kernels import able_kernels
from accel.testing.supervisor import Outcome, Status

_LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
_ONE = Workload(prompt_tokens=512, output_tokens=64, batch_size=1)
_MANY = Workload(prompt_tokens=128, output_tokens=64, batch_size=32)
_CONTEXT = 1024
_DOES_NOT_FIT = ("weights-do-not-fit", "kv-cache-too-small")
#: Sequences, and the tokens that each has.
_ATTENTION_SHAPES = ((1, 8192), (32, 1024))
#: Calls in one timing, as in the layers of a step.
_LAYERS = 32


def time_model(subject: Subject, model: str | None, dtype: str, low_bit: str | None) -> Outcome:
    # An earlier model's memory is still held, by cycles and by torch's cache.
    gc.collect()
    backend, device = subject.backend, subject.device
    if backend.free_memory:
        backend.free_memory(device)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_LLAMA_8B))
        try:
            llm = LLM(
                model or folder,
                device=device.label,
                dtype=dtype,
                low_bit=low_bit,
                load_format="dummy",
                max_model_len=_CONTEXT,
                max_num_seqs=_MANY.batch_size,
            )
            one, many = (measure_speed(llm.engine, workload) for workload in (_ONE, _MANY))
        except LaunchError as error:
            if error.findings[0].code not in _DOES_NOT_FIT:
                raise
            return Outcome(Status.SKIPPED, error.findings[0].message)
    return Outcome(
        Status.MEASURED,
        f"tokens/s: decode {one.decode_tokens_per_s:.0f}, at batch {_MANY.batch_size} "
        f"{many.decode_tokens_per_s:.0f}, prefill {one.prefill_tokens_per_s:.0f}; "
        f"{'replayed' if llm.replays else 'eager'}; linear on {llm.kernels['linear']}",
    )


def time_attention(subject: Subject, dtype: str) -> Outcome:
    """The backend's first choice over pages, beside SDPA over keys that are already in order."""
    device, replay = subject.device, subject.replay
    problem = AttentionProblem(**llama_heads(dtype), scale=0.1)
    kernel = next(iter(able_kernels(problem, subject)), None)
    if kernel is None:
        return Outcome(Status.SKIPPED, "no kernel can run it")
    if not kernel.capturable or (replay and replay.any_step):
        replay = None

    figures = []
    with subject.context():
        for sequences, length in _ATTENTION_SHAPES:
            timer = KernelTimer(problem, device, subject.registry.formats, kernel.cache)
            arguments = timer.arguments((1,) * sequences, length - 1)
            query, out = arguments[0].unsqueeze(2), arguments[-1]
            keys = query.new_empty(sequences, problem.kv_heads, length, problem.head_dim).normal_()
            sdpa = partial(scaled_dot_product_attention, enable_gqa=True)
            micros = []
            for call in (
                Call(kernel.bind(problem, device), arguments),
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
