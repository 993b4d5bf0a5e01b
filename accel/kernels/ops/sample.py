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
    OpDefinition,
    Seeded,
    Variants,
    int32,
    shortened,
)
from accel.spi import BoundOp, Device, SampleProblem, Sampling

#: Vocabulary entries that a load-time check keeps.
_SMALL_VOCABULARY = 1024


def bind_sample(problem: SampleProblem, device: Device) -> BoundOp:
    def sample(logits: Tensor, sampling: Sampling, out: Tensor) -> None:
        best = logits.argmax(-1)
        if sampling.all_greedy:
            out.copy_(best)
            return
        greedy = sampling.temperature == 0
        temperature = sampling.temperature.masked_fill(greedy, 1.0).unsqueeze(1)
        wide = logits.float()
        weights = ((wide - wide.amax(-1, keepdim=True)) / temperature).exp()
        if sampling.any_truncated:
            weights = weights.masked_fill(weights < _least_kept(weights, sampling), 0.0)
        running = weights.cumsum(-1)
        passed = running > sampling.uniform.unsqueeze(1) * running[:, -1:]
        # A parallel running sum can creep up over zeros, so a dropped token is ruled out by name.
        found, drawn = (passed & (weights > 0)).to(torch.uint8).max(-1)
        out.copy_(torch.where(greedy | (found == 0), best, drawn))

    return sample


def _least_kept(weights: Tensor, sampling: Sampling) -> Tensor:
    """The weight of the least likely token that top-k and top-p keep, as `[rows, 1]`."""
    ranked = weights.sort(-1, descending=True).values
    kth = ranked.gather(1, sampling.top_k.long().unsqueeze(1) - 1)
    running = ranked.masked_fill(ranked < kth, 0.0).cumsum(-1)
    top_p = sampling.top_p.unsqueeze(1)
    last = (running < top_p * running[:, -1:]).sum(-1, keepdim=True)
    nucleus = ranked.gather(1, last.clamp(max=ranked.shape[1] - 1))
    return torch.where(top_p < 1, torch.maximum(kth, nucleus), kth)


class SampleDefinition(OpDefinition[SampleProblem]):
    chooses_columns = True
    recorded = False
    # A draw close to the edge between two tokens may fall either way, so the rows are few.
    model_steps = (((1,), None), ((7,), None))

    def case(self, problem: SampleProblem, seeded: Seeded) -> Case:
        def each_row(*choices: float) -> list[float]:
            return [seeded.random.choice(choices) for _ in range(seeded.tokens)]

        everything = problem.vocab_size
        temperature = each_row(0.0, 0.7, 1.0, 1.5)
        top_p = each_row(1.0, 1.0, 0.9, 0.5)
        top_k = each_row(everything, everything, min(5, everything), min(40, everything))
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
        return Case((), {"logits": logits, "sampling": sampling, "out": out}, {"out": 0.0})

    def variants(self, dtype: str, formats: Formats) -> Variants:
        yield PLAIN, [SampleProblem(dtype=dtype, vocab_size=size) for size in (257, 1024, 5003, 3)]

    def model_sized(self, dtype: str) -> Iterator[SampleProblem]:
        yield SampleProblem(dtype=dtype, vocab_size=128256)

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


definition = SampleDefinition()
