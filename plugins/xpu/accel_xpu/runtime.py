"""The XPU runtime, through torch: the device's context, its free memory and XPU graphs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from accel.spi import Call, Device, Finding, LaunchError, version_tuple

GRAPHS_NEED = (2, 11)


def torch_is_older(device: Device, needed: tuple[int, int]) -> str | None:
    """The objection of something that came with a later torch."""
    found = device.details["torch"]
    if version_tuple(found) >= needed:
        return None
    return "needs torch {}.{}, and this is {}".format(*needed, found)


def torch_devices() -> list[Any]:
    """The properties of each of torch's XPU devices."""
    import torch

    # Until it starts the runtime, torch counts devices without regard to the selector.
    if torch.xpu.is_available():
        torch.xpu.init()
    return [torch.xpu.get_device_properties(index) for index in range(torch.xpu.device_count())]


@functools.cache
def _confirm(index: int, name: str) -> None:
    """A launch learns its devices from Level Zero alone, so torch has the last word here."""
    names = [properties.name for properties in torch_devices()]
    if names[index : index + 1] != [name]:
        seen = ", ".join(names) or "no XPU device"
        message = f"Level Zero has {name} as xpu:{index}, and torch sees {seen}."
        fix = "Run `accel doctor --device xpu`."
        raise LaunchError(Finding.error("torch-xpu-unavailable", message, fix))


def context(device: Device) -> AbstractContextManager[object]:
    """Makes the GPU current in this thread: oneDNN and Triton run on whichever one is."""
    import torch

    _confirm(device.index, device.name)
    current: AbstractContextManager[object] = torch.xpu.device(device.index)
    return current


def free_memory(device: Device) -> int:
    import torch

    torch.xpu.empty_cache()
    # Some drivers cannot say what is free, and others give a figure that never falls.
    total: int = torch.xpu.get_device_properties(device.index).total_memory
    free = total - torch.xpu.memory_reserved(device.index)
    with contextlib.suppress(RuntimeError):
        free = min(free, torch.xpu.mem_get_info(device.index)[0])
    return free


def graph_objection(device: Device) -> str | None:
    return torch_is_older(device, GRAPHS_NEED)


def record(calls: Sequence[Call], device: Device) -> Callable[[], None]:
    from accel.kernels.graphs import record_graph

    return record_graph(calls, device, "XPUGraph")
