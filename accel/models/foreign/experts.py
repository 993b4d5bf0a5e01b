"""transformers holds a layer's experts in stacks, and Accel's checkpoints hold each one apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from accel.checkpoints.base import Reordered, mismatch
from accel.lowbit.convert import stack
from accel.spi import Weight


def is_interleaved(experts: nn.Module) -> bool:
    """Whether the gate and the up projection take turns in their stack, row by row."""
    return not getattr(experts, "is_concatenated", True)


def member_rows(experts: nn.Module, name: str, rows: int) -> dict[str, Tensor]:
    """The stored modules that make up one expert of the stack `name`, each with its rows."""
    own, every = name.rpartition(".")[2].removesuffix("_bias"), torch.arange(rows)
    if own != "gate_up_proj":
        return {own: every}
    gate, up = (every[::2], every[1::2]) if is_interleaved(experts) else every.chunk(2)
    return {"gate_proj": gate, "up_proj": up}


def row_order(members: Mapping[str, Tensor]) -> Tensor:
    """Where each of an expert's rows is, once its members follow one another."""
    return torch.cat(list(members.values())).argsort()


def join_members(name: str, stored: Sequence[Tensor | Weight | Reordered], order: Tensor) -> Weight:
    weights = [each for each in stored if isinstance(each, Weight)]
    if len(weights) < len(stored) or len({each.format for each in weights}) > 1:
        raise mismatch(f"The parts of {name} are not stored in one plain format.")
    return stack(weights).take_rows(order)
