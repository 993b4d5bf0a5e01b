"""What the indexer and sparse attention share: the reading of slots, and the cases' caches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from accel.kernels.ops.base import PLAIN, Seeded, Variants, changed
from accel.kernels.ops.paged import paged_inputs
from accel.spi import DTYPE_BYTES, FP8_CACHE, Batch, PagedProblem
from accel.spi.problems import KV_BLOCK_SIZE
from accel.spi.sparse import SparseProblem

#: The values in the reference's largest temporary tensor.
MOST_VALUES = 2**24
#: Few enough that a check's contexts reach past it.
SMALL_TOP_K = 24
#: DeepSeek-V3.2's.
MODEL_TOP_K = 2048


def read_slots(cache: Tensor, slots: Tensor) -> Tensor:
    """float32 `[*slots.shape, head_dim]`."""
    plain = cache.view(torch.uint8) if cache.itemsize == 1 else cache  # torch 2.8 cannot index fp8
    return plain.flatten(0, 2)[slots].view(cache.dtype).float()


def sequence_slots(batch: Batch, sequence: int, block_size: int) -> Tensor:
    """The slot of each token of a sequence's context."""
    positions = torch.arange(batch.host_context_lens[sequence], device=batch.block_tables.device)
    blocks = batch.block_tables[sequence][positions // block_size]
    return blocks * block_size + positions % block_size


def sparse_inputs(problem: SparseProblem, seeded: Seeded) -> tuple[Tensor, Batch]:
    paged = PagedProblem(
        dtype=problem.dtype,
        heads=problem.heads,
        kv_heads=1,
        head_dim=problem.head_dim,
        block_size=problem.block_size,
        cache_dtype=problem.cache_dtype,
        latent_dim=problem.head_dim,
    )
    key_cache, _, batch = paged_inputs(paged, seeded)
    return key_cache, batch


def usual_fields(dtype: str) -> dict[str, Any]:
    return {"dtype": dtype, "cache_dtype": dtype, "block_size": KV_BLOCK_SIZE}


def sparse_variants(dtype: str, plain: Sequence[SparseProblem]) -> Variants:
    yield PLAIN, list(plain)
    narrower = [each for each in DTYPE_BYTES if dtype == "float32" and each != dtype]
    for cache in narrower:
        yield f"{cache}-cache", changed(list(plain[:2]), cache_dtype=cache)
    yield "fp8-cache", changed(list(plain[:2]), cache_dtype=FP8_CACHE)
