"""Kernels in plain torch, which any GPU backend can offer. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Iterator

from accel.lowbit.formats import DENSE_DTYPES
from accel.spi import Device, Kernel, LinearProblem, Reason, lazy

#: Below a backend's own kernels and Triton's.
PRIORITY = 10
#: The `Kernel.layout` of kernels that read weights in their portable form, and of attention.
PORTABLE_LAYOUT = "portable"

_TORCH_OPS = ("embedding", "norm", "activation", "rotary", "sample")


def portable_kernels(backend: str) -> list[Kernel]:
    """A kernel for every op and every format, with which a backend needs no other."""
    linear = [
        Kernel(
            name=name,
            op="linear",
            backend=backend,
            bind=lazy(f"{__name__}.linear:bind_{name.removeprefix('torch-')}"),
            objections=objections,
            features=frozenset({"bias"}),
            priority=PRIORITY,
            capturable=True,
            layout=PORTABLE_LAYOUT,
        )
        for name, objections in (("torch-dense", _not_dense), ("torch-tiles", nothing_to_expand))
    ]
    attention = Kernel(
        name="torch-sdpa",
        op="attention",
        backend=backend,
        bind=lazy(f"{__name__}.attention:bind_attention"),
        priority=PRIORITY,
        layout=PORTABLE_LAYOUT,
    )
    others = [
        Kernel(
            name="torch",
            op=op,
            backend=backend,
            bind=lazy(f"{__name__}.ops:bind_{op}"),
            priority=PRIORITY,
            capturable=True,
        )
        for op in _TORCH_OPS
    ]
    return [*linear, attention, *others]


def _is_dense(problem: LinearProblem) -> bool:
    """The weights are stored in the dtype of the activations."""
    return DENSE_DTYPES.get(problem.format) == problem.dtype


def _not_dense(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    if not _is_dense(problem):
        yield f"needs {problem.dtype} weights, and these are {problem.format}"


def nothing_to_expand(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    """The objection of a kernel that expands tiles of a weight for a dense product."""
    if _is_dense(problem):
        yield f"has nothing to expand in {problem.format} weights"
