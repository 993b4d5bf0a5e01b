"""The XPU runtime, through torch: the device's context, its free memory and XPU graphs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from accel.spi import Call, Device, Finding, LaunchError
from accel.spi.validation import version_tuple

GRAPHS_NEED = (2, 11)


def torch_is_older(device: Device, needed: tuple[int, int]) -> str | None:
    """The objection of something that came with a later torch."""
    found = device.details["torch"]
    if version_tuple(found) >= needed:
        return None
    return "needs torch {}.{}, and this is {}".format(*needed, found)


def context(device: Device) -> AbstractContextManager[object]:
    """Makes the GPU current in this thread: oneDNN and Triton run on whichever one is."""
    import torch

    # A launch learns its devices from Level Zero alone, so torch has the last word here.
    names = [torch.xpu.get_device_name(index) for index in range(torch.xpu.device_count())]
    if names[device.index : device.index + 1] != [device.name]:
        raise LaunchError(
            Finding.error(
                "torch-xpu-unavailable",
                f"Level Zero has {device.name} as {device.label}, and torch "
                f"{torch.__version__} sees {', '.join(names) or 'no XPU device'}.",
                "Run `accel doctor --device xpu`.",
                found=names,
                needed=device.name,
            )
        )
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
