"""The CUDA runtime, through torch: the device's context, its free memory and CUDA graphs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial

from accel.spi import Device, Replay, lazy


def context(device: Device) -> AbstractContextManager[object]:
    """Makes the card current in this thread: Triton launches on whichever one is."""
    import torch

    current: AbstractContextManager[object] = torch.cuda.device(device.torch_device)
    return current


def free_memory(device: Device) -> int:
    import torch

    # The driver counts the blocks that torch keeps for reuse as taken.
    torch.cuda.empty_cache()
    free, _total = torch.cuda.mem_get_info(device.torch_device)
    return free


REPLAY = Replay(
    record=partial(
        lazy("accel.kernels.graphs:record_graph"),
        graph_class="CUDAGraph",
        # By default a CUDA call in any other thread, such as NCCL's watchdog, ends the capture.
        capture_error_mode="thread_local",
    )
)
