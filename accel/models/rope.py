"""The table of rotary angles."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from accel.models.spec import Rope


def rotary_table(rope: Rope, head_dim: int, positions: int) -> Tensor:
    """float32 `[positions, head_dim]` on the host: the cosines, then the sines."""
    # In float32, as the models were trained: more precise angles would be different ones.
    frequencies = 1.0 / rope.theta ** (torch.arange(0, head_dim, 2).float() / head_dim)
    angles = torch.outer(torch.arange(positions).float(), _scaled(frequencies, rope))
    return torch.cat((angles.cos(), angles.sin()), dim=-1)


def _scaled(frequencies: Tensor, rope: Rope) -> Tensor:
    if rope.scaling == "default":
        return frequencies
    slowed = frequencies / rope.parameters["factor"]
    if rope.scaling == "linear":
        return slowed
    # Llama 3 slows the waves that turn few times within the original context, and keeps the rest.
    turns = frequencies * rope.parameters["original_max_position_embeddings"] / (2 * math.pi)
    few, many = rope.parameters["low_freq_factor"], rope.parameters["high_freq_factor"]
    return torch.lerp(slowed, frequencies, ((turns - few) / (many - few)).clamp(0, 1))
