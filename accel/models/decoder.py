"""The decoder: binds a kernel to each op of a layout, and lists the calls of a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from accel.models import glue
from accel.models.caches import Cache, CacheGroup
from accel.models.host_experts import HostExperts
from accel.models.layers.layer import NORMED
from accel.models.layers.vocabulary import LAST_HIDDEN, LOGITS
from accel.models.layout import ModelLayout
from accel.models.parts import (
    Argument,
    ColumnOrder,
    Constant,
    Glue,
    Input,
    Matrix,
    Op,
    RopeTable,
    Vector,
    View,
)
from accel.models.placement import FROM_HOST
from accel.models.protocol import RankLinks
from accel.models.rope import rotary_table
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, BoundOp, Call, Device, ExpertsProblem, Problem, Weight

#: Told the bytes of weights loaded so far, and of all of them.
Progress = Callable[[int, int], None]
BoundOps = dict[tuple[Problem, tuple[Constant, ...]], BoundOp]


class Bound(NamedTuple):
    op: BoundOp
    arguments: tuple[Argument, ...]


class Decoder:
    """A loaded shard of a model on our own op list: a `Model`, with no device code."""

    def __init__(
        self,
        layout: ModelLayout,
        picker: KernelPicker,
        weights: Weights,
        max_model_len: int,
        max_tokens: int,
        progress: Progress | None = None,
        links: RankLinks | None = None,
        shared: BoundOps | None = None,
        host: HostExperts | None = None,
    ) -> None:
        """`shared` is the `vocabulary_ops` of a model with the same weights."""
        self.is_first, self.is_last = layout.is_first, layout.is_last
        self.vocab_size, self.caches = layout.spec.vocab_size, layout.caches
        binder = Binder(layout, picker, weights, max_model_len, progress, links, host)
        binder.shared.update(shared or {})
        # The largest tensors come first, while there is the most room for their conversion.
        vocabulary = binder.bind([*layout.entry, *layout.head])
        self.vocabulary_ops: BoundOps = {
            (op.what, op.constants): bound.op
            for op, bound in zip([*layout.entry, *layout.head], vocabulary, strict=True)
            if isinstance(op.what, Problem)
        }
        self._body, self._head = vocabulary[: len(layout.entry)], vocabulary[len(layout.entry) :]
        for ops in (*layout.layers, layout.exit):
            self._body += binder.bind(ops)
        self._buffers = new_buffers(layout, max_tokens, picker.device, torch.empty)
        if host:
            self._buffers[FROM_HOST].zero_()  # the host writes no row of padding
        self.hidden = self._buffers[NORMED][:, : layout.spec.hidden_size]
        self.buffer_bytes = sum(buffer.nbytes for buffer in self._buffers.values())
        self.carried = [self._buffers[view.buffer] for view in layout.carried]

    def forward_calls(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> list[Call]:
        buffers = {name: buffer[: len(token_ids)] for name, buffer in self._buffers.items()}
        inputs = [(Input.TOKEN_IDS, token_ids), *batches.items(), *caches.items()]
        inputs.append((Input.BATCH, next(iter(batches.values()), None)))
        return Values(buffers, inputs).calls(self._body)

    def head_calls(self, hidden: Tensor, logits: Tensor) -> list[Call]:
        return Values({LAST_HIDDEN: hidden, LOGITS: logits}).calls(self._head)


def new_buffers(
    layout: ModelLayout, tokens: int, device: Device, make: Callable[..., Tensor]
) -> dict[str, Tensor]:
    """The layout's buffers, from `torch.empty` or its like."""
    return {
        name: make(
            (tokens, width) if width else (tokens,),
            dtype=getattr(torch, dtype),
            device=device.torch_device,
        )
        for name, (width, dtype) in layout.buffers().items()
    }


class Values(dict[Argument, Any]):
    """The value of each argument in one step. A view is made once, when it is first needed."""

    def __init__(
        self, buffers: Mapping[str, Tensor], inputs: Iterable[tuple[Any, Any]] = ()
    ) -> None:
        super().__init__([(None, None), *inputs])
        self._buffers = buffers

    def __missing__(self, view: View) -> Tensor:
        tensor = self._buffers[view.buffer]
        if view.width:
            tensor = tensor[:, view.start : view.start + view.width]
        if view.heads:
            tensor = torch.unflatten(tensor, 1, (view.heads, -1))
        self[view] = tensor
        return tensor

    def calls(self, bound: Sequence[Bound]) -> list[Call]:
        return [Call(op, tuple(map(self.__getitem__, arguments))) for op, arguments in bound]


class Binder:
    """Reads weights and hands them to their kernels, one op at a time."""

    def __init__(
        self,
        layout: ModelLayout,
        picker: KernelPicker,
        weights: Weights,
        max_model_len: int,
        progress: Progress | None,
        links: RankLinks | None,
        host: HostExperts | None = None,
    ) -> None:
        self._picker, self._weights, self._max_model_len = picker, weights, max_model_len
        self._progress, self._links, self._host = progress, links, host
        self._loaded_bytes = 0
        self._total_bytes = sum(matrix.bytes for matrix in layout.matrices())
        #: Ops without weights of their own, which serve every layer.
        self.shared: BoundOps = {}

    def bind(self, ops: Sequence[Op]) -> list[Bound]:
        """A matrix that several of these ops use is read once, and kept only until the last."""
        held: dict[Constant, Any] = {}
        bound = []
        for index, op in enumerate(ops):
            bound.append(Bound(self._bind(op, held), op.arguments))
            later = {constant for each in ops[index + 1 :] for constant in each.constants}
            held = {constant: value for constant, value in held.items() if constant in later}
        return bound

    def _bind(self, op: Op, held: dict[Constant, Any]) -> BoundOp:
        if op.what is Glue.ALL_REDUCE:
            assert self._links is not None
            return self._links.all_reduce
        if op.on_host:
            assert self._host is not None
            if not isinstance(op.what, ExpertsProblem):
                return self._host.send
            constants = (self._load(constant, self._host.weights) for constant in op.constants)
            return self._host.bind(op.what, *constants)
        if isinstance(op.what, Glue):
            return partial(getattr(glue, op.what.name.lower()), *op.constants)
        key = op.what, op.constants
        if key in self.shared:
            return self.shared[key]
        held.update({c: self._load(c, self._weights) for c in op.constants if c not in held})
        bound = self._picker.bind(op.what, *(held[constant] for constant in op.constants))
        if all(isinstance(constant, RopeTable) for constant in op.constants):
            self.shared[key] = bound
        return bound

    def _load(self, constant: Constant, weights: Weights) -> Any:
        if isinstance(constant, Matrix):
            each = [self._read(matrix, weights) for matrix in constant.each()]
            return each if constant.experts else each[0]
        if isinstance(constant, ColumnOrder):
            return weights.column_order(constant.matrix)
        if isinstance(constant, Vector):
            return weights.vector(constant)
        if isinstance(constant, RopeTable):
            return rotary_table(*constant, self._max_model_len)
        return constant

    def _read(self, matrix: Matrix, weights: Weights) -> Weight:
        weight = weights.matrix(matrix)
        self._loaded_bytes += matrix.bytes
        if self._progress:
            self._progress(self._loaded_bytes, self._total_bytes)
        return weight
