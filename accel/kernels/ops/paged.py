"""Caches, batches and shapes for the cases of the ops that touch the KV cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.kernels.batches import BatchBuilder
from accel.kernels.ops.base import PLAIN, Seeded, Variants, changed
from accel.spi import DTYPE_BYTES, FP8_CACHE, Batch, PagedProblem
from accel.spi.problems import KV_BLOCK_SIZE

_UNUSED_BLOCKS = 2


def paged_inputs(
    problem: PagedProblem, seeded: Seeded, window: int | None = None
) -> tuple[Tensor, Tensor | None, Batch]:
    """Caches and a batch over shuffled blocks, with NaN wherever no token lives.

    The blocks behind a `window` are freed: their entries in the table name one of other values.
    """
    size, past_lens = problem.block_size, list(seeded.past_lens)
    if window and seeded.any_past and past_lens:
        past_lens[0] += window + size  # so that even a self-test has such a block
    spans = [
        range(past, past + query) for query, past in zip(seeded.query_lens, past_lens, strict=True)
    ]
    counts = [-(-span.stop // size) if span else 0 for span in spans]
    free = list(range(sum(counts) + _UNUSED_BLOCKS))
    seeded.random.shuffle(free)
    unwritten, null = free[:_UNUSED_BLOCKS]
    live = torch.zeros(len(free), size, dtype=torch.bool)
    live[null] = bool(window)

    builder = BatchBuilder(size)
    for span, count in zip(spans, counts, strict=True):
        if not span:
            builder.add_padding()
            continue
        blocks = [free.pop() for _ in range(count)]
        freed = first_visible_block(span.start, window, size)
        builder.add(span.start, span.stop, [null] * freed + blocks[freed:])
        live[blocks[freed:]] = True
        live[blocks[-1], (span.stop - 1) % size + 1 :] = False

    def cache() -> Tensor:
        values = seeded.normal(len(live), problem.kv_heads, size, problem.head_dim)
        values.masked_fill_(~live.view(-1, 1, size, 1), torch.nan)
        return values.to(getattr(torch, problem.cache_dtype))

    batch = builder.build("cpu", filler=unwritten, spare=1)
    return cache(), None if problem.latent_dim else cache(), batch


def first_visible_block(past_len: int, window: int | None, block_size: int) -> int:
    """The first entry of its block table that a sequence with this many cached tokens needs."""
    return max(0, past_len + 1 - window) // block_size if window else 0


def paged_variants(dtype: str, problem: Callable[..., Any]) -> Variants:
    """What rotary and attention share."""

    def heads(heads: int, kv_heads: int, head_dim: int, **more: Any) -> Any:
        fields = {"dtype": dtype, "cache_dtype": dtype, "block_size": KV_BLOCK_SIZE, **more}
        return problem(heads=heads, kv_heads=kv_heads, head_dim=head_dim, **fields)

    usual = [heads(4, 2, 64), heads(4, 1, 128)]
    # Among them the head sizes of Phi and Gemma, and Falcon-7B's 71 heads.
    odd = [heads(3, 3, 80), heads(2, 1, 256), heads(71, 1, 16), heads(6, 2, 10, block_size=5)]
    yield PLAIN, [*usual, *odd]
    # A device that computes in float32 still keeps its cache in 16 bits.
    for cache in DTYPE_BYTES if dtype == "float32" else ():
        if cache != dtype:
            yield f"{cache}-cache", changed([*usual, odd[-1]], cache_dtype=cache)
    yield "fp8-cache", changed([*usual, odd[-1]], cache_dtype=FP8_CACHE)
    yield "strided-cache", changed([usual[0], odd[-1]], strided_cache=True)
    latent = [heads(5, 1, 48, latent_dim=32), heads(16, 1, 576, latent_dim=512)]
    yield "latent", [*latent, replace(latent[0], cache_dtype=FP8_CACHE)]


def llama_heads(dtype: str) -> dict[str, Any]:
    """The fields of a paged problem for Llama-3.1-8B."""
    shape = {"heads": 32, "kv_heads": 8, "head_dim": 128, "block_size": KV_BLOCK_SIZE}
    return {"dtype": dtype, "cache_dtype": dtype, **shape}


def model_heads(dtype: str) -> Iterator[dict[str, Any]]:
    """Those fields for Llama, for odd sizes over an 8-bit cache, and for DeepSeek."""
    llama = llama_heads(dtype)
    yield llama
    yield llama | {"heads": 9, "kv_heads": 3, "head_dim": 80, "cache_dtype": FP8_CACHE}
    yield llama | {"kv_heads": 1, "head_dim": 576, "latent_dim": 512}
