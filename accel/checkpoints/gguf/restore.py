"""Reads a tensor of a GGUF file, and undoes its arrangement."""

from __future__ import annotations

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered, Stored
from accel.checkpoints.gguf.arrangement import Arrangement
from accel.checkpoints.gguf.names import Place
from accel.checkpoints.gguf.tensors import decode
from accel.lowbit.convert import stack
from accel.spi import Weight


def restore(
    places: list[Place], how: Arrangement, stored: Stored | None
) -> Tensor | Weight | Reordered:
    """Codes stay codes wherever `stored` says that they can."""
    pieces = [decode(place.info, how.paired_head_dim, place.factor()) for place in places]
    if places[0].role == "attn_k_b.weight":
        keys, values = (
            _values(own).view(p.info.shape) for own, p in zip(pieces, places, strict=True)
        )
        return torch.cat((keys.mT.float(), values.float()), dim=1).flatten(0, 1)
    weights = [piece for piece in pieces if isinstance(piece, Weight)]
    order = torch.cat([torch.arange(s.start, s.stop) for s in how.rows]) if how.rows else None
    is_one_type = len({place.info.type for place in places}) == 1
    if stored and is_one_type and not (how.stretches and stored.foreign):
        weight = stack(weights) if order is None else stack(weights).take_rows(order)
        return _with_stretches(weight, how, stored) if how.stretches else weight

    whole = _values(pieces[0]) if len(pieces) == 1 else torch.cat(list(map(_values, pieces)))
    whole = (whole if order is None else whole.index_select(0, order)).reshape(how.shape)
    if how.stretches:
        whole = _in_order(whole, how.stretches)
    if how.is_log:
        whole = whole.float().neg().log()
    return whole.float() - how.offset if how.offset else whole


def _values(stored: Tensor | Weight) -> Tensor:
    return stored.dequantize() if isinstance(stored, Weight) else stored


def _with_stretches(weight: Weight, how: Arrangement, stored: Stored) -> Weight | Reordered:
    if stored.scattered_groups:
        # A block spans several stretches, so the input is reordered and not the columns.
        places = _in_order(torch.arange(weight.columns)[None], how.stretches)[0]
        return Reordered(weight, places.argsort().int(), stored.scattered_groups)
    parts = weight.parts.items()
    moved = {key: _in_order(part, how.stretches) if part.dim() > 1 else part for key, part in parts}
    return Weight(weight.format, weight.rows, weight.columns, moved)


def _in_order(rows: Tensor, stretches: tuple[int, ...]) -> Tensor:
    return torch.unflatten(rows, 1, (len(stretches), -1))[:, list(stretches)].flatten(1)
