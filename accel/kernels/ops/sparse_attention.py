"""The sparse attention op: latent attention over the slots that the indexer has chosen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    DECODE_STEP,
    LARGE_LOGIT,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    long_contexts,
)
from accel.kernels.ops.sparse import (
    MODEL_TOP_K,
    MOST_VALUES,
    SMALL_TOP_K,
    read_slots,
    sequence_slots,
    sparse_inputs,
    sparse_variants,
    usual_fields,
)
from accel.spi import NO_SLOT, BoundOp, Device, SparseAttentionProblem


def bind_sparse_attention(
    problem: SparseAttentionProblem, device: Device, most_values: int = MOST_VALUES
) -> BoundOp:
    step = max(1, most_values // (problem.top_k * max(problem.heads, problem.head_dim)))

    def sparse_attention(query: Tensor, key_cache: Tensor, chosen: Tensor, out: Tensor) -> None:
        for first in range(0, len(query), step):
            tile = slice(first, first + step)
            slots = chosen[tile].long()
            unused = slots == NO_SLOT
            # A weight of 0 would not hide the NaN of an unwritten slot.
            keys = read_slots(key_cache, slots.clamp(min=0)).masked_fill(unused.unsqueeze(2), 0.0)
            scores = query[tile].float() @ keys.mT * problem.scale
            weights = scores.masked_fill(unused.unsqueeze(1), torch.finfo().min).softmax(-1)
            out[tile] = weights @ keys[..., -problem.latent_dim :]

    return sparse_attention


class SparseAttentionDefinition(OpDefinition[SparseAttentionProblem]):
    model_steps = (((1,), (5000,)), DECODE_STEP, ((1, 70), (2500, 0)))

    def case(self, problem: SparseAttentionProblem, seeded: Seeded) -> Case:
        key_cache, batch = sparse_inputs(problem, seeded)
        chosen = torch.full((seeded.tokens, problem.top_k), NO_SLOT, dtype=torch.int32)
        for sequence, end in enumerate(batch.host_query_starts[1:]):
            slots = sequence_slots(batch, sequence, problem.block_size)
            for token in range(batch.host_query_starts[sequence], end):
                seen = max(0, len(slots) - (end - 1 - token))
                some = torch.randperm(seen, generator=seeded.generator)[: problem.top_k]
                chosen[token, : len(some)] = slots[some.sort().values]
        return Case(
            (),
            {
                "query": seeded.activations(problem.heads, problem.head_dim),
                "key_cache": key_cache,
                "chosen": chosen,
                "out": seeded.blank(problem.heads, problem.latent_dim),
            },
            {"out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        usual = SparseAttentionProblem(
            **usual_fields(dtype), heads=4, head_dim=48, latent_dim=32, top_k=16, scale=0.18
        )
        ragged = replace(usual, heads=19, head_dim=30, latent_dim=21, block_size=5, top_k=7)
        wide = replace(usual, heads=16, head_dim=576, latent_dim=512, top_k=40, scale=0.05)
        # The first problem alone meets long contexts, so it has room for more than a tile of keys.
        return sparse_variants(dtype, [replace(usual, heads=2, top_k=150), ragged, usual, wide])

    def large(self, problem: SparseAttentionProblem) -> Iterator[Large]:
        return long_contexts(replace(problem, top_k=MODEL_TOP_K))

    def model_sized(self, dtype: str) -> Iterator[SparseAttentionProblem]:
        yield SparseAttentionProblem(
            **usual_fields(dtype),
            heads=64,
            head_dim=576,
            latent_dim=512,
            top_k=MODEL_TOP_K,
            scale=0.05,
        )

    def smaller(self, problem: SparseAttentionProblem) -> SparseAttentionProblem:
        return replace(problem, top_k=min(problem.top_k, SMALL_TOP_K))

    def make_extreme(self, problem: SparseAttentionProblem, arguments: Arguments) -> None:
        """Equal scores, far above and far below zero."""
        query, keys = arguments["query"], arguments["key_cache"]
        size = (LARGE_LOGIT / problem.scale) ** 0.5
        query[:3] = 0
        query[1, :, 0], query[2, :, 0] = size, -size
        keys[..., 0] = (keys[..., 0].float() * 0 + size).to(keys.dtype)


definition = SparseAttentionDefinition()
