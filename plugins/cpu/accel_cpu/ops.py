"""The bound native ops. Each checks its arguments and lays them out as an `accel_call`."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, float32, int32
from torch.nn import functional

from accel.spi import (
    ActivationProblem,
    AttentionProblem,
    Batch,
    Device,
    EmbeddingProblem,
    ExpertsProblem,
    GateProblem,
    GatherProblem,
    LinearProblem,
    NormProblem,
    PagedProblem,
    Problem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
    Sampling,
    Weight,
)
from accel_cpu import library
from accel_cpu.tensors import address, require_indices, rows, unfit
from accel_cpu.weights import PanelArray, Panels

_NULL = 0
_NO_ROWS = (_NULL, 0)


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
        self._kept: list[Tensor] = []

    def __call__(self, *arguments: Any) -> None:
        self.library.run(self.describe(*arguments), self._threads)

    def describe(self, *arguments: Any) -> bytes:
        """The call's record, which is valid while this op and the arguments' tensors live."""
        return self._LAYOUT.pack(self._op, self._instruction_set, *self._fields(*arguments))

    @abstractmethod
    def _fields(self, *arguments: Any, **named: Any) -> tuple[float, ...]:
        """The op's struct in csrc/accel_cpu.h, field by field."""

    def _pack(self, weights: Sequence[Weight], *shape: int, rounds_x: bool = False) -> PanelArray:
        def repack(weight: Weight) -> Panels:
            return Panels(weight, self.library, self._instruction_set, self._threads)

        for weight in weights:
            if weight.shape != shape:
                raise unfit("weight", f"is {list(weight.shape)}, not {list(shape)}")
        layout = ("cpu panels", self._instruction_set)
        return PanelArray([weight.packed(layout, repack) for weight in weights], rounds_x)

    def _keep(self, name: str, constant: Tensor | None, dtype: torch.dtype, *shape: int) -> int:
        """The address of a constant, which then lives as long as the op."""
        if constant is None:
            return _NULL
        self._kept.append(constant.contiguous())
        return address(name, self._kept[-1], dtype, *shape)


class Embedding(NativeOp):
    _LAYOUT = _layout("d5q")

    def __init__(self, problem: EmbeddingProblem, device: Device, weight: Weight) -> None:
        super().__init__(problem, device)
        self._problem = problem
        self._weights = self._pack([weight], problem.vocab_size, problem.width)

    def _fields(self, token_ids: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = out.size(0)
        return (
            self._problem.scale,
            self._weights.address,
            tokens,
            address("token_ids", token_ids, int32, tokens),
            *rows("out", out, tokens, self._problem.width),
        )


class Linear(NativeOp):
    _LAYOUT = _layout("8q")

    def __init__(
        self, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
    ) -> None:
        super().__init__(problem, device)
        size, groups = problem.out_features, problem.groups
        self._inputs, self._outputs = groups * problem.in_features, groups * size
        stretches = (slice(group * size, (group + 1) * size) for group in range(groups))
        weights = [weight] if groups == 1 else [weight.take_rows(part) for part in stretches]
        self._weights = self._pack(weights, size, problem.in_features, rounds_x=problem.may_round_x)
        padding = -size % library.BIAS_MULTIPLE
        padded = None if bias is None else functional.pad(bias, (0, padding))
        bias_address = self._keep("bias", padded, float32, size + padding)
        self._constants = (self._weights.address, groups, bias_address)

    def portable(self) -> Weight:
        """The weight as it was before the repack, in memory of its own."""
        first, *others = (matrix.portable() for matrix in self._weights.matrices)
        if not others:
            return first
        # Every group has the whole of a table.
        parts = {
            name: part
            if name in first.format.tables
            else torch.cat([part, *(other.parts[name] for other in others)])
            for name, part in first.parts.items()
        }
        return Weight(first.format, self._outputs, first.columns, parts)

    def _fields(self, x: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = x.size(0)
        return (
            *self._constants,
            tokens,
            *rows("x", x, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Gather(NativeOp):
    _LAYOUT = _layout("7q")

    def __init__(self, problem: GatherProblem, device: Device, columns: Tensor) -> None:
        super().__init__(problem, device)
        self._inputs, self._outputs = problem.in_features, problem.out_features
        require_indices("columns", columns, -1, self._inputs)
        self._columns = self._keep("columns", columns.clone(), int32, self._outputs)

    def _fields(self, x: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = x.size(0)
        return (
            self._columns,
            self._outputs,
            tokens,
            *rows("x", x, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Norm(NativeOp):
    _LAYOUT = _layout("d11q")

    def __init__(
        self, problem: NormProblem, device: Device, scale: Tensor, shift: Tensor | None = None
    ) -> None:
        super().__init__(problem, device)
        if problem.centered != (shift is not None):
            raise unfit("shift", "belongs to a layer norm, and to no other")
        self._width = problem.groups * problem.width
        self._constants = (
            problem.eps,
            self._keep("scale", scale, float32, self._width),
            self._keep("shift", shift, float32, self._width),
            problem.groups,
            problem.width,
        )

    def _fields(self, x: Tensor, addend: Tensor | None, out: Tensor) -> tuple[float, ...]:
        tokens, width = x.size(0), self._width
        return (
            *self._constants,
            tokens,
            *rows("x", x, tokens, width),
            *(_NO_ROWS if addend is None else rows("addend", addend, tokens, width)),
            *rows("out", out, tokens, width),
        )


def _function(problem: ActivationProblem) -> tuple[float, ...]:
    return problem.cap, problem.slope, library.FUNCTIONS.index(problem.function), problem.gated


class Activation(NativeOp):
    _LAYOUT = _layout("2d8q")

    def __init__(self, problem: ActivationProblem, device: Device) -> None:
        super().__init__(problem, device)
        self._inputs, self._outputs = problem.width * (2 if problem.gated else 1), problem.width
        self._constants = (*_function(problem), problem.width)

    def _fields(self, gate_up: Tensor, out: Tensor) -> tuple[float, ...]:
        tokens = out.size(0)
        return (
            *self._constants,
            tokens,
            *rows("gate_up", gate_up, tokens, self._inputs),
            *rows("out", out, tokens, self._outputs),
        )


class Gate(NativeOp):
    _LAYOUT = _layout("d12q")

    def __init__(self, problem: GateProblem, device: Device, scale: Tensor | None) -> None:
        super().__init__(problem, device)
        self._gates, self._width = problem.gates, problem.width
        factor = 1.0 if scale is None else float(scale)
        self._constants = (factor, library.FUNCTIONS.index(problem.function))

    def _fields(
        self, x: Tensor, gate: Tensor | None, addend: Tensor | None, out: Tensor
    ) -> tuple[float, ...]:
        tokens, width = x.size(0), self._width
        return (
            *self._constants,
            0 if gate is None else self._gates,
            width,
            tokens,
            *rows("x", x, tokens, width),
            *(_NO_ROWS if gate is None else rows("gate", gate, tokens, self._gates)),
            *(_NO_ROWS if addend is None else rows("addend", addend, tokens, width)),
            *rows("out", out, tokens, width),
        )


class Route(NativeOp):
    _LAYOUT = _layout("d15q")

    def __init__(
        self,
        problem: RouteProblem,
        device: Device,
        bias: Tensor | None,
        scales: Tensor | None = None,
    ) -> None:
        super().__init__(problem, device)
        self._experts, self._top_k = problem.experts, problem.top_k
        self._constants = (
            problem.scale,
            self._keep("bias", bias, float32, problem.experts),
            self._keep("scales", scales, float32, problem.experts),
            problem.experts,
            problem.top_k,
            problem.normalize,
            problem.sigmoid,
            problem.groups,
            problem.top_groups,
        )

    def _fields(self, logits: Tensor, expert_ids: Tensor, weights: Tensor) -> tuple[float, ...]:
        tokens = logits.size(0)
        return (
            *self._constants,
            tokens,
            *rows("logits", logits, tokens, self._experts),
            *rows("expert_ids", expert_ids, tokens, self._top_k, dtype=int32),
            *rows("weights", weights, tokens, self._top_k),
        )


class Experts(NativeOp):
    _LAYOUT = _layout("2d19q")

    def __init__(
        self,
        problem: ExpertsProblem,
        device: Device,
        gate_up: Sequence[Weight],
        down: Sequence[Weight],
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
    ) -> None:
        super().__init__(problem, device)
        for weights, format in zip((gate_up, down), problem.formats, strict=True):
            if [weight.format.name for weight in weights] != [format] * problem.experts:
                raise unfit("weight", f"is not {problem.experts} pairs of {format} matrices")
        self._problem = problem
        self._gate_up = self._pack(gate_up, problem.gate_up_rows, problem.width)
        self._down = self._pack(down, problem.width, problem.inner)
        self._constants = (
            *_function(problem.activation),
            self._gate_up.address,
            self._down.address,
            *self._bias("gate_up_bias", gate_up_bias, problem.gate_up_rows),
            *self._bias("down_bias", down_bias, problem.width),
        )

    def _bias(self, name: str, bias: Tensor | None, size: int) -> tuple[int, int]:
        if bias is None:
            return _NO_ROWS
        shape = self._problem.experts, size + -size % library.BIAS_MULTIPLE
        padded = functional.pad(bias.view(shape[0], size), (0, shape[1] - size))
        return self._keep(name, padded, float32, *shape), shape[1]

    def _fields(
        self, x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor
    ) -> tuple[float, ...]:
        problem, tokens = self._problem, x.size(0)
        return (
            *self._constants,
            problem.experts,
            problem.top_k,
            tokens,
            *rows("x", x, tokens, problem.width),
            *rows("expert_ids", expert_ids, tokens, problem.top_k, dtype=int32),
            *rows("weights", weights, tokens, problem.top_k),
            *rows("out", out, tokens, problem.width),
        )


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
        return (
            problem.heads,
            problem.kv_heads,
            problem.head_dim,
            problem.latent_dim,
            problem.block_size,
            self._cache_format,
            blocks,
            _NULL if keys is None else address("key_cache", keys, self._cache_dtype, *shape),
            _NULL
            if keys is None or problem.latent_dim
            else address("value_cache", _given("value_cache", values), self._cache_dtype, *shape),
        )


class Rotary(_PagedOp):
    _LAYOUT = _layout("21q")

    def __init__(self, problem: RotaryProblem, device: Device, table: Tensor | None = None) -> None:
        super().__init__(problem, device)
        self._rotates, self._writes = problem.rotates, problem.writes
        self._constants = (_NULL, 0, 0)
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
            return rows(name, _given(name, tensor), *shape) if used else _NO_ROWS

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
    _LAYOUT = _layout("2d21q")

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
        sequences, width = batch.context_lens.size(0), batch.block_tables.size(-1)
        return (
            *self._constants,
            *self._cache(_given("key_cache", key_cache), value_cache),
            tokens,
            *rows("query", query, tokens, *self._query_shape),
            *rows("out", out, tokens, *self._out_shape),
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
