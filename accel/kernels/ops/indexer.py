"""The indexer op: the tokens that each query of sparse attention sees."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    DECODE_STEP,
    MIXED_STEP,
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
from accel.spi import NO_SLOT, Batch, BoundOp, Device, IndexerProblem


def bind_indexer(
    problem: IndexerProblem, device: Device, most_values: int = MOST_VALUES
) -> BoundOp:
    def best(query: Tensor, weights: Tensor, key_cache: Tensor, slots: Tensor) -> Tensor:
        """The queries are those of the last of these slots. Returns positions, in order."""
        step = max(1, most_values // max(len(query) * problem.heads, problem.head_dim))
        query, weights = query.float(), weights.float().unsqueeze(1)
        parts = (
            weights @ (query @ read_slots(key_cache, part).T).relu() for part in slots.split(step)
        )
        scores = torch.cat(list(parts), dim=-1).squeeze(1).nan_to_num()
        positions = torch.arange(len(slots), device=query.device)
        scores = scores.masked_fill(positions > positions[-len(query) :, None], -torch.inf)
        ranked = scores.sort(descending=True, stable=True).indices
        return ranked[:, : problem.top_k].sort().values

    def indexer(
        query: Tensor, weights: Tensor, key_cache: Tensor, batch: Batch, chosen: Tensor
    ) -> None:
        chosen.fill_(NO_SLOT)
        for sequence, length in enumerate(batch.host_context_lens):
            if not length:
                continue
            start, end = batch.host_query_starts[sequence], batch.host_query_starts[sequence + 1]
            slots = sequence_slots(batch, sequence, problem.block_size)
            step = max(1, most_values // 2 // length)  # sorting takes 64-bit indices
            for first in range(start, end, step):
                tile = slice(first, min(first + step, end))
                seen = length - (end - tile.stop)
                positions = best(query[tile], weights[tile], key_cache, slots[:seen])
                own = torch.arange(seen - len(positions), seen, device=query.device).unsqueeze(1)
                taken = slots[positions].masked_fill(positions > own, NO_SLOT)
                chosen[tile, : taken.shape[1]] = taken

    return indexer


class IndexerDefinition(OpDefinition[IndexerProblem]):
    large_input = 256
    model_steps = (((1,), (5000,)), DECODE_STEP, MIXED_STEP)

    def case(self, problem: IndexerProblem, seeded: Seeded) -> Case:
        # Small whole numbers make every score exact, so that there is one right choice, with ties.
        key_cache, batch = sparse_inputs(problem, seeded)
        return Case(
            (),
            {
                "query": seeded.activations(problem.heads, problem.head_dim).round(),
                "weights": (seeded.activations(problem.heads) * 2).round(),
                "key_cache": key_cache.float().round().to(key_cache.dtype),
                "batch": batch,
                "chosen": torch.full((seeded.tokens, problem.top_k), -2, dtype=torch.int32),
            },
            {"chosen": 0.0},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        usual = IndexerProblem(**usual_fields(dtype), heads=4, head_dim=64, top_k=16)
        ragged = replace(usual, heads=3, head_dim=10, block_size=5, top_k=7)
        return sparse_variants(
            dtype, [usual, ragged, replace(usual, heads=64, head_dim=128, top_k=40)]
        )

    def large(self, problem: IndexerProblem) -> Iterator[Large]:
        return long_contexts(replace(problem, top_k=MODEL_TOP_K))

    def model_sized(self, dtype: str) -> Iterator[IndexerProblem]:
        yield IndexerProblem(**usual_fields(dtype), heads=64, head_dim=128, top_k=MODEL_TOP_K)

    def smaller(self, problem: IndexerProblem) -> IndexerProblem:
        return replace(problem, top_k=min(problem.top_k, SMALL_TOP_K))


definition = IndexerDefinition()
