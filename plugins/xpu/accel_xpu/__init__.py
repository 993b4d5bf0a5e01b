"""The backend for Intel GPUs. Importing it loads neither torch nor a driver."""

from __future__ import annotations

from collections.abc import Iterable

from accel import toolkit
from accel.spi import Backend, Checks, Kernel, Replay, hookimpl, lazy

ACCEL_API_VERSION = 1
NAME = "xpu"
#: Above the CPU, and below CUDA, since an NVIDIA card often sits beside Intel's integrated GPU.
PRIORITY = 50


@hookimpl
def accel_backends() -> Iterable[Backend]:
    yield Backend(
        name=NAME,
        priority=PRIORITY,
        discover=lazy("accel_xpu.discovery:discover"),
        context=lazy("accel_xpu.runtime:context"),
        free_memory=lazy("accel_xpu.runtime:free_memory"),
        replay=Replay(
            record=lazy("accel_xpu.runtime:record"),
            objection=lazy("accel_xpu.runtime:graph_objection"),
            # Across cards, graphs are reported to give wrong text under load, with no error.
            several_devices=False,
        ),
        overlap=toolkit.OVERLAP,
        collective_plan=lazy("accel_xpu.oneccl.plan:collective_plan"),
    )


@hookimpl
def accel_kernels() -> Iterable[Kernel]:
    from accel_xpu.kernels import kernels

    return kernels()


@hookimpl
def accel_checks() -> Iterable[Checks]:
    from accel_xpu.checks import CHECKS

    yield CHECKS
