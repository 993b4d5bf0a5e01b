"""The rotary op: RoPE, and the write to the KV cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    PLAIN,
    TOLERANCES,
    Arguments,
    Case,
    Formats,
    OpDefinition,
    Seeded,
    Variants,
)
from accel.kernels.ops.paged import model_heads, paged_inputs, paged_variants
from accel.spi import FP8_CACHE, NO_SLOT, Batch, BoundOp, Device, RotaryProblem

#: A value on the edge between two of an 8-bit cache's may go to either, an eighth of it apart.
FP8_CACHE_TOLERANCE = 4e-2


def bind_rotary(problem: RotaryProblem, device: Device, table: Tensor) -> BoundOp:
    table = table.to(device.torch_device)

    def rotary(
        query: Tensor,
        key: Tensor,
        value: Tensor | None,
        key_cache: Tensor,
        value_cache: Tensor | None,
        batch: Batch,
    ) -> None:
        if not len(query):
            return
        cos, sin = table.index_select(0, batch.positions).unsqueeze(1).chunk(2, dim=-1)
        query.copy_(_rotate(query, cos, sin))
        write_slots(key_cache, batch.slots, _rotate(key, cos, sin))
        if value is not None and value_cache is not None:
            write_slots(value_cache, batch.slots, value.float())

    return rotary


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1]
    first, second, rest = heads.float().split([half, half, heads.shape[-1] - 2 * half], dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin, rest), dim=-1)


def write_slots(cache: Tensor, slots: Tensor, rows: Tensor) -> None:
    """Store float32 `[tokens, kv_heads, head_dim]` rows in the cache, without the padding."""
    limit = torch.finfo(cache.dtype).max
    rows = rows.clamp(-limit, limit).to(cache.dtype)
    if cache.itemsize == 1:  # torch 2.8 cannot index fp8
        cache, rows = cache.view(torch.uint8), rows.view(torch.uint8)
    # Picking out the real tokens would wait for the device. Padding tokens repeat a real token's
    # write instead, or, where there is none, write back what the cache already holds.
    stand_in = slots.argmax(0, keepdim=True)
    padding = slots == NO_SLOT
    source = torch.where(padding, stand_in, torch.arange(len(slots), device=slots.device))
    slots = slots.index_select(0, source).long()
    block_size = cache.shape[2]
    blocks, offsets = slots.clamp(min=0) // block_size, slots.clamp(min=0) % block_size
    unwritten = (slots == NO_SLOT).view(-1, 1, 1)
    kept = cache[blocks, :, offsets]
    cache[blocks, :, offsets] = torch.where(unwritten, kept, rows.index_select(0, source))


class RotaryDefinition(OpDefinition[RotaryProblem]):
    large_input = 500

    def case(self, problem: RotaryProblem, seeded: Seeded) -> Case:
        key_cache, value_cache, batch = paged_inputs(problem, seeded)
        angles = seeded.normal(max(batch.host_context_lens, default=0) + 1, problem.rotary_dim // 2)
        rounding = {**TOLERANCES, FP8_CACHE: FP8_CACHE_TOLERANCE}[problem.cache_dtype]
        cache_tolerance = max(seeded.tolerance, rounding)
        kv_shape = problem.kv_heads, problem.head_dim
        return Case(
            (torch.cat((angles.cos(), angles.sin()), dim=-1),),
            {
                "query": seeded.activations(problem.heads, problem.head_dim),
                "key": seeded.activations(*kv_shape),
                "value": None if problem.latent_dim else seeded.activations(*kv_shape),
                "key_cache": key_cache,
                "value_cache": value_cache,
                "batch": batch,
            },
            {
                "query": seeded.tolerance,
                "key_cache": cache_tolerance,
                "value_cache": cache_tolerance,
            },
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        def problem(latent_dim: int = 0, **fields: Any) -> RotaryProblem:
            return RotaryProblem(latent_dim=latent_dim, unrotated=latent_dim, **fields)

        shared = dict(paged_variants(dtype, problem))
        yield from shared.items()
        yield "partial", [replace(p, unrotated=p.head_dim // 8 * 2) for p in shared[PLAIN]]

    def model_sized(self, dtype: str) -> Iterator[RotaryProblem]:
        for heads in model_heads(dtype):
            yield RotaryProblem(**heads, unrotated=heads.get("latent_dim", 0))

    def make_extreme(self, problem: RotaryProblem, arguments: Arguments) -> None:
        super().make_extreme(problem, arguments)
        # Beyond a narrower cache's range, where it has to saturate.
        large = 1e6 if problem.dtype == "float32" else 1e3
        for name in ("key", "value"):
            if arguments[name] is not None:
                arguments[name][1] *= large


definition = RotaryDefinition()
