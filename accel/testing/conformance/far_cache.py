"""Moves a case's caches to high block numbers, in memory of which the rest is never touched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.kernels.batches import run_prepared
from accel.kernels.caches import KV_CACHES, new_cache
from accel.kernels.ops import make_case
from accel.spi import NO_SLOT, BoundOp, Device, Kernel, Problem

#: The arguments that block tables and slots point into.
CACHES = (*KV_CACHES, "state")
#: As many values as a 32-bit offset cannot reach.
FAR_VALUES = 2**31


def _past_32_bits(cache: Tensor) -> int:
    return FAR_VALUES // cache[0].numel() + 1


def with_far_cache(
    kernel: Kernel, blocks_before: Callable[[Tensor], int] = _past_32_bits
) -> Kernel:
    """A kernel that works on copies of the caches, which it puts behind many other blocks."""

    def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
        op, names = kernel.bind(problem, device, *constants), make_case(problem, ()).arguments

        def far(*arguments: Any) -> None:
            near = dict(zip(names, arguments, strict=True))
            caches = {name: near[name] for name in CACHES if near.get(name) is not None}
            first = next(iter(caches.values()))
            blocks = blocks_before(first)
            slots = blocks * (1 if "state" in caches else first.shape[2])
            moved = dict(near)
            for name, cache in caches.items():
                shape = blocks + len(cache), *cache.shape[1:]
                moved[name] = new_cache(shape, cache.dtype, device.torch_device, kernel.cache)
                moved[name][blocks:] = cache
            if batch := near.get("batch"):
                tables = batch.block_tables + blocks
                moved["batch"] = replace(batch, slots=_add(batch.slots, slots), block_tables=tables)
            if "chosen" in near:
                moved["chosen"] = _add(near["chosen"], slots)
            run_prepared(op, *moved.values())
            for name, cache in caches.items():
                cache.copy_(moved[name][blocks:])
            if "chosen" in near:
                near["chosen"].copy_(_add(moved["chosen"], -slots))

        return far

    return replace(kernel, bind=bind)


def _add(slots: Tensor, shift: int) -> Tensor:
    return torch.where(slots == NO_SLOT, slots, slots + shift)
