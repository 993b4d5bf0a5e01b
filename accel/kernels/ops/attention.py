"""The attention op: causal and grouped-query, over the paged cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.kernels.ops.activation import soft_capped
from accel.kernels.ops.base import (
    DECODE_STEP,
    LARGE_LOGIT,
    MIXED_STEP,
    PLAIN,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
    long_contexts,
)
from accel.kernels.ops.paged import (
    first_visible_block,
    llama_heads,
    model_heads,
    paged_inputs,
    paged_variants,
)
from accel.spi import AttentionProblem, Batch, BoundOp, Device
from accel.spi.problems import KV_BLOCK_SIZE

#: Queries that are scored at once, so that memory is not quadratic in the prompt's length.
_QUERY_TILE = 128
#: Short enough that a check's contexts reach past it.
_SMALL_WINDOW = 40
#: Gemma 2's, and a little, so that it begins inside a block.
_LARGE_WINDOW = 4100
_VERY_LONG_CONTEXT = 2**15 + 2000
#: Low enough to bend the scores of a check's random inputs.
_SMALL_SOFT_CAP = 2.0
#: Some sinks then outweigh all of a check's keys, and others none.
_SINK_SPREAD = 3.0


def bind_attention(
    problem: AttentionProblem, device: Device, sinks: Tensor | None = None
) -> BoundOp:
    if sinks is not None:
        sinks = sinks.to(device.torch_device).view(problem.kv_heads, -1, 1, 1)

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        for sequence, context_len in enumerate(batch.host_context_lens):
            start, end = batch.host_query_starts[sequence], batch.host_query_starts[sequence + 1]
            if context_len == 0:
                out[start:end].zero_()
                continue
            size = problem.block_size
            freed = first_visible_block(context_len - (end - start), problem.window, size)
            blocks = batch.block_tables[sequence, freed : -(-context_len // size)]
            length = context_len - freed * size
            keys = _gather(key_cache, blocks, length)
            if value_cache is None:
                values = keys[..., -problem.latent_dim :]
            else:
                values = _gather(value_cache, blocks, length)
            for first in range(start, end, _QUERY_TILE):
                tile = slice(first, min(first + _QUERY_TILE, end))
                first_position = length - (end - first)
                out[tile] = _attend(problem, query[tile], keys, values, first_position, sinks)

    return attention


def _gather(cache: Tensor, blocks: Tensor, length: int) -> Tensor:
    """One sequence's entries, as float32 `[kv_heads, 1, length, head_dim]`."""
    entries = cache.index_select(0, blocks).transpose(0, 1).flatten(1, 2)
    return entries[:, :length].float().unsqueeze(1)


def _attend(
    problem: AttentionProblem,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    first_position: int,
    sinks: Tensor | None,
) -> Tensor:
    grouped = query.float().transpose(0, 1).unflatten(0, (problem.kv_heads, -1))
    scores = grouped @ keys.mT * problem.scale
    if problem.soft_cap:
        scores = soft_capped(scores, problem.soft_cap)
    key_positions = torch.arange(keys.shape[2], device=query.device)
    query_positions = key_positions[first_position : first_position + len(query)].unsqueeze(1)
    scores.masked_fill_(key_positions > query_positions, -torch.inf)
    if problem.window:
        scores.masked_fill_(key_positions <= query_positions - problem.window, -torch.inf)
    return torch.matmul(softmax_beside(scores, sinks), values).flatten(0, 1).transpose(0, 1)


def softmax_beside(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """The keys' weights, where each row's sink takes its share too."""
    if sinks is None:
        return scores.softmax(-1)
    return torch.cat((scores, sinks.expand(*scores.shape[:-1], 1)), -1).softmax(-1)[..., :-1]


class AttentionDefinition(OpDefinition[AttentionProblem]):
    model_steps = (((1,), (5000,)), DECODE_STEP, ((1,) * 40, None), MIXED_STEP)

    def case(self, problem: AttentionProblem, seeded: Seeded) -> Case:
        key_cache, value_cache, batch = paged_inputs(problem, seeded, problem.window)
        return Case(
            (_SINK_SPREAD * seeded.normal(problem.heads),) if problem.sinks else (),
            {
                "query": seeded.activations(problem.heads, problem.head_dim),
                "key_cache": key_cache,
                "value_cache": value_cache,
                "batch": batch,
                "out": seeded.blank(problem.heads, problem.value_dim),
            },
            {"out": seeded.tolerance},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        def problem(head_dim: int, **fields: Any) -> AttentionProblem:
            # Not the usual scale, which a kernel might assume.
            return AttentionProblem(head_dim=head_dim, scale=1.25 * head_dim**-0.5, **fields)

        shared = dict(paged_variants(dtype, problem))
        first, second, *_, ragged = shared[PLAIN]
        yield from shared.items()
        windows = ((first, 20), (second, 2 * KV_BLOCK_SIZE), (ragged, 1))
        yield "window", [replace(shape, window=window) for shape, window in windows]
        capped = changed([first, second], soft_cap=2.0)
        yield "soft-cap", [*capped, replace(first, soft_cap=3.0, window=33)]
        yield "sinks", changed([first, ragged, replace(second, window=20)], sinks=True)

    def large(self, problem: AttentionProblem) -> Iterator[Large]:
        yield from long_contexts(replace(problem, window=problem.window and _LARGE_WINDOW))
        if not problem.features:
            yield Large("a very long context", problem, ((1,), (_VERY_LONG_CONTEXT,)))

    def model_sized(self, dtype: str) -> Iterator[AttentionProblem]:
        for heads in model_heads(dtype):
            yield AttentionProblem(**heads, scale=heads["head_dim"] ** -0.5)
        gemma: dict[str, Any] = llama_heads(dtype) | {"head_dim": 256}
        yield AttentionProblem(**gemma, scale=1 / 16, window=200, soft_cap=2.0)
        plain = AttentionProblem(**gemma, scale=1 / 24)
        yield replace(plain, head_dim=512, kv_heads=4)
        yield replace(plain, head_dim=64, window=128, sinks=True)

    def smaller(self, problem: AttentionProblem) -> AttentionProblem:
        window = problem.window and min(problem.window, _SMALL_WINDOW)
        soft_cap = problem.soft_cap and min(problem.soft_cap, _SMALL_SOFT_CAP)
        return replace(problem, window=window, soft_cap=soft_cap)

    def make_extreme(self, problem: AttentionProblem, arguments: Arguments) -> None:
        """Equal scores, far above and far below zero, which rounding cannot tell apart."""
        query, keys = arguments["query"], arguments["key_cache"]
        query[:3] = 0
        size = LARGE_LOGIT**0.5 / problem.scale**0.5
        query[1, :, 0], query[2, :, 0] = size, -size
        keys[..., 0] = (keys[..., 0].float() * 0 + size).to(keys.dtype)


definition = AttentionDefinition()
