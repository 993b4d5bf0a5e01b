"""Parts of a `Backend`, for a device whose torch module is like `torch.cuda`.

Importing this does not import torch. `accel.toolkit.binding` has the parts of a kernel.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from accel.spi import Device, Event, Overlap

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["OVERLAP", "device_context", "free_memory"]


def _module(device: Device) -> Any:
    import torch

    return torch.get_device_module(device.torch_device)


def device_context(device: Device) -> AbstractContextManager[object]:
    """A `Backend.context`. Triton launches on whichever device is current in its thread."""
    current: AbstractContextManager[object] = _module(device).device(device.torch_device)
    return current


def free_memory(device: Device) -> int:
    """A `Backend.free_memory`."""
    # The driver counts the blocks that torch keeps for reuse as taken.
    _module(device).empty_cache()
    free: int = _module(device).mem_get_info(device.torch_device)[0]
    return free


def _pinned(size: int, device: Device) -> Tensor:
    import torch

    # torch keeps freed pinned blocks for reuse, so only the first steps ask the driver.
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def _record_event(device: Device) -> Event:
    event = _module(device).Event()
    event.record()
    recorded: Event = event
    return recorded


#: A `Backend.overlap`.
OVERLAP = Overlap(pinned=_pinned, record_event=_record_event)
