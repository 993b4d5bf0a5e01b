"""The few moves between kernels that need no kernel of their own."""

from __future__ import annotations

import torch
from torch import Tensor


def add(total: Tensor, addend: Tensor) -> None:
    total.add_(addend)


def clear(tensor: Tensor) -> None:
    tensor.zero_()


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
