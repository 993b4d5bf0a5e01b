"""Where the decoder's weights come from: a checkpoint, or a seeded generator."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Protocol

import torch
from torch import Tensor

from accel.checkpoints.base import Checkpoint, Reordered
from accel.checkpoints.groups import in_format
from accel.checkpoints.naming import first_expert
from accel.checkpoints.slicing import cut, cut_reordered, take
from accel.checkpoints.source import ModelSource
from accel.lowbit.convert import float_rows, quantize, require_finite, stack
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS
from accel.models.layout import ModelLayout
from accel.models.parts import Matrix, Vector, WeightSlice
from accel.spi import Device, Finding, InputError, Weight

#: Distinct rows in a dummy matrix; a prime, so that no tile size lines up with the repetition.
_DUMMY_ROWS = 251


class Weights(Protocol):
    def matrix(self, matrix: Matrix) -> Weight: ...

    def column_order(self, matrix: Matrix) -> Tensor:
        """The input column that each column of a reordered matrix meets, or -1."""

    def values(self, piece: WeightSlice) -> Iterator[Tensor]:
        """Whole rows in float32, a few at a time. Nothing is quantized for this."""

    def vector(self, vector: Vector) -> Tensor: ...


class CheckpointWeights:
    """Converts tensor by tensor, so the full-precision model is never in memory.

    `replaced` holds modules that are read from there and not from the checkpoint. A `device`
    does the quantizing.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        replaced: Mapping[str, Weight] | None = None,
        device: Device | None = None,
    ) -> None:
        self._checkpoint, self._device = checkpoint, device
        self._replaced = {} if replaced is None else replaced
        #: A matrix is asked for right after its order.
        self._reordered: dict[Matrix, Weight] = {}

    def matrix(self, matrix: Matrix) -> Weight:
        if matrix.reordered_width:
            if matrix not in self._reordered:
                self.column_order(matrix)
            return self._reordered.pop(matrix)
        return stack([self._piece(piece, matrix) for piece in matrix.pieces])

    def column_order(self, matrix: Matrix) -> Tensor:
        (piece,) = matrix.pieces
        stored = in_format(self._stored(piece), matrix.format)
        assert isinstance(stored, Reordered)
        own = cut_reordered(stored, piece.rows, piece.columns, matrix.columns, piece.module)
        self._reordered[matrix] = own.weight
        return own.order

    def values(self, piece: WeightSlice) -> Iterator[Tensor]:
        stored = self._stored(piece)
        format = stored.format if isinstance(stored, Weight) else DENSE_FORMATS["float32"]
        own = cut(stored, piece.rows, piece.columns, format, f"{piece.module}.weight")
        yield from float_rows(own)

    def vector(self, vector: Vector) -> Tensor:
        slices = []
        for name, size, elements, _ in vector.slices:
            neutral = vector.neutral - vector.offset
            whole = self._checkpoint.tensor(name) if name else torch.full((size,), neutral)
            slices.append(take(whole, elements).flatten().float())
            require_finite(slices[-1], name)
        values = torch.cat(slices)
        return ((1 / values if vector.inverted else values) + vector.offset) * vector.factor

    def _stored(self, piece: WeightSlice) -> Tensor | Weight | Reordered:
        return self._replaced.get(piece.module) or self._checkpoint.matrix(
            piece.module, *piece.shape
        )

    def _piece(self, piece: WeightSlice, matrix: Matrix) -> Weight:
        name = f"{piece.module}.weight"
        if not matrix.transposed_groups:
            stored = in_format(self._stored(piece), matrix.format)
            return cut(stored, piece.rows, piece.columns, matrix.format, name, self._device)
        wide = cut(self._stored(piece), piece.rows, piece.columns, DENSE_FORMATS["float32"], name)
        groups = wide.dequantize().unflatten(0, (matrix.transposed_groups, -1))
        return quantize(groups.mT.flatten(0, 1), matrix.format, name)


class DummyWeights:
    """Random weights of a size that keeps activations finite. Rows repeat, which makes it quick."""

    def matrix(self, matrix: Matrix) -> Weight:
        generator = torch.Generator().manual_seed(zlib.crc32(matrix.pieces[0].module.encode()))
        values = torch.randn(min(_DUMMY_ROWS, matrix.rows), matrix.columns, generator=generator)
        distinct = quantize(values / matrix.columns**0.5, matrix.format)
        return distinct.take_rows(torch.arange(matrix.rows) % _DUMMY_ROWS)

    def column_order(self, matrix: Matrix) -> Tensor:
        order = torch.randperm(matrix.columns, generator=torch.Generator().manual_seed(0))
        return order.masked_fill(order >= len(matrix.pieces[0].columns), -1).int()

    def values(self, piece: WeightSlice) -> Iterator[Tensor]:
        return float_rows(self.matrix(Matrix((piece,), DENSE_FORMATS["float32"])))

    def vector(self, vector: Vector) -> Tensor:
        return torch.full((vector.size,), vector.neutral)


def open_checkpoint(source: ModelSource, layout: ModelLayout) -> Checkpoint:
    """The model's checkpoint, once it is known to hold what the whole model needs and no more."""
    precision = layout.precision
    checkpoint = source.checkpoint(precision.formats, layout.spec.names.naming)
    whole = ModelLayout(layout.spec, precision)
    shapes = whole.tensor_shapes()
    if layout.spec.tied_embeddings:
        checkpoint.tie(layout.spec.names.embedding, layout.spec.names.head)
    checkpoint.require(shapes)
    checkpoint.refuse_unused(shapes, whole.is_leftover)
    for matrix in whole.matrices():
        if matrix.format.name in DENSE_DTYPES:
            continue
        for piece in matrix.pieces:
            planned = precision.stored(piece.module)
            if planned and planned != checkpoint.planned(piece.module):
                raise _unlike_the_plan(first_expert(piece.module), checkpoint.label)
    return checkpoint


def _unlike_the_plan(module: str, label: str) -> InputError:
    return InputError(
        Finding.error(
            "weights-mismatch-config",
            f"{module} is not stored as this {label} checkpoint's config implies.",
            "If the weights were only just downloaded, run again: the plan then follows them. "
            "Otherwise use the 16-bit checkpoint with --low-bit.",
        )
    )
