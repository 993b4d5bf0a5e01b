"""Paged attention over a cache that the caller owns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from accel.api.accelerator import Accelerator, accelerator_for, dtype_name, invalid_argument
from accel.kernels.batches import BatchBuilder, run_prepared
from accel.settings import AUTO
from accel.spi import (
    AttentionProblem,
    Batch,
    PagedProblem,
    RotaryProblem,
)
from accel.spi.problems import KV_BLOCK_SIZE


class PagedAttention:
    """Causal grouped-query attention with its KV write. One serves every layer of a shape.

    A cache is a contiguous `[blocks, kv_heads, block_size, head_dim]` tensor of `cache_dtype`; it
    need not be cleared. Activations have `self.dtype`: `dtype`, or what the device computes in.
    """

    def __init__(
        self,
        heads: int,
        kv_heads: int,
        head_dim: int,
        *,
        device: str | torch.device | Accelerator = AUTO,
        dtype: torch.dtype = torch.float32,
        cache_dtype: torch.dtype | None = None,
        block_size: int = KV_BLOCK_SIZE,
        scale: float | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
    ) -> None:
        if min(heads, kv_heads, head_dim, block_size) < 1 or heads % kv_heads or head_dim % 2:
            raise invalid_argument(
                f"Cannot attend with {heads} heads of {head_dim} over {kv_heads} KV heads.",
                "Give positive sizes, a multiple of kv_heads for heads and an even head_dim.",
            )
        self._accelerator = accelerator = accelerator_for(device)
        self.dtype = accelerator.compute_dtype(dtype)
        self.cache_dtype = cache_dtype or dtype
        self.block_size = block_size
        self._heads, self._block_shape = heads, (kv_heads, block_size, head_dim)
        paged = PagedProblem(
            dtype=dtype_name(self.dtype),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            block_size=block_size,
            cache_dtype=dtype_name(self.cache_dtype),
        )
        scale = head_dim**-0.5 if scale is None else scale
        problem = AttentionProblem(**vars(paged), scale=scale, window=window, soft_cap=soft_cap)
        self._attention = accelerator.bind(problem)
        write = RotaryProblem(**vars(paged), rotates=False)
        self._only_writes = accelerator.has_kernel_for(write)
        if self._only_writes:
            self._write = accelerator.bind(write)
        else:
            # A kernel without that feature writes too, and by a zero angle rotates nothing.
            zero_angle = torch.tensor([[1.0, 0.0]]).repeat_interleave(head_dim // 2, dim=1)
            self._write = accelerator.bind(RotaryProblem(**vars(paged)), zero_angle)

    def new_cache(self, blocks: int) -> Tensor:
        """Room for one layer's keys, or its values."""
        device = self._accelerator.torch_device
        return torch.empty(blocks, *self._block_shape, dtype=self.cache_dtype, device=device)

    def batch(
        self,
        query_lens: Sequence[int],
        context_lens: Sequence[int],
        block_tables: Sequence[Sequence[int]],
    ) -> PagedBatch:
        """Describe a step, once for all layers. A sequence's context includes its new tokens."""
        size = self.block_size
        builder = BatchBuilder(size)
        if not len(query_lens) == len(context_lens) == len(block_tables):
            fix = "Give each of the three one entry for each sequence."
            raise invalid_argument("The lengths and block tables differ in number.", fix)
        for new, context, blocks in zip(query_lens, context_lens, block_tables, strict=True):
            if not 0 < new <= context <= len(blocks) * size or min(blocks) < 0:
                raise invalid_argument(
                    f"A sequence has {new} new tokens of {context}, in blocks {list(blocks)}.",
                    f"Give it a new token, count that in its context, and list a block for every "
                    f"{size} tokens.",
                )
            builder.add(context - new, context, blocks)
        batch = builder.build(self._accelerator.torch_device)
        return PagedBatch(batch, blocks=max(map(max, block_tables), default=-1) + 1)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        batch: PagedBatch,
    ) -> Tensor:
        """Store the step's keys and values, then attend. Each is `[tokens, heads, head_dim]`."""
        kv_heads, _, head_dim = self._block_shape
        self._require("query", query, self.dtype, (batch.tokens, self._heads, head_dim))
        for name, new, cache in (("key", key, key_cache), ("value", value, value_cache)):
            self._require(name, new, self.dtype, (batch.tokens, kv_heads, head_dim))
            shape = max(batch.blocks, len(cache)), *self._block_shape
            self._require(f"{name}_cache", cache, self.cache_dtype, shape)
            if not cache.is_contiguous():
                raise invalid_argument(f"{name}_cache is not contiguous.", "Use `new_cache`.")
        query, out = query.contiguous(), query.new_empty(query.shape)
        caches = key_cache, value_cache
        with self._accelerator.context():
            metadata = batch.metadata if self._only_writes else batch.at_position_zero
            run_prepared(
                self._write, query, key.contiguous(), value.contiguous(), *caches, metadata
            )
            run_prepared(self._attention, query, *caches, batch.metadata, out)
        return out

    def _require(self, name: str, given: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> None:
        device = self._accelerator.torch_device
        if (given.dtype, given.shape, given.device.type) != (dtype, shape, device.type):
            raise invalid_argument(
                f"{name} is {dtype_name(given.dtype)} {list(given.shape)} on {given.device}.",
                f"This step needs {dtype_name(dtype)} {list(shape)} on {device}.",
            )


class PagedBatch:
    """What `PagedAttention.batch` returns."""

    def __init__(self, metadata: Batch, blocks: int) -> None:
        #: As ops from `Accelerator.bind` take it.
        self.metadata = metadata
        #: int32 `[tokens]`, on the device: each new token's position in its sequence.
        self.positions = metadata.positions
        self.tokens = len(self.positions)
        #: The least number of blocks that a cache must have.
        self.blocks = blocks

    @cached_property
    def at_position_zero(self) -> Batch:
        return replace(self.metadata, positions=torch.zeros_like(self.positions))
