"""The few moves between kernels that need no kernel of their own."""

from __future__ import annotations

import torch
from torch import Tensor


def add(total: Tensor, addend: Tensor) -> None:
    total.add_(addend)


def clear(tensor: Tensor) -> None:
    tensor.zero_()


def copy(out: Tensor, source: Tensor) -> None:
    out.copy_(source)


def routed_parts(packed: Tensor, width: int, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The experts op's three inputs, as views of float32 rows."""
    x, ids, weights = packed[:, : width + 2 * top_k].split_with_sizes([width, top_k, top_k], 1)
    return x, ids.view(torch.int32), weights


def pack_routed(x: Tensor, ids: Tensor, weights: Tensor, packed: Tensor) -> None:
    parts = routed_parts(packed, x.shape[1], ids.shape[1])
    for part, source in zip(parts, (x, ids, weights), strict=True):
        part.copy_(source)


def concatenate(first: Tensor, second: Tensor, out: Tensor) -> None:
    width = first.shape[-1]
    out[..., :width].copy_(first)
    out[..., width:].copy_(second)


def own_tokens(own: range, token_ids: Tensor, out: Tensor) -> None:
    """Each token's row in this rank's part of the vocabulary; some row where it has none."""
    out.copy_((token_ids - own.start).clamp(0, len(own) - 1))


def clear_others_tokens(own: range, token_ids: Tensor, rows: Tensor) -> None:
    others = torch.logical_or(token_ids < own.start, token_ids >= own.stop)
    rows.masked_fill_(others.unsqueeze(1), 0)
