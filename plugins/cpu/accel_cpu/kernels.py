"""The native kernels on offer, and what each cannot run."""

from __future__ import annotations

from collections.abc import Iterator

from accel.spi import (
    AccelError,
    Device,
    EmbeddingProblem,
    Kernel,
    LinearProblem,
    PagedProblem,
    Problem,
    Reason,
    RotaryProblem,
    lazy,
)
from accel_cpu import backend, library

NAME = "native"
_FEATURES = {LinearProblem.op: frozenset({"bias"})}


def objections(problem: Problem, device: Device) -> Iterator[Reason]:
    try:
        library.load().chosen()
    except AccelError as error:
        yield from error.findings
    if problem.dtype != "float32":
        yield f"computes in float32, not {problem.dtype}"
    if isinstance(problem, EmbeddingProblem | LinearProblem):
        if problem.format not in library.FORMATS:
            yield f"does not read {problem.format} weights"
    elif isinstance(problem, PagedProblem):
        yield from _paged_objections(problem)


def _paged_objections(problem: PagedProblem) -> Iterator[Reason]:
    if problem.cache_dtype not in library.CACHE_DTYPES:
        yield f"does not read a {problem.cache_dtype} cache"
    if isinstance(problem, RotaryProblem):
        if problem.head_dim % 2:
            yield f"needs an even head size, not {problem.head_dim}"
        return
    if problem.head_dim > library.MAX_HEAD_DIM:
        yield f"takes heads of up to {library.MAX_HEAD_DIM} values, not {problem.head_dim}"
    if problem.heads % problem.kv_heads:
        yield f"cannot share {problem.kv_heads} KV heads evenly among {problem.heads} heads"


KERNELS = tuple(
    Kernel(
        name=NAME,
        op=op,
        backend=backend.NAME,
        bind=lazy(f"accel_cpu.ops:{op.capitalize()}"),
        objections=objections,
        features=_FEATURES.get(op, frozenset()),
        capturable=True,
    )
    for op in library.OPS
)
