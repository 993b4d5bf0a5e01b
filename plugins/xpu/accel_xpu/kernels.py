"""The kernels of the XPU backend, and what each asks of a GPU. This imports no torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

from accel.kernels import triton
from accel.kernels.portable import PRIORITY as PORTABLE_PRIORITY
from accel.kernels.portable import portable_kernels
from accel.lowbit.formats import SYM_INT4, SYM_INT4_G128
from accel.spi import AttentionProblem, Device, Kernel, LinearProblem, Problem, Reason, lazy
from accel_xpu import NAME
from accel_xpu.runtime import torch_is_older

INT4_NEEDS_TORCH = (2, 8)
#: IPEX pads any other head size, by copying the cache.
IPEX_HEAD_STEP = 64

_NATIVE_PRIORITY = triton.PRIORITY + 10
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
    return [
        int4,
        *triton.triton_kernels(NAME, tunings, _triton_objections),
        *ipex,
        *portable_kernels(NAME),
    ]


def tunings(device: Device) -> triton.Tunings:
    return _tunings("xmx" if "xmx" in device.features else "plain")


@functools.cache
def _tunings(profile: str) -> triton.Tunings:
    import yaml

    return triton.Tunings.from_data(yaml.safe_load(_TUNINGS_FILE.read_bytes())[profile])


def _needs_16_bits(problem: Problem) -> Iterator[Reason]:
    if problem.dtype == "float32":
        yield "needs float16 or bfloat16 activations, and these are float32"


def _needs_xmx(device: Device) -> Iterator[Reason]:
    if "xmx" not in device.features:
        yield f"needs XMX units, and {device.name} has none"


def _int4_objections(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    # Any other format would have to be quantized a second time to fit the op.
    if problem.format not in (SYM_INT4.name, SYM_INT4_G128.name):
        yield f"needs {SYM_INT4.name} weights, and these are {problem.format}"
    yield from _needs_16_bits(problem)
    yield from _needs_xmx(device)
    if too_old := torch_is_older(device, INT4_NEEDS_TORCH):
        yield too_old


def _triton_objections(problem: Problem, device: Device) -> Iterator[Reason]:
    if "triton" not in device.features:
        yield "needs the Triton of torch's XPU wheel, a C++ compiler and Level Zero's headers"


def _ipex_objections(problem: Problem, device: Device) -> Iterator[Reason]:
    if "ipex" not in device.features:
        yield "needs an intel-extension-for-pytorch for XPU that matches torch"
    if isinstance(problem, AttentionProblem):
        yield from _needs_16_bits(problem)
        yield from _needs_xmx(device)
        if problem.cache_dtype != problem.dtype:
            yield f"needs a {problem.dtype} cache, and this is {problem.cache_dtype}"
        if problem.head_dim % IPEX_HEAD_STEP:
            yield f"needs a head size that {IPEX_HEAD_STEP} divides, and this is {problem.head_dim}"
