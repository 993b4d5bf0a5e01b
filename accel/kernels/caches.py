"""Allocates a cache in the form that its kernels ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from accel.spi import CacheLayout

#: The arguments of the paged ops that a layout applies to.
KV_CACHES = ("key_cache", "value_cache")


def new_cache(
    shape: Sequence[int], dtype: torch.dtype, torch_device: str, layout: CacheLayout | None
) -> Tensor:
    """With a layout, `shape` is `[blocks, kv_heads, block_size, head_dim]`."""
    # Not cleared unless asked: host pages are then committed only as they come into use.
    make = torch.zeros if layout and layout.finite else torch.empty
    if not (layout and layout.token_major):
        return make(tuple(shape), dtype=dtype, device=torch_device)
    blocks, heads, tokens, size = shape
    return make((blocks, tokens, heads, size), dtype=dtype, device=torch_device).transpose(1, 2)


def in_layout(arguments: Mapping[str, Any], layout: CacheLayout | None) -> dict[str, Any]:
    """A case's arguments, with its caches as a kernel with this layout gets them."""
    result = dict(arguments)
    for name in KV_CACHES:
        if layout and (cache := arguments.get(name)) is not None:
            values = cache.float().nan_to_num(0.0).to(cache.dtype) if layout.finite else cache
            result[name] = new_cache(cache.shape, cache.dtype, "cpu", layout).copy_(values)
    return result
