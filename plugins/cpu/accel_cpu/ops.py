"""The bound native ops. Each checks its arguments and lays them out as an `accel_call`."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, float32, int32

from accel.spi import (
    ActivationProblem,
    AttentionProblem,
    Batch,
    Device,
    EmbeddingProblem,
    LinearProblem,
    NormProblem,
    PagedProblem,
    Problem,
    RotaryProblem,
    SampleProblem,
    Sampling,
    Weight,
)
from accel_cpu import library, weights
from accel_cpu.tensors import address, rows

_NULL = 0


def _layout(fields: str) -> struct.Struct:
    """An `accel_call` whose op has these fields: `q` for integers and pointers, `d` for doubles."""
    used = f"2q{fields}"
    return struct.Struct(f"{used}{library.CALL_BYTES - struct.calcsize(used)}x")


class NativeOp(ABC):
    """A kernel bound to a problem. Calling it runs it; `describe` lets a replay run it later."""

    _LAYOUT: ClassVar[struct.Struct]

    def __init__(self, problem: Problem, device: Device) -> None:
        self.library = library.load()
        self._threads = device.threads
        self._instruction_set = self.library.built.index(self.library.chosen())
        self._op = library.OPS.index(problem.op)

    def __call__(self, *arguments: Any) -> None:
        self.library.run(self.describe(*arguments), self._threads)

    def describe(self, *arguments: Any) -> bytes:
        """The call's record, which is valid while this op and the arguments' tensors live."""
        return self._LAYOUT.pack(self._op, self._instruction_set, *self._fields(*arguments))

    @abstractmethod
    def _fields(self, *arguments: Any, **named: Any) -> tuple[float, ...]:
        """The op's struct in csrc/accel_cpu.h, field by field."""

    def _pack(self, weight: Weight) -> weights.Panels:
        return weight.packed(
            ("cpu panels", self._instruction_set),
            lambda weight: weights.pack(weight, self.library, self._instruction_set, self._threads),
        )


class Embedding(NativeOp):
    _LAYOUT = _layout("8q")

    def __init__(self, problem: EmbeddingProblem, device: Device, weight: Weight) -> None:
        super().__init__(problem, device)
        self._panels, self._width = self._pack(weight), weight.columns

    def _fields(self, token_ids: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = out.size(0)
        return (
            *self._panels.fields,
            tokens,
            address("token_ids", token_ids, int32, tokens),
            *rows("out", out, tokens, self._width),
        )


class Linear(NativeOp):
    _LAYOUT = _layout("10q")

    def __init__(
        self, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
    ) -> None:
        super().__init__(problem, device)
        self._panels, self._inputs, self._outputs = self._pack(weight), weight.columns, weight.rows
        self._bias_address = _NULL
        if bias is not None:
            address("bias", bias.contiguous(), float32, weight.rows)
            self._bias = torch.cat((bias, bias.new_zeros(-weight.rows % library.BIAS_MULTIPLE)))
            self._bias_address = self._bias.data_ptr()

    def _fields(self, x: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = x.size(0)
        return (
            *self._panels.fields,
            self._bias_address,
            tokens,
            *rows("x", x, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Norm(NativeOp):
    _LAYOUT = _layout("d9q")

    def __init__(self, problem: NormProblem, device: Device, scale: Tensor) -> None:
        super().__init__(problem, device)
        self._scale, self._width = scale.contiguous(), problem.width
        self._constants = (problem.eps, address("scale", self._scale, float32, problem.width))

    def _fields(self, x: Tensor, addend: Tensor | None, out: Tensor) -> tuple[float, ...]:
        tokens, width = x.size(0), self._width
        return (
            *self._constants,
            width,
            tokens,
            *rows("x", x, tokens, width),
            *((_NULL, 0) if addend is None else rows("addend", addend, tokens, width)),
            *rows("out", out, tokens, width),
        )


class Activation(NativeOp):
    _LAYOUT = _layout("6q")

    def __init__(self, problem: ActivationProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._width = problem.width

    def _fields(self, gate_up: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens, width = out.size(0), self._width
        return (
            width,
            tokens,
            *rows("gate_up", gate_up, tokens, 2 * width),
            *rows("out", out, tokens, width),
        )


class _PagedOp(NativeOp):
    def __init__(self, problem: PagedProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._problem = problem
        self._query_shape = (problem.heads, problem.head_dim)
        self._cache_dtype = getattr(torch, problem.cache_dtype)
        self._cache_format = library.CACHE_DTYPES.index(problem.cache_dtype)

    def _cache(self, keys: Tensor, values: Tensor) -> tuple[int, ...]:
        """The `accel_cache`."""
        problem, blocks = self._problem, keys.size(0)
        shape = (blocks, problem.kv_heads, problem.block_size, problem.head_dim)
        return (
            problem.heads,
            problem.kv_heads,
            problem.head_dim,
            problem.block_size,
            self._cache_format,
            blocks,
            address("key_cache", keys, self._cache_dtype, *shape),
            address("value_cache", values, self._cache_dtype, *shape),
        )


class Rotary(_PagedOp):
    _LAYOUT = _layout("19q")

    def __init__(self, problem: RotaryProblem, device: Device, table: Tensor) -> None:
        super().__init__(problem, device)
        self._table, positions = table.contiguous(), len(table)
        start = address("table", self._table, float32, positions, problem.head_dim)
        self._constants = (start, positions)

    def _fields(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        batch: Batch,
    ) -> tuple[float, ...]:
        tokens = query.size(0)
        kv_shape = (tokens, self._problem.kv_heads, self._problem.head_dim)
        return (
            *self._constants,
            *self._cache(key_cache, value_cache),
            tokens,
            *rows("query", query, tokens, *self._query_shape),
            *rows("key", key, *kv_shape),
            *rows("value", value, *kv_shape),
            address("positions", batch.positions, int32, tokens),
            address("slots", batch.slots, int32, tokens),
        )


class Attention(_PagedOp):
    _LAYOUT = _layout("d18q")

    def __init__(self, problem: AttentionProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._scale = problem.scale

    def _fields(
        self, query: Tensor, key_cache: Tensor, value_cache: Tensor, batch: Batch, out: Tensor
    ) -> tuple[float, ...]:
        tokens = query.size(0)
        sequences, width = batch.context_lens.size(0), batch.block_tables.size(-1)
        return (
            self._scale,
            *self._cache(key_cache, value_cache),
            tokens,
            *rows("query", query, tokens, *self._query_shape),
            *rows("out", out, tokens, *self._query_shape),
            sequences,
            width,
            address("query_starts", batch.query_starts, int32, sequences + 1),
            address("context_lens", batch.context_lens, int32, sequences),
            address("block_tables", batch.block_tables, int32, sequences, width),
        )


class Sample(NativeOp):
    _LAYOUT = _layout("9q")

    def __init__(self, problem: SampleProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._vocab_size = problem.vocab_size

    def _fields(self, logits: Tensor, sampling: Sampling, out: Tensor) -> tuple[float, ...]:
        count = logits.size(0)
        return (
            self._vocab_size,
            count,
            *rows("logits", logits, count, self._vocab_size),
            address("temperature", sampling.temperature, float32, count),
            address("top_p", sampling.top_p, float32, count),
            address("top_k", sampling.top_k, int32, count),
            address("uniform", sampling.uniform, float32, count),
            address("out", out, int32, count),
        )
