"""The rotary op: RoPE, and the write to the KV cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    LONG_PROMPT,
    PLAIN,
    TOLERANCES,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
)
from accel.kernels.ops.paged import llama_heads, model_heads, paged_inputs, paged_variants
from accel.spi import FP8_CACHE, NO_SLOT, Batch, BoundOp, Device, RotaryProblem

#: A value on the edge between two of an 8-bit cache's may go to either, an eighth of it apart.
FP8_CACHE_TOLERANCE = 4e-2


def bind_rotary(problem: RotaryProblem, device: Device, table: Tensor | None = None) -> BoundOp:
    device_table = None if table is None else table.to(device.torch_device)

    def rotary(
        query: Tensor | None,
        key: Tensor | None,
        value: Tensor | None,
        key_cache: Tensor | None,
        value_cache: Tensor | None,
        batch: Batch,
    ) -> None:
        if not len(batch.positions):
            return
        if problem.rotates:
            assert query is not None and device_table is not None
            cos, sin = device_table.index_select(0, batch.positions).unsqueeze(1).chunk(2, dim=-1)
            query.copy_(_rotate(query, cos, sin))
            key = None if key is None else _rotate(key, cos, sin)
        for rows, cache in ((key, key_cache), (value, value_cache)):
            if rows is not None and cache is not None:
                write_slots(cache, batch.slots, rows.float())

    return rotary


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1]
    first, second, rest = heads.float().split([half, half, heads.shape[-1] - 2 * half], dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin, rest), dim=-1)


def write_slots(cache: Tensor, slots: Tensor, rows: Tensor) -> None:
    """Store float32 `[tokens, kv_heads, head_dim]` rows in the cache, without the padding."""
    limit = torch.finfo(cache.dtype).max
    if cache.dtype == torch.float16:
        # Not infinity: a key of that could get a weight of 0, and go unnoticed.
        rows = rows.masked_fill(rows.abs() > limit, torch.nan)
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
        arguments: Arguments = {
            "query": seeded.activations(problem.heads, problem.head_dim),
            "key": seeded.activations(*kv_shape),
            "value": None if problem.latent_dim else seeded.activations(*kv_shape),
            "key_cache": key_cache,
            "value_cache": value_cache,
            "batch": batch,
        }
        if not problem.rotates:
            arguments["query"] = None
        if not problem.writes:
            arguments |= dict.fromkeys(("key", "value", "key_cache", "value_cache"))
        tolerances = dict.fromkeys(("key_cache", "value_cache"), cache_tolerance)
        return Case(
            (torch.cat((angles.cos(), angles.sin()), dim=-1),) if problem.rotates else (),
            arguments,
            {"query": seeded.tolerance, **(tolerances if problem.writes else {})},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        def problem(latent_dim: int = 0, **fields: Any) -> RotaryProblem:
            return RotaryProblem(latent_dim=latent_dim, unrotated=latent_dim, **fields)

        shared = dict(paged_variants(dtype, problem))
        yield from shared.items()
        partly = [replace(p, unrotated=p.head_dim // 8 * 2) for p in shared[PLAIN]]
        yield "partial", partly
        narrow = [each[0] for name, each in shared.items() if name != PLAIN]
        yield "write-only", changed([*shared[PLAIN], *narrow], rotates=False)
        yield "rotate-only", changed([*shared[PLAIN], partly[0]], writes=False)

    def large(self, problem: RotaryProblem) -> Iterator[Large]:
        yield Large("a long context", problem, LONG_PROMPT)

    def model_sized(self, dtype: str) -> Iterator[RotaryProblem]:
        for heads in model_heads(dtype):
            yield RotaryProblem(**heads, unrotated=heads.get("latent_dim", 0))
        yield RotaryProblem(**llama_heads(dtype), rotates=False)
        yield RotaryProblem(**llama_heads(dtype), writes=False)

    def make_extreme(self, problem: RotaryProblem, arguments: Arguments) -> None:
        if problem.rotates:
            super().make_extreme(problem, arguments)
        # Beyond a narrower cache's range.
        large = 1e6 if problem.dtype == "float32" else 1e3
        for name in ("key", "value"):
            if arguments[name] is not None:
                arguments[name][1] *= large

    def as_reference(self, name: str, actual: Tensor, expected: Tensor) -> Tensor:
        """A float16 cache may saturate where the reference stores NaN."""
        if name == "query" or actual.dtype != torch.float16:
            return actual
        saturated = actual.abs() == torch.finfo(torch.float16).max
        return actual.masked_fill(saturated & expected.isnan(), torch.nan)


definition = RotaryDefinition()
