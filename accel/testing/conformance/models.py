"""A seeded model against transformers on the host, and replayed steps against eager ones."""

from __future__ import annotations

import logging
import random
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers

from accel.api.llm import LLM
from accel.engine.scheduling.request import Completion
from accel.kernels.check import row_error
from accel.lowbit.convert import quantize
from accel.spi import Severity
from accel.testing.conformance.subject import Subject
from accel.testing.families import FAMILIES, VOCAB_SIZE, seeded_model
from accel.testing.supervisor import Outcome, Status, verdict

#: The largest relative error of a row of logits, by the dtype of the activations.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
#: The same where a kernel may round activations to 8 bits.
_LOW_BIT_TOLERANCE = 6e-2
#: With one width for every matrix, few kernels have to be compiled.
_LLAMA = "llama", {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 1 / 16}
_STEP_TOKENS = 128
#: Five sequences are padded to a graph of eight, and the longest prompt takes two steps.
_PROMPT_LENS = (1, 7, 19, 64, 150)
_OUTPUT_TOKENS = 12
#: The engine survives it by using another kernel, which is not what was to be checked.
_DROPPED = "kernel-self-test-failed"


def check_model(
    subject: Subject, dtype: str, low_bit: str | None, family: str | None = None
) -> Outcome:
    with _saved(*(FAMILIES[family] if family else _LLAMA)) as (oracle, folder):
        llm = _load(folder, subject, dtype=dtype, low_bit=low_bit)
    if failed := [finding for finding in llm.findings if finding.code == _DROPPED]:
        return verdict([f"{each.message} {each.evidence['faults']}" for each in failed], "")
    # The oracle gets the values that the formats hold, so any distance is the kernels' doing.
    for matrix in llm.plan.layout.matrices() if low_bit else ():
        for piece in matrix.pieces:
            weight = oracle.get_submodule(piece.module).weight
            weight.data = quantize(weight.data, matrix.format).dequantize()
    error = 0.0
    for completion in _generate(llm):
        tokens = torch.tensor([completion.prompt_token_ids + completion.token_ids[:-1]])
        with torch.no_grad(), _quiet():
            expected = oracle(tokens).logits[0, -len(completion.token_ids) :]
        error = max(error, row_error(torch.stack(completion.logits), expected))
    allowed = _LOW_BIT_TOLERANCE if low_bit else _TOLERANCES[dtype]
    return _judge(error, allowed, "replayed" if llm.replays else "eager")


def check_replay(subject: Subject, dtype: str, in_thread: bool = False) -> Outcome:
    """`in_thread` generates in another thread than the one that loaded, as the server does."""
    if subject.backend.replay is None:
        return Outcome(Status.SKIPPED, "the backend records no steps")
    with _saved(*_LLAMA) as (_, folder):
        replayed = _load(folder, subject, dtype=dtype)
        eager = _load(folder, subject, dtype=dtype, enforce_eager=True)
    if not replayed.replays:
        why = " ".join(f.message for f in replayed.findings if f.severity is Severity.WARNING)
        # The loader survives a capture that raises, but here that is what is being checked.
        broken = "recording failed" in why or "differs from the eager step" in why
        status = Status.FAILED if broken else Status.SKIPPED
        return Outcome(status, why)
    error, steps = 0.0, 0
    with ThreadPoolExecutor(1) as other:
        results = other.submit(_generate, replayed).result() if in_thread else _generate(replayed)
    for ours, theirs in zip(results, _generate(eager), strict=True):
        # Rounding may tip a near tie, after which the two no longer have the same input.
        differing = [a != b for a, b in zip(ours.token_ids, theirs.token_ids, strict=True)]
        alike = [*differing, True].index(True) + 1
        left, right = (torch.stack(each.logits[:alike]) for each in (ours, theirs))
        error, steps = max(error, row_error(left, right)), steps + len(left)
    return _judge(error, _TOLERANCES[dtype], f"{steps} tokens")


def _judge(error: float, allowed: float, note: str) -> Outcome:
    status = Status.PASSED if error <= allowed else Status.FAILED
    return Outcome(status, f"logits differ by {error:.2g} (allowed: {allowed:.2g}); {note}")


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers warns of its own slow paths, which a backend's author would take for theirs."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextmanager
def _saved(model_type: str, config: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    transformers.logging.disable_progress_bar()
    model = seeded_model(model_type, **config)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        yield model, folder


def _load(folder: str, subject: Subject, **settings: Any) -> LLM:
    limits: dict[str, Any] = {
        "max_num_seqs": 8,
        "max_num_batched_tokens": _STEP_TOKENS,
        "max_model_len": 256,
    }
    own = replace(subject.settings, model=folder, device=subject.device.label, **limits, **settings)
    return LLM(own, registry=subject.registry, on_finding=lambda finding: None)


def _generate(llm: LLM) -> list[Completion]:
    draw = random.Random(0)
    prompts = [draw.choices(range(VOCAB_SIZE), k=length) for length in _PROMPT_LENS]
    return llm.generate(
        prompts, max_tokens=_OUTPUT_TOKENS, temperature=0, ignore_eos=True, return_logits=True
    )
