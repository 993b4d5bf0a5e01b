"""transformers' forward on packed sequences, with its attention over the engine's paged cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from accel.models.caches import Cache, CacheGroup
from accel.models.foreign.interfaces import Halves, attending
from accel.models.foreign.layout import AttentionCall, attention_ops
from accel.models.precision import Precision
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, BoundOp, Call, Problem, run_calls
from accel.spi.steps import prepare_calls


class _Layer(NamedTuple):
    write: BoundOp
    attend: BoundOp
    keys: Cache
    values: Cache


class PagedForward:
    """The calls of the attention interface come in the survey's order, each with its own caches."""

    def __init__(
        self,
        halves: Halves,
        calls: Sequence[AttentionCall],
        precision: Precision,
        picker: KernelPicker,
    ) -> None:
        self._halves, self._dtype = halves, getattr(torch, precision.activations)
        self._layers: list[_Layer] = []
        bound: dict[Any, BoundOp] = {}
        for index, call in enumerate(calls):
            write, attend = attention_ops(precision, index, call)
            for problem in (write.what, attend.what):
                if isinstance(problem, Problem) and problem not in bound:
                    bound[problem] = picker.bind(problem)
            keys, values, _ = attend.arguments
            assert isinstance(keys, Cache) and isinstance(values, Cache)
            self._layers.append(_Layer(bound[write.what], bound[attend.what], keys, values))
        self.caches = [cache for layer in self._layers for cache in (layer.keys, layer.values)]

    def __call__(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> Tensor:
        uses = (
            Call(op, (batches[layer.keys.group],))
            for layer in self._layers
            for op in (layer.write, layer.attend)
        )
        run_calls(prepare_calls(uses))
        layers = iter(self._layers)

        def attend(
            module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *mask: Any, **options: Any
        ) -> Tensor:
            layer = next(layers)
            head_dim, batch = layer.keys.block_shape[-1], batches[layer.keys.group]
            held = caches[layer.keys], caches[layer.values]
            layer.write(None, self._rows(key, head_dim), self._rows(value, head_dim), *held, batch)
            rows = self._rows(query, head_dim)
            out = torch.empty_like(rows)
            layer.attend(rows, *held, batch, out)
            return out[None, :, :, : value.shape[-1]].to(query.dtype).contiguous()

        positions = next(iter(batches.values())).positions.long()[None]
        with attending(attend):
            hidden, _ = self._halves.body(token_ids.long(), position_ids=positions, use_cache=False)
        return hidden

    def _rows(self, heads: Tensor, head_dim: int) -> Tensor:
        """From `[1, heads, tokens, size]` to `[tokens, heads, head_dim]`."""
        rows = heads[0].transpose(0, 1).to(self._dtype)
        if padding := head_dim - rows.shape[-1]:
            rows = functional.pad(rows, (0, padding))
        return rows.contiguous()
