"""Where the decoder's weights come from: a checkpoint, or a seeded generator."""

from __future__ import annotations

import zlib
from typing import Protocol

import torch
from torch import Tensor

from accel.lowbit.convert import quantize, require_finite, stack
from accel.lowbit.safetensors_reader import SafetensorsReader
from accel.models.layout import Matrix
from accel.spi import Weight

#: Distinct rows in a dummy matrix; a prime, so that no tile size lines up with the repetition.
_DUMMY_ROWS = 251


class Weights(Protocol):
    def matrix(self, matrix: Matrix) -> Weight: ...

    def vector(self, name: str, size: int) -> Tensor:
        """A norm's scale or a bias, in float32."""


class CheckpointWeights:
    """Converts tensor by tensor, so the full-precision model is never in memory."""

    def __init__(self, reader: SafetensorsReader) -> None:
        self._reader = reader

    def matrix(self, matrix: Matrix) -> Weight:
        names = [f"{module}.weight" for module in matrix.modules]
        return stack([quantize(self._reader.read(name), matrix.format, name) for name in names])

    def vector(self, name: str, size: int) -> Tensor:
        vector = self._reader.read(name).to(torch.float32, copy=True)
        require_finite(vector, name)
        return vector


class DummyWeights:
    """Random weights of a size that keeps activations finite. Rows repeat, which makes it quick."""

    def matrix(self, matrix: Matrix) -> Weight:
        generator = torch.Generator().manual_seed(zlib.crc32(min(matrix.modules).encode()))
        values = torch.randn(_DUMMY_ROWS, matrix.columns, generator=generator)
        distinct = quantize(values / matrix.columns**0.5, matrix.format)
        rows = torch.arange(matrix.rows) % _DUMMY_ROWS
        parts = {name: part.index_select(0, rows) for name, part in distinct.parts.items()}
        return Weight(matrix.format, matrix.rows, matrix.columns, parts)

    def vector(self, name: str, size: int) -> Tensor:
        return torch.zeros(size) if name.endswith(".bias") else torch.ones(size)
