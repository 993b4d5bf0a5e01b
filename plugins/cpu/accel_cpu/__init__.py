"""The CPU backend. Importing it loads neither torch nor the native library."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from accel.spi import Backend, Checks, Kernel, Probe, Replay, hookimpl, lazy
from accel_cpu import backend, kernels

ACCEL_API_VERSION = 1

#: Any other backend that has a device is the better choice.
_PRIORITY = -100


@hookimpl
def accel_backends() -> Iterable[Backend]:
    return [
        Backend(
            name=backend.NAME,
            discover=backend.discover,
            priority=_PRIORITY,
            free_memory=backend.free_memory,
            loading=lazy("accel_cpu.memory:reserved"),
            replay=Replay(record=lazy("accel_cpu.replay:record"), any_step=True),
            collective_plan=backend.collective_plan,
        )
    ]


@hookimpl
def accel_kernels() -> Iterable[Kernel]:
    return kernels.KERNELS


@hookimpl
def accel_checks() -> Iterable[Checks]:
    probe = Probe(name=backend.PROBE, target="accel_cpu.machine:probe", isolated=False)
    signatures = Path(__file__).with_name("signatures.yaml")
    return [Checks(backend=backend.NAME, probes=(probe,), signature_files=(signatures,))]
