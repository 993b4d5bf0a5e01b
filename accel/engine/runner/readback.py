"""Brings all that a step returns to the host in one copy."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from accel.spi import Device, Event, Overlap

#: Gives a tensor's values, once its `Readback` has been waited for.
Later = Callable[[], NDArray[np.float32]]


class Readback:
    """Call `add` and then `start` in the device's context; `ready` and `wait` need none."""

    def __init__(self, device: Device, overlap: Overlap | None) -> None:
        self._device, self._overlap = device, overlap
        self._parts: list[Tensor] = []
        self._packed: Tensor | None = None
        self._event: Event | None = None
        self._values: list[NDArray[np.float32]] = []

    def add(self, tensor: Tensor) -> Later:
        """Of the tensor as it is now. Everything becomes float32, which holds any token id."""
        if tensor.is_cpu:  # NumPy copies a few values in a fraction of torch's time
            readable = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            values = readable.numpy().astype(np.float32)
            return lambda: values
        self._parts.append(tensor.to(torch.float32, copy=True))
        return partial(self._values.__getitem__, len(self._parts) - 1)

    def start(self) -> None:
        if self._parts:
            packed = torch.cat([part.flatten() for part in self._parts])
            if self._overlap:
                pinned = self._overlap.pinned(packed.nbytes, self._device).view(torch.float32)
                self._packed = pinned.copy_(packed, non_blocking=True)
            else:
                self._packed = packed.cpu()
        if self._overlap:
            self._event = self._overlap.record_event(self._device)

    def ready(self) -> bool:
        return self._event is None or self._event.query()

    def wait(self) -> None:
        if self._event:
            self._event.synchronize()
        if self._packed is None:
            return
        ends = list(itertools.accumulate(part.numel() for part in self._parts))
        flat = np.split(self._packed.numpy(), ends[:-1])
        self._values[:] = [v.reshape(p.shape) for v, p in zip(flat, self._parts, strict=True)]
