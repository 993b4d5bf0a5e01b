"""Intel's tuned kernels, from the package vllm-xpu-kernels. Importing this loads no torch.

The modules here import it only where a child process has already done so beside this torch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from accel.kernels.portable import PORTABLE_LAYOUT
from accel.lowbit.formats import FP8_E4M3, FP8_E5M2, SYM_INT4, SYM_INT4_G128
from accel.spi import (
    FP8_CACHE,
    AttentionProblem,
    CacheLayout,
    Device,
    Kernel,
    LinearProblem,
    Problem,
    Reason,
    lazy,
    version_tuple,
)
from accel_xpu import NAME, abilities

#: Most of its decode kernels are compiled for blocks of 64 alone. They give the slots past a
#: sequence's end a weight of 0, which would not hide a NaN among the values.
CACHE = CacheLayout(name="vllm-xpu-kernels", block_size=64, finite=True)
#: A group of up to this many query heads takes the kernels of one tile, and a larger one others.
SMALL_GROUP = 8


class Shape(NamedTuple):
    """What its attention kernels are compiled for."""

    head_dim: int
    large_group: bool = False
    window: bool = False
    sinks: bool = False


#: The shapes that have both a prefill and a decode kernel, by the release that is known to have
#: them first. For any other, its own wrapper would silently run a slow loop in torch.
COMPILED: Mapping[str, Sequence[Shape]] = {
    "0.1.12": (
        *(Shape(size, large_group=large) for size in (64, 128) for large in (False, True)),
        *(Shape(64, window=window, sinks=True) for window in (False, True)),
        *(Shape(128, window=True), Shape(256), Shape(256, window=True)),
    ),
    "0.1.16": (
        *(Shape(size) for size in (96, 192, 512)),
        *(Shape(size, window=True) for size in (64, 96)),
        Shape(128, sinks=True),
        Shape(128, large_group=True, window=True),
        Shape(256, large_group=True),
    ),
}


def vllm_kernels(usual: Sequence[Kernel], priority: int) -> list[Kernel]:
    """The rotary kernels among the `usual` ones come again, to write the cache that it needs."""

    def kernel(name: str, op: str, target: str, objections: Any, **more: Any) -> Kernel:
        bind = lazy(f"{__name__}.{target}")
        shared: dict[str, Any] = {"backend": NAME, "priority": priority, "capturable": True}
        return Kernel(name=name, op=op, bind=bind, objections=objections, **shared, **more)

    def matmul(kind: str, formats: Sequence[str], layout: str) -> Kernel:
        objections = partial(_matmul_objections, formats)
        own = {"features": frozenset({"bias"}), "layout": layout, "checked_at_size": True}
        return kernel(f"vllm-{kind}", "linear", f"matmuls:bind_{kind}", objections, **own)

    def keeping_values_finite(rotary: Kernel) -> Kernel:
        def objections(problem: Problem, device: Device) -> list[Reason]:
            return [*_not_installed(device), *rotary.objections(problem, device)]

        bind = partial(lazy(f"{__name__}.attention:bind_rotary"), rotary.bind)
        return replace(
            rotary, name=f"{rotary.name}-finite", bind=bind, objections=objections, cache=CACHE
        )

    # It accepts a soft cap too, and ignores it.
    features = frozenset({"window", "sinks", "fp8-cache"})
    return [
        matmul("int4", (SYM_INT4.name, SYM_INT4_G128.name), abilities.ONEDNN_LAYOUT),
        matmul("fp8", (FP8_E4M3.name, FP8_E5M2.name), PORTABLE_LAYOUT),
        kernel(
            "vllm-flash",
            "attention",
            "attention:PagedAttention",
            _attention_objections,
            features=features,
            cache=CACHE,
        ),
        *(keeping_values_finite(each) for each in usual if each.op == "rotary"),
    ]


def _not_installed(device: Device) -> Iterator[Reason]:
    if not device.details.get("vllm_kernels"):
        yield "needs a vllm-xpu-kernels that matches torch"


def _matmul_objections(
    formats: Sequence[str], problem: LinearProblem, device: Device
) -> Iterator[Reason]:
    yield from _not_installed(device)
    yield from abilities.needs_formats(problem, formats)
    yield from abilities.needs_xmx(problem, device)


def _attention_objections(problem: AttentionProblem, device: Device) -> Iterator[Reason]:
    yield from _not_installed(device)
    yield from abilities.needs_wide_xmx(problem, device)
    if problem.cache_dtype not in (problem.dtype, FP8_CACHE):
        yield f"needs a {problem.dtype} or fp8 cache, and this is {problem.cache_dtype}"
    group, release = problem.heads // problem.kv_heads, device.details.get("vllm_kernels")
    shape = Shape(problem.head_dim, group > SMALL_GROUP, bool(problem.window), problem.sinks)
    since = (first for first, shapes in COMPILED.items() if shape in shapes)
    if release and not any(version_tuple(release) >= version_tuple(first) for first in since):
        extras = " with a window" * shape.window + " with sinks" * shape.sinks
        heads = f"heads of {shape.head_dim} in groups of {group}{extras}"
        yield f"{release} is not compiled for {heads}"
