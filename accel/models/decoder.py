"""The decoder: binds a kernel to each op of a layout, and lists the calls of a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from accel.models import glue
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
from accel.models.rope import rotary_table
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, BoundOp, Call, Problem, Weight

#: Told the bytes of weights loaded so far, and of all of them.
Progress = Callable[[int, int], None]


class RankLinks(Protocol):
    """A rank's ways to the others. Every tensor is contiguous and on the rank's device."""

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum in place over the ranks of this stage."""

    def receive(self, tensor: Tensor) -> None:
        """Fill from the stage before."""

    def send(self, tensor: Tensor) -> None:
        """Pass to the stage after. The tensor may be overwritten once this returns."""


class Bound(NamedTuple):
    op: BoundOp
    arguments: tuple[Argument, ...]


class Decoder:
    """A loaded shard of a model. It holds no device code and no state between steps."""

    def __init__(
        self,
        layout: ModelLayout,
        picker: KernelPicker,
        weights: Weights,
        max_model_len: int,
        progress: Progress | None = None,
        links: RankLinks | None = None,
    ) -> None:
        self.layout, self.links = layout, links
        binder = Binder(layout, picker, weights, max_model_len, progress, links)
        # The largest tensors come first, while there is the most room for their conversion.
        vocabulary = binder.bind([*layout.entry, *layout.head])
        self._entry, self._head = vocabulary[: len(layout.entry)], vocabulary[len(layout.entry) :]
        self._layers = [binder.bind(layer) for layer in layout.layers]
        self._exit = binder.bind(layout.exit)

    def calls(
        self,
        token_ids: Tensor,
        batch: Batch,
        buffers: Mapping[str, Tensor],
        caches: Sequence[Sequence[Tensor]],
    ) -> list[Call]:
        """The calls for every token. They end in the buffer `NORMED`, or in `RESIDUAL` where
        another stage follows.

        `buffers` are those of the layout, with one row for each token; `caches` are each layer's.
        """
        values = Values(buffers, {Input.TOKEN_IDS: token_ids, Input.BATCH: batch})
        calls = values.calls(self._entry)
        for layer, cache in zip(self._layers, caches, strict=True):
            values.update(zip((Input.KEY_CACHE, Input.VALUE_CACHE), cache, strict=False))
            calls += values.calls(layer)
        return calls + values.calls(self._exit)

    def head_calls(self, hidden: Tensor, logits: Tensor) -> list[Call]:
        return Values({LAST_HIDDEN: hidden, LOGITS: logits}, {}).calls(self._head)


class Values(dict[Argument, Any]):
    """The value of each argument in one step. A view is made once, when it is first needed."""

    def __init__(self, buffers: Mapping[str, Tensor], inputs: Mapping[Argument, Any]) -> None:
        super().__init__({None: None, **inputs})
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
    ) -> None:
        self._picker, self._weights, self._max_model_len = picker, weights, max_model_len
        self._progress, self._links = progress, links
        self._loaded_bytes = 0
        self._total_bytes = sum(matrix.bytes for matrix in layout.matrices())
        #: Ops without weights of their own, which serve every layer.
        self._shared: dict[tuple[Problem, tuple[Constant, ...]], BoundOp] = {}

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
        if isinstance(op.what, Glue):
            return partial(getattr(glue, op.what.name.lower()), *op.constants)
        key = op.what, op.constants
        if key in self._shared:
            return self._shared[key]
        held.update({c: self._load(c) for c in op.constants if c not in held})
        bound = self._picker.bind(op.what, *(held[constant] for constant in op.constants))
        if all(isinstance(constant, RopeTable) for constant in op.constants):
            self._shared[key] = bound
        return bound

    def _load(self, constant: Constant) -> Any:
        if isinstance(constant, Matrix):
            weights = [self._read(matrix) for matrix in constant.each()]
            return weights if constant.experts else weights[0]
        if isinstance(constant, ColumnOrder):
            return self._weights.column_order(constant.matrix)
        if isinstance(constant, Vector):
            return self._weights.vector(constant)
        if isinstance(constant, RopeTable):
            return rotary_table(*constant, self._max_model_len)
        return constant

    def _read(self, matrix: Matrix) -> Weight:
        weight = self._weights.matrix(matrix)
        self._loaded_bytes += matrix.bytes
        if self._progress:
            self._progress(self._loaded_bytes, self._total_bytes)
        return weight
