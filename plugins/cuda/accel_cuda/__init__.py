"""The CUDA backend: NVIDIA cards, with no nvcc and nothing to build."""

from collections.abc import Iterable

from accel.spi import Backend, Checks, Kernel, Overlap, hookimpl, lazy

ACCEL_API_VERSION = 1

_PRIORITY = 100


@hookimpl
def accel_backends() -> Iterable[Backend]:
    from accel_cuda import runtime

    yield Backend(
        name="cuda",
        priority=_PRIORITY,
        discover=lazy("accel_cuda.discovery:discover"),
        context=runtime.context,
        free_memory=runtime.free_memory,
        replay=runtime.REPLAY,
        overlap=Overlap(
            pinned=lazy("accel.kernels.overlap:pinned"),
            record_event=lazy("accel.kernels.overlap:record_event"),
        ),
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
