"""The sample op: greedy choice, or a draw under temperature, top-k and top-p."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    LARGE_LOGIT,
    PLAIN,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
    int32,
    shortened,
)
from accel.spi import Adjustments, BoundOp, Device, SampleProblem, Sampling

#: Vocabulary entries that a load-time check keeps.
_SMALL_VOCABULARY = 1024
#: Gemma 3's.
_LARGE_VOCABULARY = 262_208
#: A float32 sum over a large vocabulary may be off by half of this.
_LEAST_STEP = 2e-4
_LARGEST = torch.finfo(torch.float32).max


def bind_sample(problem: SampleProblem, device: Device) -> BoundOp:
    return _sample_adjusted if problem.adjusts else _sample


def _sample(logits: Tensor, sampling: Sampling, out: Tensor, min_p: Tensor | None = None) -> None:
    best = logits.argmax(-1)
    if sampling.all_greedy:
        out.copy_(best)
        return
    weights = _kept(_weights(logits.float(), sampling), sampling, min_p)
    running = weights.cumsum(-1)
    passed = running > sampling.uniform.unsqueeze(1) * running[:, -1:]
    # A parallel running sum can creep up over zeros, so a dropped token is ruled out by name.
    found, drawn = (passed & (weights > 0)).to(torch.uint8).max(-1)
    out.copy_(torch.where((sampling.temperature == 0) | (found == 0), best, drawn))


def _sample_adjusted(
    logits: Tensor, sampling: Sampling, adjustments: Adjustments, out: Tensor, finite: Tensor
) -> None:
    finite.copy_(logits.isfinite().all(-1))
    unknown = replace(sampling, all_greedy=False, any_truncated=True)
    _sample(_adjusted(logits, adjustments), unknown, out, adjustments.min_p)


def _adjusted(logits: Tensor, adjustments: Adjustments) -> Tensor:
    tokens = torch.arange(logits.shape[1], device=logits.device)

    def members(bits: Tensor) -> Tensor:
        return (bits.index_select(1, tokens // 8) >> (tokens % 8)) & 1 != 0

    wide, penalty = logits.float(), adjustments.repetition_penalty.unsqueeze(1)
    penalized = torch.where(wide > 0, wide / penalty, wide * penalty)
    wide = torch.where(members(adjustments.repeated), penalized, wide)
    wide = torch.where(adjustments.biased.unsqueeze(1) != 0, wide + adjustments.bias, wide)
    forbidden = (adjustments.masked.unsqueeze(1) != 0) & ~members(adjustments.allowed)
    return wide.clamp(-_LARGEST, _LARGEST).masked_fill(forbidden, -torch.inf)


def _weights(wide: Tensor, sampling: Sampling) -> Tensor:
    """Each token's probability over that of the likeliest."""
    temperature = sampling.temperature.masked_fill(sampling.temperature == 0, 1.0).unsqueeze(1)
    return ((wide - wide.amax(-1, keepdim=True)) / temperature).exp()


def _kept(weights: Tensor, sampling: Sampling, min_p: Tensor | None) -> Tensor:
    if sampling.any_truncated:
        weights = weights.masked_fill(weights < _least_kept(weights, sampling), 0.0)
    return weights if min_p is None else weights.masked_fill(weights < min_p.unsqueeze(1), 0.0)


def _least_kept(weights: Tensor, sampling: Sampling) -> Tensor:
    """The weight of the least likely token that top-k and top-p keep, as `[rows, 1]`."""
    ranked = weights.sort(-1, descending=True).values
    kth = ranked.gather(1, sampling.top_k.long().unsqueeze(1) - 1)
    running = ranked.masked_fill(ranked < kth, 0.0).cumsum(-1)
    top_p = sampling.top_p.unsqueeze(1)
    last = (running < top_p * running[:, -1:]).sum(-1, keepdim=True)
    nucleus = ranked.gather(1, last.clamp(max=ranked.shape[1] - 1))
    return torch.where(top_p < 1, torch.maximum(kth, nucleus), kth)


def _middle(weights: Tensor, shares: Tensor) -> Tensor:
    """For each row, the middle of the running sum's nearest step that is not too narrow to hit."""
    sizes = weights.double() / weights.double().sum(-1, keepdim=True)
    middles = sizes.cumsum(-1) - sizes / 2
    narrow = sizes < sizes.amax(-1, keepdim=True).clamp(max=_LEAST_STEP)
    distances = ((middles - shares.unsqueeze(1)).abs() - sizes / 2).masked_fill(narrow, torch.inf)
    return middles.gather(1, distances.argmin(-1, keepdim=True)).squeeze(1).float()


def _move_off_edges(wide: Tensor, sampling: Sampling, min_p: Tensor | None) -> None:
    """Right at the edge between two tokens, the order of a sum decides, and any order is right."""
    weights = _weights(wide, sampling)
    top_k_alone = replace(sampling, top_p=torch.ones_like(sampling.top_p))
    ranked = _kept(weights, top_k_alone, None).sort(-1, descending=True).values
    sampling.top_p = torch.where(sampling.top_p < 1, _middle(ranked, sampling.top_p), 1.0)
    sampling.uniform = _middle(_kept(weights, sampling, min_p), sampling.uniform)


def _each_row(seeded: Seeded, *choices: float) -> list[float]:
    return [seeded.random.choice(choices) for _ in range(seeded.tokens)]


def _seeded_adjustments(seeded: Seeded, vocab_size: int) -> Adjustments:
    def token_set() -> Tensor:
        shape = seeded.tokens, -(-vocab_size // 8)
        return torch.randint(256, shape, dtype=torch.uint8, generator=seeded.generator) | 1

    biased = int32(_each_row(seeded, 0, 1))
    bias = seeded.normal(seeded.tokens, vocab_size).masked_fill(biased[:, None] == 0, torch.nan)
    return Adjustments(
        min_p=torch.tensor(_each_row(seeded, 0.0, 0.0, 0.02, 0.3)),
        repetition_penalty=torch.tensor(_each_row(seeded, 1.0, 1.25, 0.75)),
        repeated=token_set(),
        biased=biased,
        bias=bias,
        masked=int32(_each_row(seeded, 0, 1)),
        allowed=token_set(),
    )


class SampleDefinition(OpDefinition[SampleProblem]):
    chooses_columns = True
    optional_variants = ("adjustments",)
    model_steps = (((1,), None), ((24,), None))

    def is_recorded(self, problem: SampleProblem) -> bool:
        return problem.adjusts

    def case(self, problem: SampleProblem, seeded: Seeded) -> Case:
        everything = problem.vocab_size
        temperature = _each_row(seeded, 0.0, 0.7, 1.0, 1.5)
        top_p = _each_row(seeded, 1.0, 1.0, 0.9, 0.5)
        top_k = _each_row(seeded, everything, everything, min(5, everything), min(40, everything))
        sampling = Sampling(
            temperature=torch.tensor(temperature),
            top_p=torch.tensor(top_p),
            top_k=int32(top_k),
            uniform=torch.rand(seeded.tokens, generator=seeded.generator),
            all_greedy=not any(temperature),
            any_truncated=any(p < 1 for p in top_p) or any(k < everything for k in top_k),
        )
        out = torch.full((seeded.tokens,), -1, dtype=torch.int32)
        logits = seeded.activations(everything) * 3
        if not problem.adjusts:
            _move_off_edges(logits.float(), sampling, None)
            return Case((), {"logits": logits, "sampling": sampling, "out": out}, {"out": 0.0})
        adjustments = _seeded_adjustments(seeded, everything)
        _move_off_edges(_adjusted(logits, adjustments), sampling, adjustments.min_p)
        given = {"logits": logits, "sampling": sampling, "adjustments": adjustments}
        return Case((), {**given, "out": out, "finite": out.clone()}, {"out": 0.0, "finite": 0.0})

    def variants(self, dtype: str, formats: Formats) -> Variants:
        plain = [SampleProblem(dtype=dtype, vocab_size=size) for size in (257, 1024, 5003, 3)]
        yield PLAIN, plain
        yield "adjustments", changed(plain, adjusts=True)

    def large(self, problem: SampleProblem) -> Iterator[Large]:
        yield Large(
            "a large vocabulary", replace(problem, vocab_size=_LARGE_VOCABULARY), ((8,), None)
        )

    def model_sized(self, dtype: str) -> Iterator[SampleProblem]:
        for adjusts in (True, False):
            yield SampleProblem(dtype=dtype, vocab_size=128256, adjusts=adjusts)

    def smaller(self, problem: SampleProblem) -> SampleProblem:
        return replace(problem, vocab_size=shortened(problem.vocab_size, _SMALL_VOCABULARY))

    def make_extreme(self, problem: SampleProblem, arguments: Arguments) -> None:
        """A greedy tie, a large logit, the lowest draw past banned tokens, and a top-k tie."""
        logits, sampling = arguments["logits"], arguments["sampling"]
        logits[0] = 0
        vocabulary = logits.shape[1]
        logits[1] += LARGE_LOGIT
        logits[2, : vocabulary // 2] = -torch.inf
        logits[3] = 0
        sampling.temperature[:] = torch.tensor([0.0, 0.5, 1.0, 1.0])
        sampling.uniform[2] = 0
        sampling.top_k[1:] = torch.tensor([vocabulary, vocabulary, 1])
        sampling.all_greedy, sampling.any_truncated = False, True
        if problem.adjusts:  # or only banned tokens might be left
            arguments["adjustments"].masked[2] = 0


definition = SampleDefinition()
