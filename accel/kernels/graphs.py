"""Records a step in one of torch's device graphs, for any backend whose torch module has them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch

from accel.kernels.collector import collector_paused
from accel.spi import Call, Device, Finding, LaunchError, run_calls
from accel.spi.text import exception_text

__all__ = ["record_graph"]


@dataclass(frozen=True, eq=False)
class _Recording:
    graph: Any
    #: A graph holds bare addresses, so the tensors behind them have to live as long as it does.
    calls: tuple[Call, ...]

    def __call__(self) -> None:
        self.graph.replay()


#: The live recordings of each device. A memory pool ends with the last graph that uses it.
_recordings: defaultdict[str, WeakSet[_Recording]] = defaultdict(WeakSet)


@functools.cache
def _capture_stream(torch_device: str) -> Any:
    """One for each device: torch reuses a pool's memory only on the stream that first took it."""
    return torch.get_device_module(torch_device).Stream(torch_device)


def record_graph(
    calls: Sequence[Call], device: Device, graph_class: str, **capture_options: Any
) -> Callable[[], None]:
    """A `Replay.record`. `graph_class` names a class in the torch module of the device's type."""
    runtime = torch.get_device_module(device.torch_device)
    stream = _capture_stream(device.torch_device)
    # Graphs run one at a time and leave nothing in their temporaries, so one pool serves all.
    sibling = next(iter(_recordings[device.torch_device]), None)
    pool = sibling.graph.pool() if sibling else None
    graph = getattr(runtime, graph_class)()
    # A first run compiles and loads kernels, which a capture must not. It stays off the capture
    # stream, so that the BLAS takes that stream's workspace from the graphs' pool: torch frees the
    # workspace when any graph is destroyed, and only the pool keeps it there for the others.
    run_calls(calls)
    started, cause = False, None
    try:
        with (
            # torch's capture does not go back to the usual stream when it fails, so this does.
            runtime.stream(stream),
            # Collecting an earlier model would destroy its graphs, which ends a capture.
            collector_paused(),
            runtime.graph(graph, pool=pool, stream=stream, **capture_options),
        ):
            started = True
            try:
                run_calls(calls)
            except Exception as error:  # ending the capture would hide it behind its own
                cause = error
    except Exception as error:
        if not started:
            raise
        # torch 2.11's allocator then takes the capture to be under way for good, and aborts later.
        raise LaunchError(_broken_capture(device, cause or error)) from cause or error
    if cause:
        raise cause
    recording = _Recording(graph, tuple(calls))
    _recordings[device.torch_device].add(recording)
    return recording


def _broken_capture(device: Device, cause: Exception) -> Finding:
    return Finding.error(
        "graph-capture-failed",
        f"Recording a graph on {device.label} failed, and left torch unable to go on: "
        f"{exception_text(cause).splitlines()[0].rstrip('.')}.",
        "Pass --enforce-eager.",
    )
