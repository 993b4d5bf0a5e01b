"""Every op in plain torch: the oracle for other kernels, and the fallback on any device."""

from accel.spi import Kernel, Problem, lazy

NAME = "reference"


def reference_kernel(problem: Problem, backend: str) -> Kernel:
    """The kernel that defines the problem's op, and so has all of its features."""
    return Kernel(
        name=NAME,
        op=problem.op,
        backend=backend,
        bind=lazy(f"accel.kernels.ops.{problem.op}:bind_{problem.op}"),
        features=problem.features,
    )
