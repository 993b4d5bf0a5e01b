"""The CUDA runtime, through torch: the device's context, its free memory and CUDA graphs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from accel.spi import Call, Device, Replay, run_calls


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


@dataclass(frozen=True, eq=False)
class _Recording:
    graph: Any
    #: A graph holds bare addresses, so the tensors behind them have to live as long as it does.
    calls: tuple[Call, ...]

    def __call__(self) -> None:
        self.graph.replay()


#: The live recordings of each card. A memory pool ends with the last graph that uses it.
_recordings: defaultdict[str, WeakSet[_Recording]] = defaultdict(WeakSet)


@functools.cache
def _capture_stream(torch_device: str) -> Any:
    """One for each card: torch reuses a pool's memory only on the stream that first took it."""
    import torch

    return torch.cuda.Stream(torch_device)  # type: ignore[no-untyped-call]


def _record(calls: Sequence[Call], device: Device) -> Callable[[], None]:
    import torch

    stream, usual = _capture_stream(device.torch_device), torch.cuda.current_stream()
    # A first run compiles kernels and gives cuBLAS its workspace, which a capture must not do.
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        run_calls(calls)
    usual.wait_stream(stream)

    # Graphs run one at a time and leave nothing in their temporaries, so one pool serves all.
    sibling = next(iter(_recordings[device.torch_device]), None)
    pool = sibling.graph.pool() if sibling else None
    graph = torch.cuda.CUDAGraph()
    # By default a CUDA call in any other thread, such as NCCL's watchdog, would end the capture.
    with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
        run_calls(calls)
    recording = _Recording(graph, tuple(calls))
    _recordings[device.torch_device].add(recording)
    return recording


REPLAY = Replay(record=_record)
