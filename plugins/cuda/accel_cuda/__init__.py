"""The CUDA backend: NVIDIA cards, with no nvcc and nothing to build."""

from collections.abc import Iterable

from accel import toolkit
from accel.spi import Backend, Checks, Kernel, hookimpl, lazy

ACCEL_API_VERSION = 1

_PRIORITY = 100


@hookimpl
def accel_backends() -> Iterable[Backend]:
    from accel_cuda import runtime

    yield Backend(
        name="cuda",
        priority=_PRIORITY,
        discover=lazy("accel_cuda.discovery:discover"),
        context=toolkit.device_context,
        free_memory=toolkit.free_memory,
        replay=runtime.REPLAY,
        overlap=toolkit.OVERLAP,
        collective_plan=lazy("accel_cuda.nccl:collective_plan"),
    )


@hookimpl
def accel_kernels() -> Iterable[Kernel]:
    from accel_cuda.kernels import kernels

    return kernels()


@hookimpl
def accel_checks() -> Iterable[Checks]:
    from accel_cuda.checks import CHECKS

    return CHECKS
