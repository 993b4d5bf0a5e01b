"""Small problems and steps that between them launch every binary that a problem will.

A binary depends on a weight's columns and on the tile, and not on the number of its rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accel.kernels.check import SELF_TEST_STEPS
from accel.kernels.ops import smaller
from accel.kernels.ops.base import shortened
from accel.kernels.triton.sample import LEAST_SLICES, SLICE_TOKENS
from accel.kernels.triton.sparse_attention import LEAST_SPLIT_KEYS
from accel.kernels.triton.tunings import Tunings
from accel.spi import ExpertsProblem, LinearProblem, Problem, SampleProblem, SparseAttentionProblem

_Tests = Iterator[tuple[Problem, Sequence[int]]]


def linear(tunings: Tunings, problem: LinearProblem) -> _Tests:
    """The matrix-vector kernels, and a ragged step in each tile."""
    small, tiles = smaller(problem), tunings.matmul
    firsts = [tunings.matvec_tokens + 1, *(tile.tokens + 1 for tile in tiles[:-1])]
    for tokens in (*range(1, tunings.matvec_tokens + 1), *firsts):
        yield small, (tokens,)


def linear_in_passes(tunings: Tunings, problem: LinearProblem) -> _Tests:
    """Each size of the matrix-vector kernel, and then one pass more."""
    return ((smaller(problem), (tokens,)) for tokens in range(1, tunings.matvec_tokens + 2))


def experts(tunings: Tunings, problem: ExpertsProblem) -> _Tests:
    """Each matrix at its real width in turn, by pairs and in both tiles."""
    small = smaller(problem)
    assert isinstance(small, ExpertsProblem)
    many = 2 * tunings.matmul[0].tokens * small.experts // small.top_k + 1
    for each in {replace(small, width=problem.width): 0, replace(small, inner=problem.inner): 0}:
        yield from ((each, (tokens,)) for tokens in (1, 3, many))


def sparse_attention(tunings: Tunings, problem: SparseAttentionProblem) -> _Tests:
    """The usual steps, and one whose slots are split."""
    yield from ((smaller(problem), step) for step in SELF_TEST_STEPS)
    yield replace(problem, top_k=min(problem.top_k, 2 * LEAST_SPLIT_KEYS)), (1, 1, 0)


def sample(tunings: Tunings, problem: SampleProblem) -> _Tests:
    if problem.vocab_size <= LEAST_SLICES * SLICE_TOKENS:
        problem = replace(problem, vocab_size=shortened(problem.vocab_size, 2 * SLICE_TOKENS))
    yield from ((problem, step) for step in SELF_TEST_STEPS)
