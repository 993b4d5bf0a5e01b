"""How fast a device reads its memory."""

from __future__ import annotations

import time
from collections.abc import Callable

import torch
from torch import Tensor

from accel.engine.runner.runner import on_device
from accel.lowbit.formats import DENSE_FORMATS
from accel.models.placement import HOST_DTYPE
from accel.planning.launch import LaunchPlan
from accel.registry.kernels import KernelPicker
from accel.spi import DTYPE_BYTES, Device, LinearProblem, Weight

#: Far more than a processor's caches hold, yet within what a memory plan leaves free.
_PROBE_BYTES = 2**28
_PROBE_COLUMNS = 4096
_PASSES = 4
_TRIES = 5


def device_bandwidth(plan: LaunchPlan, host: Device | None = None) -> float:
    """Bytes a second: the best that torch's sum or the backend's dense matmul reads.

    It is that of the plan's device, unless the `host` beside it is given.
    """
    device, dtype = (host, HOST_DTYPE) if host else (plan.device, plan.layout.precision.activations)
    rows = _PROBE_BYTES // (_PROBE_COLUMNS * DTYPE_BYTES[dtype])
    values = torch.ones(rows, _PROBE_COLUMNS, dtype=getattr(torch, dtype))
    weight = Weight(DENSE_FORMATS[dtype], rows, _PROBE_COLUMNS, {"values": values})
    problem = LinearProblem(
        dtype=dtype, format=weight.format.name, in_features=_PROBE_COLUMNS, out_features=rows
    )
    with on_device(plan.registry.backend(device.backend), device):
        linear = KernelPicker(plan.registry, device).bind(problem, weight, None)
        resident = weight.parts_on(device.torch_device)["values"]
        x, out = resident[:1].clone(), resident.new_empty(1, rows)

        def multiply() -> Tensor:
            linear(x, out)
            return out[0, 0]

        return _PROBE_BYTES / min(_best_seconds(multiply), _best_seconds(resident.sum))


def _best_seconds(read: Callable[[], Tensor]) -> float:
    timings = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        results = [read() for _ in range(_PASSES)]
        results[-1].item()  # waits for the device
        timings.append((time.perf_counter() - start) / _PASSES)
    return min(timings)
