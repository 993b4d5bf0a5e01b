"""The decoder: binds a kernel to each weight, and lists the calls of a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from accel.models.layout import LayerLayout, Matrix, ModelLayout
from accel.models.rope import rotary_table
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, BoundOp, Call, Weight

#: Told the bytes of weights loaded so far, and of all of them.
Progress = Callable[[int, int], None]
#: One layer's key cache and value cache.
LayerCache = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class _Layer:
    attention_norm: BoundOp
    qkv: BoundOp
    attention_out: BoundOp
    mlp_norm: BoundOp
    gate_up: BoundOp
    down: BoundOp


class Decoder:
    """A loaded model. It holds no device code and no state between steps."""

    def __init__(
        self,
        layout: ModelLayout,
        picker: KernelPicker,
        weights: Weights,
        max_model_len: int,
        progress: Progress | None = None,
    ) -> None:
        self.layout = layout
        binder = _Binder(layout, picker, weights, progress)
        # The largest tensors come first, while there is the most room for their conversion.
        self._embedding, self.head = binder.embedding_and_head()
        self._layers = [binder.layer(layer) for layer in layout.layers]
        self._final_norm = binder.norm(layout.final_norm)
        table = rotary_table(layout.spec.rope, layout.spec.head_dim, max_model_len)
        self._rotary = picker.bind(layout.rotary, table)
        self._attention = picker.bind(layout.attention)
        self._activation = picker.bind(layout.activation)

    def calls(
        self,
        token_ids: Tensor,
        batch: Batch,
        buffers: Mapping[str, Tensor],
        caches: Sequence[LayerCache],
    ) -> list[Call]:
        """The calls that turn tokens into the head's input, which ends up in `buffers["normed"]`.

        `buffers` are those of `ModelLayout.buffer_widths`, with one row for each token.
        """
        layout = self.layout
        residual, normed, update = buffers["residual"], buffers["normed"], buffers["update"]
        qkv, attended = buffers["qkv"], buffers["attended"]
        gate_up, activated = buffers["gate_up"], buffers["activated"]
        split = qkv.split([layout.query_width, layout.kv_width, layout.kv_width], dim=1)
        query, key, value, attended_heads = (
            part.unflatten(1, (-1, layout.spec.head_dim)) for part in (*split, attended)
        )

        calls = [Call(self._embedding, (token_ids, residual))]
        # Each block's output is added to the residual by the norm that follows it.
        pending: Tensor | None = None
        for layer, cache in zip(self._layers, caches, strict=True):
            calls += [
                Call(layer.attention_norm, (residual, pending, normed)),
                Call(layer.qkv, (normed, qkv)),
                Call(self._rotary, (query, key, value, *cache, batch)),
                Call(self._attention, (query, *cache, batch, attended_heads)),
                Call(layer.attention_out, (attended, update)),
                Call(layer.mlp_norm, (residual, update, normed)),
                Call(layer.gate_up, (normed, gate_up)),
                Call(self._activation, (gate_up, activated)),
                Call(layer.down, (activated, update)),
            ]
            pending = update
        return [*calls, Call(self._final_norm, (residual, pending, normed))]


class _Binder:
    """Reads one weight at a time and hands it to its kernel."""

    def __init__(
        self, layout: ModelLayout, picker: KernelPicker, weights: Weights, progress: Progress | None
    ) -> None:
        self._layout, self._picker, self._weights = layout, picker, weights
        self._progress = progress
        self._loaded_bytes = 0
        self._total_bytes = sum(matrix.bytes for matrix in layout.matrices())

    def embedding_and_head(self) -> tuple[BoundOp, BoundOp]:
        layout = self._layout
        table = self._read(layout.embedding)
        embedding = self._picker.bind(layout.lookup, table)
        return embedding, self.linear(layout.head, table if layout.spec.tied_embeddings else None)

    def layer(self, layer: LayerLayout) -> _Layer:
        return _Layer(
            attention_norm=self.norm(layer.attention_norm),
            qkv=self.linear(layer.qkv),
            attention_out=self.linear(layer.attention_out),
            mlp_norm=self.norm(layer.mlp_norm),
            gate_up=self.linear(layer.gate_up),
            down=self.linear(layer.down),
        )

    def norm(self, name: str) -> BoundOp:
        problem = self._layout.norm
        return self._picker.bind(problem, self._weights.vector(name, problem.width))

    def linear(self, matrix: Matrix, weight: Weight | None = None) -> BoundOp:
        bias = None
        if matrix.bias:
            modules = matrix.modules.items()
            bias = torch.cat([self._weights.vector(f"{name}.bias", n) for name, n in modules])
        return self._picker.bind(self._layout.linear(matrix), weight or self._read(matrix), bias)

    def _read(self, matrix: Matrix) -> Weight:
        weight = self._weights.matrix(matrix)
        self._loaded_bytes += matrix.bytes
        if self._progress:
            self._progress(self._loaded_bytes, self._total_bytes)
        return weight
