"""Seeded inputs for each op, and how far a kernel's answer may be from the reference's."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from accel.lowbit.convert import quantize
from accel.lowbit.formats import DENSE_DTYPES, FORMATS
from accel.spi import (
    FP8_CACHE,
    NO_SLOT,
    ActivationProblem,
    AttentionProblem,
    Batch,
    EmbeddingProblem,
    ExpertsProblem,
    Format,
    GatherProblem,
    LinearProblem,
    NormProblem,
    PagedProblem,
    Problem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
    Sampling,
    Weight,
)

#: The largest error in a row, over the row's length: a few roundings in each dtype.
TOLERANCES: Mapping[str, float] = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
#: The same where activations may be rounded to 8 bits, which alone costs about 0.006.
LOW_BIT_TOLERANCE = 2e-2
#: A value on the edge between two of an 8-bit cache's may go to either, an eighth of it apart.
FP8_CACHE_TOLERANCE = 4e-2

#: Weight rows and vocabulary entries that a load-time check keeps.
_SMALL_ROWS = 128
_SMALL_VOCABULARY = 1024
_SMALL_GROUPS = 3
_SMALL_EXPERT_WIDTH = 256
#: Short enough that a check's contexts reach past it.
_SMALL_WINDOW = 40
#: Low enough to bend the scores of a check's random inputs.
_SMALL_SOFT_CAP = 2.0
#: Cached tokens before a step: enough for several blocks and a ragged last one.
_LONGEST_PAST = 70
_UNUSED_BLOCKS = 2


@dataclass(frozen=True)
class Case:
    """One use of an op, on the host."""

    constants: tuple[Any, ...]
    #: The bound op's arguments, in order, under the names of the op's contract.
    arguments: dict[str, Any]
    #: The arguments that the op writes, each with its tolerance. The rest must stay as they are.
    outputs: dict[str, float]


def smaller(problem: Problem) -> Problem:
    """A like problem, with the same ragged edges, on which a check is quick and telling."""

    def cut(size: int, limit: int) -> int:
        return min(size, limit + size % limit)

    if isinstance(problem, LinearProblem):
        rows, groups = cut(problem.out_features, _SMALL_ROWS), min(problem.groups, _SMALL_GROUPS)
        return replace(problem, out_features=rows, groups=groups)
    if isinstance(problem, ExpertsProblem):
        return replace(
            problem,
            experts=min(problem.experts, problem.top_k + _SMALL_GROUPS),
            width=cut(problem.width, _SMALL_EXPERT_WIDTH),
            inner=cut(problem.inner, _SMALL_ROWS),
        )
    if isinstance(problem, AttentionProblem):
        window = problem.window and min(problem.window, _SMALL_WINDOW)
        soft_cap = problem.soft_cap and min(problem.soft_cap, _SMALL_SOFT_CAP)
        return replace(problem, window=window, soft_cap=soft_cap)
    if isinstance(problem, EmbeddingProblem):
        return replace(problem, vocab_size=cut(problem.vocab_size, _SMALL_ROWS))
    if isinstance(problem, SampleProblem):
        return replace(problem, vocab_size=cut(problem.vocab_size, _SMALL_VOCABULARY))
    return problem


def make_case(
    problem: Problem,
    query_lens: Sequence[int],
    seed: int = 0,
    formats: Mapping[str, Format] = FORMATS,
    past_lens: Sequence[int] | None = None,
) -> Case:
    """Inputs for a step with these numbers of tokens in its sequences.

    A query length of 0 stands for a padding sequence, which has one token and no context.
    `past_lens` are the tokens that each already has in the cache; by default, up to a few blocks.
    """
    draw = _Draw(problem, query_lens, seed, formats, past_lens)
    return _BUILDERS[problem.op](problem, draw)


class _Draw:
    """The random parts of one case."""

    def __init__(
        self,
        problem: Problem,
        query_lens: Sequence[int],
        seed: int,
        formats: Mapping[str, Format],
        past_lens: Sequence[int] | None,
    ) -> None:
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype: torch.dtype = getattr(torch, problem.dtype)
        self.tolerance = TOLERANCES[problem.dtype]
        self.formats = formats
        self.query_lens = query_lens
        self.past_lens = past_lens or [self.random.randrange(_LONGEST_PAST) for _ in query_lens]
        self.tokens = sum(max(1, length) for length in query_lens)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def activations(self, *shape: int) -> Tensor:
        return self.normal(self.tokens, *shape).to(self.dtype)

    def blank(self, *shape: int) -> Tensor:
        """An output full of NaN, so that a cell which is read or left unwritten shows."""
        return torch.full((self.tokens, *shape), torch.nan, dtype=self.dtype)

    def weight(self, format: str, rows: int, columns: int) -> Weight:
        weight = quantize(self.normal(rows, columns) / columns**0.5, self.formats[format])
        if weight.format.tables:
            # Shards and reordered heads leave a table's rows in no order.
            return weight.take_rows(torch.randperm(rows, generator=self.generator))
        return weight


def _int32(values: Sequence[Any]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def _embedding(problem: EmbeddingProblem, draw: _Draw) -> Case:
    last = problem.vocab_size - 1
    ids = [draw.random.randint(0, last) if index else last for index in range(draw.tokens)]
    return Case(
        (draw.weight(problem.format, problem.vocab_size, problem.width),),
        {"token_ids": _int32(ids), "out": draw.blank(problem.width)},
        {"out": draw.tolerance},
    )


def _linear(problem: LinearProblem, draw: _Draw) -> Case:
    inputs, outputs = problem.groups * problem.in_features, problem.groups * problem.out_features
    weight = draw.weight(problem.format, outputs, problem.in_features)
    return Case(
        (weight, draw.normal(outputs) if problem.bias else None),
        {"x": draw.activations(inputs), "out": draw.blank(outputs)},
        {"out": draw.tolerance if problem.format in DENSE_DTYPES else LOW_BIT_TOLERANCE},
    )


def _gather(problem: GatherProblem, draw: _Draw) -> Case:
    padding = [-1] * (problem.out_features - problem.in_features)
    columns = draw.random.sample([*range(problem.in_features), *padding], problem.out_features)
    return Case(
        (_int32(columns),),
        {"x": draw.activations(problem.in_features), "out": draw.blank(problem.out_features)},
        {"out": 0.0},
    )


def _norm(problem: NormProblem, draw: _Draw) -> Case:
    width = problem.groups * problem.width
    # Inputs of the size of eps and off centre, or a kernel that ignored either would pass.
    size = problem.eps**0.5 * 4
    x, addend = ((draw.activations(width) + 0.5) * size for _ in range(2))
    # The model calls it both ways; the number of tokens picks one.
    adds = draw.tokens != 1
    return Case(
        tuple(draw.normal(width) for _ in range(2 if problem.centered else 1)),
        {"x": x, "addend": addend if adds else None, "out": draw.blank(width)},
        {"x": draw.tolerance, "out": draw.tolerance},
    )


def _activation(problem: ActivationProblem, draw: _Draw) -> Case:
    gate_up = draw.activations(problem.width * (2 if problem.gated else 1)) * max(3, problem.cap)
    return Case((), {"gate_up": gate_up, "out": draw.blank(problem.width)}, {"out": draw.tolerance})


def _route(problem: RouteProblem, draw: _Draw) -> Case:
    shape = draw.tokens, problem.top_k
    return Case(
        (draw.normal(problem.experts) * 0.2 if problem.sigmoid else None,),
        {
            "logits": draw.activations(problem.experts),
            "expert_ids": torch.full(shape, -1, dtype=torch.int32),
            "weights": torch.full(shape, torch.nan),
        },
        {"expert_ids": 0.0, "weights": TOLERANCES["float32"]},
    )


def _experts(problem: ExpertsProblem, draw: _Draw) -> Case:
    experts, width, inner = range(problem.experts), problem.width, problem.inner
    chosen = [draw.random.sample(experts, problem.top_k) for _ in range(draw.tokens)]
    tolerance = draw.tolerance if problem.format in DENSE_DTYPES else LOW_BIT_TOLERANCE
    return Case(
        (
            [draw.weight(problem.format, 2 * inner, width) for _ in experts],
            [draw.weight(problem.format, width, inner) for _ in experts],
        ),
        {
            "x": draw.activations(width),
            "expert_ids": _int32(chosen).view(-1, problem.top_k),
            "weights": draw.normal(draw.tokens, problem.top_k).softmax(-1),
            "out": draw.blank(width),
        },
        # Two products, one after the other.
        {"out": 2 * tolerance},
    )


def _paged(problem: PagedProblem, draw: _Draw) -> tuple[Tensor, Tensor | None, Batch]:
    """Caches and a batch over shuffled blocks, with NaN wherever no token lives."""
    size = problem.block_size
    lengths = list(zip(draw.query_lens, draw.past_lens, strict=True))
    context_lens = [query + past if query else 0 for query, past in lengths]
    counts = [-(-length // size) for length in context_lens]
    free = list(range(sum(counts) + _UNUSED_BLOCKS))
    draw.random.shuffle(free)
    live = torch.zeros(len(free) * size, dtype=torch.bool)
    width = max(counts, default=0) + 1

    tables, positions, slots = [], list[int](), []
    for (query_len, past_len), context_len, count in zip(
        lengths, context_lens, counts, strict=True
    ):
        blocks = [free.pop() for _ in range(count)]
        tables.append(blocks + [free[0]] * (width - count))
        own = [blocks[index // size] * size + index % size for index in range(context_len)]
        live[own] = True
        positions += range(past_len, context_len) if query_len else [0]
        slots += own[past_len:] if query_len else [NO_SLOT]

    def cache() -> Tensor:
        values = draw.normal(len(live) // size, problem.kv_heads, size, problem.head_dim)
        values.masked_fill_(~live.view(-1, 1, size, 1), torch.nan)
        return values.to(getattr(torch, problem.cache_dtype))

    starts = [0, *itertools.accumulate(max(1, length) for length in draw.query_lens)]
    batch = Batch(
        positions=_int32(positions),
        slots=_int32(slots),
        query_starts=_int32(starts),
        context_lens=_int32(context_lens),
        block_tables=_int32(tables).view(-1, width),
        host_query_starts=starts,
        host_context_lens=context_lens,
    )
    return cache(), None if problem.latent_dim else cache(), batch


def _rotary(problem: RotaryProblem, draw: _Draw) -> Case:
    key_cache, value_cache, batch = _paged(problem, draw)
    angles = draw.normal(max(batch.host_context_lens, default=0) + 1, problem.rotary_dim // 2)
    rounding = {**TOLERANCES, FP8_CACHE: FP8_CACHE_TOLERANCE}[problem.cache_dtype]
    cache_tolerance = max(draw.tolerance, rounding)
    kv_shape = problem.kv_heads, problem.head_dim
    return Case(
        (torch.cat((angles.cos(), angles.sin()), dim=-1),),
        {
            "query": draw.activations(problem.heads, problem.head_dim),
            "key": draw.activations(*kv_shape),
            "value": None if problem.latent_dim else draw.activations(*kv_shape),
            "key_cache": key_cache,
            "value_cache": value_cache,
            "batch": batch,
        },
        {"query": draw.tolerance, "key_cache": cache_tolerance, "value_cache": cache_tolerance},
    )


def _attention(problem: AttentionProblem, draw: _Draw) -> Case:
    key_cache, value_cache, batch = _paged(problem, draw)
    return Case(
        (),
        {
            "query": draw.activations(problem.heads, problem.head_dim),
            "key_cache": key_cache,
            "value_cache": value_cache,
            "batch": batch,
            "out": draw.blank(problem.heads, problem.value_dim),
        },
        {"out": draw.tolerance},
    )


def _sample(problem: SampleProblem, draw: _Draw) -> Case:
    def each_row(*choices: float) -> list[float]:
        return [draw.random.choice(choices) for _ in range(draw.tokens)]

    everything = problem.vocab_size
    temperature = each_row(0.0, 0.7, 1.0, 1.5)
    top_p = each_row(1.0, 1.0, 0.9, 0.5)
    top_k = each_row(everything, everything, min(5, everything), min(40, everything))
    sampling = Sampling(
        temperature=torch.tensor(temperature),
        top_p=torch.tensor(top_p),
        top_k=_int32(top_k),
        uniform=torch.rand(draw.tokens, generator=draw.generator),
        all_greedy=not any(temperature),
        any_truncated=any(p < 1 for p in top_p) or any(k < everything for k in top_k),
    )
    out = torch.full((draw.tokens,), -1, dtype=torch.int32)
    logits = draw.activations(everything) * 3
    return Case((), {"logits": logits, "sampling": sampling, "out": out}, {"out": 0.0})


_BUILDERS: Mapping[str, Callable[[Any, _Draw], Case]] = {
    EmbeddingProblem.op: _embedding,
    LinearProblem.op: _linear,
    GatherProblem.op: _gather,
    NormProblem.op: _norm,
    ActivationProblem.op: _activation,
    RouteProblem.op: _route,
    ExpertsProblem.op: _experts,
    RotaryProblem.op: _rotary,
    AttentionProblem.op: _attention,
    SampleProblem.op: _sample,
}
