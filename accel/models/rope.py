"""The RoPE table."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from accel.models.spec import QueryGain, Rope

#: The least width of YaRN's blend, in pairs of dimensions.
_LEAST_BLEND = 1e-3


def rotary_table(rope: Rope | QueryGain, rotary_dim: int, positions: int) -> Tensor:
    """float32 `[rows, rotary_dim]` on the host: the cosines, then the sines.

    With longrope, the rows for sequences that outgrow the original context follow the others.
    """
    if isinstance(rope, QueryGain):
        gains = 1 + rope.slope * torch.log1p(torch.arange(positions) // rope.period)
        cosines = gains.unsqueeze(1).expand(-1, rotary_dim // 2)
        return torch.cat((cosines, torch.zeros_like(cosines)), dim=-1)
    # In float32, as the models were trained: more precise angles would be different ones.
    frequencies = 1.0 / rope.theta ** (torch.arange(0, rotary_dim, 2).float() / rotary_dim)
    frequencies[int(rope.turning * rotary_dim // 2) :] = 0
    if rope.scaling == "longrope":
        short = frequencies / torch.tensor(rope.short_factors)
        sections = [(short, min(positions, rope.original_positions))]
        if positions > rope.original_positions:
            sections.append((frequencies / torch.tensor(rope.long_factors), positions))
    else:
        kept = _kept_share(rope, frequencies)
        sections = [(torch.lerp(frequencies / rope.factor, frequencies, kept), positions)]
    angles = torch.cat([torch.outer(torch.arange(rows).float(), each) for each, rows in sections])
    return torch.cat((angles.cos(), angles.sin()), dim=-1) * rope.magnitude


def _kept_share(rope: Rope, frequencies: Tensor) -> Tensor:
    """For each frequency, 1 where it is kept and 0 where it is divided by the whole factor."""
    few, many = rope.periods
    if rope.scaling == "llama3":
        periods = frequencies * rope.original_positions / (2 * math.pi)
        return ((periods - few) / (many - few)).clamp(0, 1)
    if rope.scaling != "yarn":
        return torch.zeros_like(frequencies)
    pairs = len(frequencies)

    def pair_with(periods: float) -> float:
        return pairs * math.log(rope.original_positions / (2 * math.pi * periods), rope.theta)

    first, last = pair_with(many), pair_with(few)
    if rope.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return 1 - ((torch.arange(pairs) - first) / (last - first or _LEAST_BLEND)).clamp(0, 1)
