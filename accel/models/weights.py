"""Where the decoder's weights come from: a checkpoint, or a seeded generator."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from accel.lowbit.convert import quantize, require_finite, stack
from accel.lowbit.safetensors_reader import SafetensorsReader
from accel.models.parts import Matrix, Piece, Vector
from accel.spi import Weight

#: Distinct rows in a dummy matrix; a prime, so that no tile size lines up with the repetition.
_DUMMY_ROWS = 251


class Weights(Protocol):
    def matrix(self, matrix: Matrix) -> Weight: ...

    def vector(self, vector: Vector) -> Tensor: ...


class CheckpointWeights:
    """Converts tensor by tensor, so the full-precision model is never in memory."""

    def __init__(self, reader: SafetensorsReader) -> None:
        self._reader = reader

    def matrix(self, matrix: Matrix) -> Weight:
        return stack([self._piece(piece, matrix) for piece in matrix.pieces])

    def vector(self, vector: Vector) -> Tensor:
        stretches = []
        for name, _, elements in vector.stretches:
            stretches.append(take(self._reader.read(name), elements).float())
            require_finite(stretches[-1], name)
        return torch.cat(stretches) + vector.offset

    def _piece(self, piece: Piece, matrix: Matrix) -> Weight:
        name = f"{piece.module}.weight"
        # These are views of the mapped file, so only the pages of this rank's slice are read.
        values = take(self._reader.read(name)[:, _as_slice(piece.columns)], piece.rows)
        if matrix.transposed_groups:
            values = values.unflatten(0, (matrix.transposed_groups, -1)).mT.flatten(0, 1)
        return quantize(values, matrix.format, name)


class DummyWeights:
    """Random weights of a size that keeps activations finite. Rows repeat, which makes it quick."""

    def matrix(self, matrix: Matrix) -> Weight:
        generator = torch.Generator().manual_seed(zlib.crc32(matrix.pieces[0].module.encode()))
        values = torch.randn(min(_DUMMY_ROWS, matrix.rows), matrix.columns, generator=generator)
        distinct = quantize(values / matrix.columns**0.5, matrix.format)
        rows = torch.arange(matrix.rows) % _DUMMY_ROWS
        parts = {name: part.index_select(0, rows) for name, part in distinct.parts.items()}
        return Weight(matrix.format, matrix.rows, matrix.columns, parts)

    def vector(self, vector: Vector) -> Tensor:
        return torch.full((vector.size,), vector.neutral)


def take(tensor: Tensor, rows: Sequence[range]) -> Tensor:
    """These rows, in this order; without a copy where they are one range."""
    parts = [tensor[_as_slice(span)] for span in rows]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop, span.step)
