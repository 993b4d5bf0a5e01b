"""The bound native ops of sparse attention."""

from __future__ import annotations

import torch
from torch import Tensor, int32

from accel.spi import Batch, Device, IndexerProblem, SparseAttentionProblem, SparseProblem
from accel_cpu import library
from accel_cpu.ops.base import NULL, NativeOp, call_layout
from accel_cpu.tensors import address, rows, sequences


def _selection(
    problem: SparseProblem, latent_dim: int, query: Tensor, key_cache: Tensor, chosen: Tensor
) -> tuple[int, ...]:
    """The `accel_selection`."""
    tokens, blocks, dtype = query.size(0), key_cache.size(0), getattr(torch, problem.cache_dtype)
    return (
        problem.heads,
        1,
        problem.head_dim,
        latent_dim,
        problem.block_size,
        library.CACHE_DTYPES[problem.cache_dtype],
        blocks,
        *key_cache.stride()[:-1],
        address("key_cache", key_cache, dtype, blocks, 1, problem.block_size, problem.head_dim),
        NULL,
        problem.top_k,
        tokens,
        *rows("query", query, tokens, problem.heads, problem.head_dim),
        *rows("chosen", chosen, tokens, problem.top_k, dtype=int32),
    )


class Indexer(NativeOp):
    _LAYOUT = call_layout("25q")

    def __init__(self, problem: IndexerProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._problem = problem

    def _fields(
        self, query: Tensor, weights: Tensor, key_cache: Tensor, batch: Batch, chosen: Tensor
    ) -> tuple[float, ...]:
        return (
            *_selection(self._problem, 0, query, key_cache, chosen),
            *rows("weights", weights, query.size(0), self._problem.heads),
            *sequences(batch),
        )


class SparseAttention(NativeOp):
    _LAYOUT = call_layout("d20q")

    def __init__(self, problem: SparseAttentionProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._problem = problem

    def _fields(
        self, query: Tensor, key_cache: Tensor, chosen: Tensor, out: Tensor
    ) -> tuple[float, ...]:
        problem = self._problem
        return (
            problem.scale,
            *_selection(problem, problem.latent_dim, query, key_cache, chosen),
            *rows("out", out, query.size(0), problem.heads, problem.latent_dim),
        )
