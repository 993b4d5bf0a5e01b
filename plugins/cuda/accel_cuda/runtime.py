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


def prompt_tokens(device: Device) -> int:
    """A slower card hides the host's time in shorter steps, and takes longer to record each."""
    major, _minor = device.details["capability"]
    return 2048 if major >= 9 else 512 if major == 8 else 128


REPLAY = Replay(
    prompt_tokens=prompt_tokens,
    record=partial(
        lazy("accel.kernels.graphs:record_graph"),
        graph_class="CUDAGraph",
        # By default a CUDA call in any other thread, such as NCCL's watchdog, ends the capture.
        capture_error_mode="thread_local",
    ),
)
