"""An `Overlap`'s two functions, for any backend whose torch module has events."""

from __future__ import annotations

import torch
from torch import Tensor

from accel.spi import Device, Event


def pinned(size: int, device: Device) -> Tensor:
    # torch keeps freed pinned blocks for reuse, so only the first steps ask the driver.
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def record_event(device: Device) -> Event:
    event = torch.get_device_module(device.torch_device).Event()
    event.record()
    recorded: Event = event
    return recorded
