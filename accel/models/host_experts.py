"""Runs experts on the host, between the device's ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from accel.models.glue import routed_parts
from accel.models.layout import ModelLayout
from accel.models.placement import FROM_HOST, HOST_DTYPE, TO_HOST
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.spi import DTYPE_BYTES, Backend, Batch, BoundOp, Device, Event, ExpertsProblem


@dataclass(frozen=True, eq=False)
class HostOp:
    """A bound op that no device graph can hold."""

    run: Callable[..., None]

    def __call__(self, *arguments: object) -> None:
        self.run(*arguments)


class HostExperts:
    """One rank's kernels and weights on the host, and the two buffers through which rows cross.

    The host writes a buffer only after it has waited for a copy that the device queued behind its
    last use of that buffer, so all layers share one for each direction.
    """

    def __init__(
        self,
        layout: ModelLayout,
        picker: KernelPicker,
        weights: Weights,
        backend: Backend,
        device: Device,
        max_tokens: int,
    ) -> None:
        """`picker` and `weights` are the host's. `backend` and `device` run the other ops."""
        self.picker, self.weights = picker, weights
        self._overlap, self._device = backend.overlap, device
        self._inputs, self._outputs = (
            self._new_buffer(max_tokens, layout.buffers()[name][0]) for name in (TO_HOST, FROM_HOST)
        )
        self._tokens = 0
        self._arrived: Event | None = None
        self.send = HostOp(self._send)

    def bind(self, problem: ExpertsProblem, *constants: object) -> HostOp:
        return HostOp(partial(self._compute, problem, self.picker.bind(problem, *constants)))

    def _new_buffer(self, rows: int, width: int) -> Tensor:
        size = rows * width * DTYPE_BYTES[HOST_DTYPE]
        if self._overlap:
            memory = self._overlap.pinned(size, self._device)
        else:
            memory = torch.empty(size, dtype=torch.uint8, device="cpu")
        return memory.view(getattr(torch, HOST_DTYPE)).view(rows, width)

    def _send(self, packed: Tensor, batch: Batch) -> None:
        # A graph's padding is free on the device, but here each row would read experts of its own.
        sequences = sum(map(bool, batch.host_context_lens))
        self._tokens = tokens = batch.host_query_starts[sequences]
        rows = self._inputs[:tokens, : packed.shape[1]]
        rows.copy_(packed[:tokens], non_blocking=self._overlap is not None)
        self._arrived = self._overlap.record_event(self._device) if self._overlap else None

    def _compute(self, problem: ExpertsProblem, experts: BoundOp, result: Tensor) -> None:
        if not (tokens := self._tokens):
            return
        inputs = routed_parts(self._inputs[:tokens], problem.width, problem.top_k)
        out, target = self._outputs[:tokens, : problem.width], result[:tokens]
        if self._arrived:
            self._arrived.synchronize()
        experts(*inputs, out)
        target.copy_(out, non_blocking=self._overlap is not None)
