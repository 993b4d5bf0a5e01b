"""The kernels of the XPU backend, and what each asks of a GPU. This imports no torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

from accel.kernels import triton
from accel.kernels.portable import PRIORITY as PORTABLE_PRIORITY
from accel.kernels.portable import portable_kernels
from accel.lowbit.formats import ASYM_INT4, ASYM_INT4_G128, SYM_INT4, SYM_INT4_G128
from accel.spi import (
    AttentionProblem,
    Device,
    Kernel,
    LinearProblem,
    Problem,
    Reason,
    SparseAttentionProblem,
    lazy,
)
from accel_xpu import NAME, abilities
from accel_xpu.runtime import torch_is_older
from accel_xpu.vllm import vllm_kernels

INT4_NEEDS_TORCH = (2, 8)
#: Any other format would have to be quantized a second time to fit the op.
INT4_FORMATS = tuple(each.name for each in (SYM_INT4, SYM_INT4_G128, ASYM_INT4, ASYM_INT4_G128))
#: With larger heads, even the least tile of `tl.dot` spills.
DOT_MAX_HEAD_DIM = 128
#: IPEX pads any other head size, by copying the cache.
IPEX_HEAD_STEP = 64

_NATIVE_PRIORITY = triton.PRIORITY + 10
_VLLM_PRIORITY = _NATIVE_PRIORITY + 10
_IPEX_PRIORITY = PORTABLE_PRIORITY + 10
_TUNINGS_FILE = Path(__file__).with_name("tunings.yaml")


def kernels() -> list[Kernel]:
    int4 = Kernel(
        name="onednn-int4",
        op="linear",
        backend=NAME,
        bind=lazy("accel_xpu.int4:bind"),
        objections=_int4_objections,
        features=frozenset({"bias"}),
        priority=_NATIVE_PRIORITY,
        capturable=True,
        layout=abilities.ONEDNN_LAYOUT,
        checked_at_size=True,
    )
    ipex = [
        Kernel(
            name="ipex",
            op=op,
            backend=NAME,
            bind=lazy(f"accel_xpu.ipex:bind_{op}"),
            objections=_ipex_objections,
            priority=_IPEX_PRIORITY,
        )
        for op in ("attention", "norm", "activation", "rotary")
    ]
    shared = [
        *triton.triton_kernels(NAME, tunings, _triton_objections, _against_dot),
        *portable_kernels(NAME),
    ]
    return [int4, *ipex, *shared, *vllm_kernels(shared, _VLLM_PRIORITY)]


def tunings(device: Device) -> triton.Tunings:
    return _tunings("wide" if abilities.has_wide_sub_groups(device) else "narrow")


@functools.cache
def _tunings(profile: str) -> triton.Tunings:
    import yaml

    return triton.Tunings.from_data(yaml.safe_load(_TUNINGS_FILE.read_bytes())[profile])


def _int4_objections(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    yield from abilities.needs_formats(problem, INT4_FORMATS)
    yield from abilities.needs_xmx(problem, device)
    if too_old := torch_is_older(device, INT4_NEEDS_TORCH):
        yield too_old


def _triton_objections(problem: Problem, device: Device) -> Iterator[Reason]:
    if "triton" not in device.features:
        yield "needs the Triton of torch's XPU wheel, a C++ compiler and Level Zero's headers"


def _against_dot(problem: Problem, device: Device) -> Iterator[Reason]:
    """Without XMX, `tl.dot` is slow and spills tens of kilobytes for each thread."""
    yield from abilities.needs_wide_xmx(problem, device)
    size = problem.head_dim if isinstance(problem, AttentionProblem | SparseAttentionProblem) else 0
    if size > DOT_MAX_HEAD_DIM:
        yield f"needs a head size of at most {DOT_MAX_HEAD_DIM}, and this is {size}"


def _ipex_objections(problem: Problem, device: Device) -> Iterator[Reason]:
    if "ipex" not in device.features:
        yield "needs an intel-extension-for-pytorch for XPU that matches torch"
    if isinstance(problem, AttentionProblem):
        yield from abilities.needs_xmx(problem, device)
        if problem.cache_dtype != problem.dtype:
            yield f"needs a {problem.dtype} cache, and this is {problem.cache_dtype}"
        if problem.head_dim % IPEX_HEAD_STEP:
            yield f"needs a head size that {IPEX_HEAD_STEP} divides, and this is {problem.head_dim}"
