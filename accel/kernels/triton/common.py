"""What the Triton kernels share.

They all keep three rules. An offset that grows with a weight, the cache or the batch is int64. A
number that changes from step to step is never specialized on, so that no step waits for the
compiler. No program reads what another of the same launch writes, so results never vary.

Triton 3.4, which comes with torch 2.8, cannot compile a function that calls itself, and its `min`
and `max` of two constants are no constants.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial

import triton
import triton.language as tl

#: `tl.dot` takes nothing narrower.
MIN_DOT_SIZE = 16
#: A product cuts its columns into at most this many splits.
MOST_SUM_SPLITS = 8
_MOST_SUM_SPLITS = tl.constexpr(MOST_SUM_SPLITS)

_MOST_COMPILERS = 16
_compiles_only = ContextVar("compiles_only", default=False)

_SERIES_REACH = tl.constexpr(0.125)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """`total + left @ right`, summed in float32."""
    if INTERPRETED:
        # The interpreter multiplies the bits of bfloat16 values as if they were integers.
        left, right = left.to(tl.float32), right.to(tl.float32)
    # By default float32 inputs would be rounded to 10 bits.
    return tl.dot(left, right, total, input_precision="ieee")


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask=mask)


@triton.jit
def summed(
    partials: tl.tensor, bias: tl.tensor, splits: tl.tensor, rows: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Some rows of a product, from `[splits, tokens, width]`. The grid goes by token first."""
    total = tl.zeros(rows.shape, tl.float32)
    for split in tl.static_range(_MOST_SUM_SPLITS):
        start = partials + (split * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * width
        total += tl.load(start + rows, mask=rows < tl.where(split < splits, width, 0), other=0.0)
    if bias is not None:
        total += tl.load(bias + rows, mask=rows < width, other=0.0)
    return total


@triton.jit
def soft_cap(values: tl.tensor, cap: tl.tensor) -> tl.tensor:
    """`cap * tanh(values / cap)`. Triton has no tanh that every backend shares."""
    x = values / cap
    # Near 0 the subtraction would cancel, so tanh's series stands in.
    near = x * (1.0 - x * x * (1.0 / 3.0 - x * x * (2.0 / 15.0)))
    return cap * tl.where(tl.abs(x) < _SERIES_REACH, near, 2.0 * tl.sigmoid(2.0 * x) - 1.0)


def over(kernel: triton.JITFunction, *grid: int) -> Callable[..., object]:
    """The kernel, ready to launch on a grid. Only the first dimension may exceed 65,535."""
    # Triton's default for fusing a product with a sum differs between its versions.
    if _compiles_only.get():
        return partial(kernel.run, grid=grid, warmup=True, enable_fp_fusion=True)
    return partial(kernel[grid], enable_fp_fusion=True)


def compile_ahead(make_calls: Callable[[], None]) -> None:
    """A `Kernel.compile_ahead`. Triton 3.4 compiles one kernel at a time, at its first launch."""
    if triton.knobs.runtime.interpret or not hasattr(triton, "AsyncCompileMode"):
        return
    token = _compiles_only.set(True)
    try:
        # A kernel that does not compile fails again in its self-test, which reports it.
        with (
            ThreadPoolExecutor(min(_MOST_COMPILERS, len(os.sched_getaffinity(0)))) as threads,
            contextlib.suppress(Exception),
            triton.AsyncCompileMode(threads, ignore_errors=True),
        ):
            make_calls()
    finally:
        _compiles_only.reset(token)


def cdiv(length: int, step: int) -> int:
    """Triton's own is a wrapped function, which is slow to call on the host."""
    return -(-length // step)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
