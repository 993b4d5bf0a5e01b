"""The bound native ops that write and read the paged KV cache."""

from __future__ import annotations

import torch
from torch import Tensor, float32, int32

from accel.spi import (
    AttentionProblem,
    Batch,
    Device,
    PagedProblem,
    RotaryProblem,
)
from accel_cpu import library
from accel_cpu.ops.base import NO_ROWS, NULL, NativeOp, call_layout
from accel_cpu.tensors import address, rows, sequences, strided_address, unfit


def _given(name: str, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise unfit(name, "is None, and the cache is not latent")
    return tensor


class _PagedOp(NativeOp):
    def __init__(self, problem: PagedProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._problem = problem
        self._cache_dtype = getattr(torch, problem.cache_dtype)
        self._cache_format = library.CACHE_DTYPES[problem.cache_dtype]

    def _cache(self, keys: Tensor | None, values: Tensor | None) -> tuple[int, ...]:
        """The `accel_cache`, which has no blocks without `keys`."""
        problem, blocks = self._problem, 0 if keys is None else keys.size(0)
        shape = (blocks, problem.kv_heads, problem.block_size, problem.head_dim)
        strides = (0, 0, 0) if keys is None else keys.stride()[:-1]

        def place(name: str, cache: Tensor) -> int:
            if problem.strided_cache:
                return strided_address(name, cache, self._cache_dtype, shape, strides)
            return address(name, cache, self._cache_dtype, *shape)

        return (
            problem.heads,
            problem.kv_heads,
            problem.head_dim,
            problem.latent_dim,
            problem.block_size,
            self._cache_format,
            blocks,
            *strides,
            NULL if keys is None else place("key_cache", keys),
            NULL
            if keys is None or problem.latent_dim
            else place("value_cache", _given("value_cache", values)),
        )


class Rotary(_PagedOp):
    _LAYOUT = call_layout("24q")

    def __init__(self, problem: RotaryProblem, device: Device, table: Tensor | None = None) -> None:
        super().__init__(problem, device)
        self._rotates, self._writes = problem.rotates, problem.writes
        self._constants = (NULL, 0, 0)
        if problem.rotates:
            shape = (len(_given("table", table)), problem.rotary_dim)
            self._constants = (self._keep("table", table, float32, *shape), *shape)

    def _fields(
        self,
        query: Tensor | None,
        key: Tensor | None,
        value: Tensor | None,
        key_cache: Tensor | None,
        value_cache: Tensor | None,
        batch: Batch,
    ) -> tuple[float, ...]:
        problem, writes, tokens = self._problem, self._writes, batch.positions.size(0)

        def heads(name: str, tensor: Tensor | None, count: int, used: bool) -> tuple[int, int]:
            shape = tokens, count, problem.head_dim
            return rows(name, _given(name, tensor), *shape) if used else NO_ROWS

        return (
            *self._constants,
            *self._cache(_given("key_cache", key_cache) if writes else None, value_cache),
            tokens,
            *heads("query", query, problem.heads, self._rotates),
            *heads("key", key, problem.kv_heads, writes),
            *heads("value", value, problem.kv_heads, writes and not problem.latent_dim),
            address("positions", batch.positions, int32, tokens),
            address("slots", batch.slots, int32, tokens),
        )


class Attention(_PagedOp):
    _LAYOUT = call_layout("2d24q")

    def __init__(
        self, problem: AttentionProblem, device: Device, sinks: Tensor | None = None
    ) -> None:
        super().__init__(problem, device)
        self._constants = (
            problem.scale,
            problem.soft_cap or 0.0,
            problem.window or 0,
            self._keep("sinks", sinks, float32, problem.heads),
        )
        self._query_shape = (problem.heads, problem.head_dim)
        self._out_shape = (problem.heads, problem.value_dim)

    def _fields(
        self,
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor | None,
        batch: Batch,
        out: Tensor,
    ) -> tuple[float, ...]:
        tokens = query.size(0)
        return (
            *self._constants,
            *self._cache(_given("key_cache", key_cache), value_cache),
            tokens,
            *rows("query", query, tokens, *self._query_shape),
            *rows("out", out, tokens, *self._out_shape),
            *sequences(batch),
        )
