"""CUDA graphs, through torch."""

from __future__ import annotations

from functools import partial

from accel.spi import Device, Replay, lazy
from accel_cuda.capability import AMPERE, HOPPER, capability_of


def prompt_tokens(device: Device) -> int:
    """A slower card hides the host's time in shorter steps, and takes longer to record each."""
    capability = capability_of(device)
    return 2048 if capability >= HOPPER else 512 if capability >= AMPERE else 128


REPLAY = Replay(
    prompt_tokens=prompt_tokens,
    record=partial(
        lazy("accel.kernels.graphs:record_graph"),
        graph_class="CUDAGraph",
        # By default a CUDA call in any other thread, such as NCCL's watchdog, ends the capture.
        capture_error_mode="thread_local",
    ),
)
