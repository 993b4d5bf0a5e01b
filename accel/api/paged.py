"""Paged attention over a cache that the caller owns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from accel.api.accelerator import Accelerator, accelerator_for, dtype_name, invalid_argument
from accel.kernels.batches import BatchBuilder, run_prepared
from accel.settings import AUTO
from accel.spi import (
    NO_SLOT,
    AttentionProblem,
    Batch,
    BoundOp,
    PagedProblem,
    RotaryProblem,
)
from accel.spi.problems import KV_BLOCK_SIZE

_ACTIVATION_DTYPES = torch.float32, torch.bfloat16, torch.float16


class _Ops(NamedTuple):
    write: BoundOp
    attend: BoundOp
    #: `write` can only rotate as it writes.
    rotates: bool


class PagedAttention:
    """Causal grouped-query attention with its KV write. One serves every layer of a shape.

    A cache is a `[blocks, kv_heads, block_size, head_dim]` tensor of `cache_dtype`, or such a view
    of a larger one; it need not be cleared. `self.dtype` is `dtype`, or what the device computes in
    instead. Activations of another dtype are converted, and the result has theirs.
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
        scale = head_dim**-0.5 if scale is None else scale
        self._scoring: dict[str, Any] = {"scale": scale, "window": window, "soft_cap": soft_cap}
        self._ops = {False: self._bind(strided=False)}

    def _bind(self, strided: bool) -> _Ops:
        accelerator, (kv_heads, block_size, head_dim) = self._accelerator, self._block_shape
        paged = PagedProblem(
            dtype=dtype_name(self.dtype),
            heads=self._heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            block_size=block_size,
            cache_dtype=dtype_name(self.cache_dtype),
            strided_cache=strided,
        )
        attend = accelerator.bind(AttentionProblem(**vars(paged), **self._scoring))
        write = RotaryProblem(**vars(paged), rotates=False)
        if accelerator.has_kernel_for(write):
            return _Ops(accelerator.bind(write), attend, rotates=False)
        # A kernel without that feature writes too, and by a zero angle rotates nothing.
        zero_angle = torch.tensor([[1.0, 0.0]]).repeat_interleave(head_dim // 2, dim=1)
        rotate = accelerator.bind(RotaryProblem(**vars(paged)), zero_angle)
        return _Ops(rotate, attend, rotates=True)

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

    def batch_from_tensors(
        self,
        query_start_loc: Tensor,
        seq_lens: Tensor,
        block_table: Tensor,
        slot_mapping: Tensor | None = None,
    ) -> PagedBatch:
        """The same from integer tensors, under vLLM's names. Checking them waits for the device.

        They are `[sequences + 1]`, `[sequences]`, `[sequences, width]` and `[tokens]`. A token
        whose slot is -1 is not stored. Without `slot_mapping`, the table gives the slots.
        """
        _require_indices(query_start_loc, seq_lens, block_table, slot_mapping)
        device, size = self._accelerator.torch_device, self.block_size
        host_starts, host_lens = query_start_loc.tolist(), seq_lens.tolist()
        tokens, width = host_starts[-1], block_table.shape[1]
        counts = [stop - start for start, stop in pairwise(host_starts)]
        fits = all(0 <= new <= n <= width * size for new, n in zip(counts, host_lens, strict=True))
        if host_starts[0] or not fits or (slot_mapping is not None and len(slot_mapping) < tokens):
            raise invalid_argument(
                f"Sequences start at {host_starts}, have the lengths {host_lens}, and have room "
                f"for {width * size} tokens each.",
                "Start at 0, count new tokens in the lengths, and give each a block and a slot.",
            )
        starts, lens, table = (
            each.to(device, torch.long) for each in (query_start_loc, seq_lens, block_table)
        )
        # Frameworks leave anything past a context, and kernels may read it.
        table = torch.where(torch.arange(width, device=device) * size < lens[:, None], table, 0)
        places = torch.arange(tokens, device=device)
        owners = torch.searchsorted(starts[1:].contiguous(), places, right=True)
        positions = places + (lens - starts[1:])[owners]
        if slot_mapping is None:
            slots = table[owners, positions // size] * size + positions % size
        else:
            slots = slot_mapping[:tokens].to(device, torch.long)
        written = torch.where(slots == NO_SLOT, 0, slots // size)
        named = torch.cat((table.flatten(), written, table.new_zeros(1)))
        lowest, highest = torch.stack(named.aminmax()).tolist()
        if lowest < 0:
            fix = "Name a block of the cache for every token of a context."
            raise invalid_argument("A block or a slot is negative.", fix)
        batch = Batch(
            positions=positions.int(),
            slots=slots.int(),
            query_starts=starts.int(),
            context_lens=lens.int(),
            block_tables=table.int().contiguous(),
            host_query_starts=host_starts,
            host_context_lens=host_lens,
        )
        return PagedBatch(batch, blocks=highest + 1)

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
        dtype = query.dtype if query.dtype in _ACTIVATION_DTYPES else self.dtype
        self._require("query", query, dtype, (batch.tokens, self._heads, head_dim))
        for name, new, cache in (("key", key, key_cache), ("value", value, value_cache)):
            self._require(name, new, dtype, (batch.tokens, kv_heads, head_dim))
            shape = max(batch.blocks, len(cache)), *self._block_shape
            self._require(f"{name}_cache", cache, self.cache_dtype, shape)
        caches = key_cache, value_cache
        ops = self._ops_for(*caches)
        query, key, value = (each.to(self.dtype).contiguous() for each in (query, key, value))
        out = torch.empty_like(query)
        with self._accelerator.context():
            metadata = batch.at_position_zero if ops.rotates else batch.metadata
            run_prepared(ops.write, query, key, value, *caches, metadata)
            run_prepared(ops.attend, query, *caches, batch.metadata, out)
        return out.to(dtype)

    def _ops_for(self, key_cache: Tensor, value_cache: Tensor) -> _Ops:
        strided = not (key_cache.is_contiguous() and value_cache.is_contiguous())
        if strided and (key_cache.stride() != value_cache.stride() or key_cache.stride(-1) != 1):
            raise invalid_argument(
                f"The caches have the strides {key_cache.stride()} and {value_cache.stride()}.",
                "Give both the same strides, with no gaps between a head's values.",
            )
        if strided not in self._ops:
            self._ops[strided] = self._bind(strided)
        return self._ops[strided]

    def _require(self, name: str, given: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> None:
        device = self._accelerator.torch_device
        if (given.dtype, given.shape, given.device.type) != (dtype, shape, device.type):
            raise invalid_argument(
                f"{name} is {dtype_name(given.dtype)} {list(given.shape)} on {given.device}.",
                f"This step needs {dtype_name(dtype)} {list(shape)} on {device}.",
            )


def _require_indices(starts: Tensor, lens: Tensor, table: Tensor, slots: Tensor | None) -> None:
    given = [each for each in (starts, lens, table, slots) if each is not None]
    if (
        any(each.dtype not in (torch.int32, torch.int64) for each in given)
        or [each.dim() for each in given] != [1, 1, 2, 1][: len(given)]
        or not len(starts) - 1 == len(lens) == len(table)
    ):
        found = ", ".join(f"{dtype_name(each.dtype)} {list(each.shape)}" for each in given)
        fix = "Give integers of [sequences + 1], [sequences], [sequences, width] and [tokens]."
        raise invalid_argument(f"The batch's tensors are {found}.", fix)


class PagedBatch:
    """A step, as `PagedAttention` describes it."""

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
