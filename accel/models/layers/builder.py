"""Collects ops, and knows the few that every block uses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from accel.lowbit.formats import DENSE_FORMATS
from accel.models.parts import (
    Argument,
    ColumnOrder,
    Constant,
    Glue,
    Matrix,
    Op,
    Vector,
    VectorSlice,
    View,
    WeightSlice,
)
from accel.models.precision import Precision
from accel.models.shard import Shard
from accel.models.spec import ModelSpec
from accel.spi import Format, GateProblem, GatherProblem, LinearProblem, NormProblem, Problem


class Builder:
    def __init__(self, spec: ModelSpec, precision: Precision, shard: Shard) -> None:
        self.spec, self.precision, self.shard = spec, precision, shard
        self.dtype = precision.activations
        self.ops: list[Op] = []
        #: Pieces that stay dense because their width does not suit their format.
        self.unsuited: list[WeightSlice] = []

    def add(
        self, what: Problem | Glue, *arguments: Argument, constants: Sequence[Constant] = ()
    ) -> None:
        self.ops.append(Op(what, tuple(constants), arguments))

    def hidden(self, buffer: str) -> View:
        return View(buffer, self.spec.hidden_size)

    def format_of(self, piece: WeightSlice) -> Format:
        """The format asked for, unless the stored matrix's width does not suit it."""
        format = self.precision.format_of(piece.module, self.spec.names)
        stored, edges = (
            self.precision.stored(piece.module),
            (piece.columns.start, piece.columns.stop),
        )
        # A rank's columns of a reordered matrix are a part of every group.
        is_scattered = stored and stored.scattered_groups and len(piece.columns) < piece.shape[1]
        if is_scattered or any(edge % format.block_size for edge in (*edges, piece.shape[1])):
            format = self.precision.in_small_blocks(format)
        return self.precision.dense if piece.shape[1] % format.block_size else format

    def matrix(self, pieces: Sequence[WeightSlice], format: Format, experts: int = 0) -> Matrix:
        asked = (self.precision.format_of(piece.module, self.spec.names) for piece in pieces)
        if format == self.precision.dense:
            self.unsuited += itertools.compress(pieces, (each != format for each in asked))
        return Matrix(tuple(pieces), format, experts=experts)

    def linear(
        self, x: View, pieces: Sequence[WeightSlice], out: View | str, bias: bool = False
    ) -> View:
        """Multiply by pieces, one below the other: in one matmul, where their formats agree."""
        if isinstance(out, str):
            out = View(out, sum(piece.height for piece in pieces))
        start = 0
        for (format, reordered), alike in itertools.groupby(pieces, self._matmul_of):
            matrix, source = self.matrix(list(alike), format), x
            if reordered:
                matrix = replace(matrix, reordered_width=self._reordered_width(reordered))
                source = View("gathered", matrix.columns)
                gather = GatherProblem(
                    dtype=self.dtype, in_features=x.width, out_features=source.width
                )
                self.add(gather, x, source, constants=[ColumnOrder(matrix)])
            biases = (VectorSlice(f"{p.module}.bias", p.shape[0], p.rows) for p in matrix.pieces)
            vector = Vector(tuple(biases)) if bias else None
            self.matmul(source, matrix, out.columns(start, matrix.rows), vector, exact=False)
            start += matrix.rows
        return out

    def _matmul_of(self, piece: WeightSlice) -> tuple[Format, WeightSlice | None]:
        """Equal for pieces that can share a matmul. One with reordered columns has its own."""
        format, stored = self.format_of(piece), self.precision.stored(piece.module)
        reordered = stored and stored.scattered_groups and stored.is_held_by(format)
        return format, piece if reordered else None

    def _reordered_width(self, piece: WeightSlice) -> int:
        """Enough for a slice's part of each group, in whole blocks, however the parts fall."""
        stored, whole = self.precision.stored(piece.module), piece.shape[1]
        assert stored is not None
        block_size = self.format_of(piece).block_size
        padding = -(-whole // stored.scattered_groups) * (block_size - 1)
        return min(whole, (len(piece.columns) + padding) // block_size * block_size)

    def matmul(
        self,
        x: View,
        matrix: Matrix,
        out: View,
        bias: Vector | None = None,
        groups: int = 1,
        exact: bool = True,
    ) -> None:
        """Unless it is `exact`, a bfloat16 model's product may take its input in bfloat16."""
        narrow = matrix.format == self.precision.dense == DENSE_FORMATS["bfloat16"]
        problem = LinearProblem(
            dtype=self.dtype,
            format=matrix.format.name,
            in_features=matrix.columns,
            out_features=matrix.rows // groups,
            bias=bias is not None,
            groups=groups,
            may_round_x=narrow and not exact and self.dtype == "float32",
        )
        self.add(problem, x, out, constants=(matrix, bias))

    def partial_sum(self, x: View, piece: WeightSlice, out: View, bias: bool) -> None:
        """A matmul over this rank's columns. The ranks' results add up, so one has the bias."""
        self.linear(x, [piece], out, bias and self.shard.rank == 0)

    def all_reduce(self, view: View) -> None:
        if self.shard.size > 1:
            self.add(Glue.ALL_REDUCE, view)

    def norm(
        self,
        module: str,
        x: View,
        out: View,
        addend: View | None = None,
        eps: float | None = None,
        factor: float = 1.0,
    ) -> View:
        spec = self.spec
        problem = NormProblem(
            dtype=self.dtype, width=x.width, eps=eps or spec.norm_eps, centered=spec.centered_norms
        )
        vectors = [self.norm_scale(VectorSlice.whole(f"{module}.weight", x.width))]
        if spec.centered_norms:
            vectors.append(Vector((VectorSlice.whole(f"{module}.bias", x.width),)))
        self.add(problem, x, addend, out, constants=[replace(v, factor=factor) for v in vectors])
        return out

    def gate(
        self,
        x: View,
        gate: View | None = None,
        addend: View | None = None,
        function: str = GateProblem.function,
        scale: Vector | None = None,
        out: View | None = None,
    ) -> None:
        """`x * scale * function(gate) + addend`, in place unless there is an `out`."""
        problem = GateProblem(
            dtype=self.dtype,
            width=x.width,
            gates=gate.width if gate else 0,
            function=function,
            scaled=scale is not None,
            adds=addend is not None,
        )
        self.add(problem, x, gate, addend, out or x, constants=[scale])

    def norm_scale(self, *slices: VectorSlice) -> Vector:
        return Vector(slices, offset=self.spec.norm_offset, neutral=1.0)


def span(items: range, size: int, offset: int = 0) -> range:
    """The rows of consecutive items of `size` rows each."""
    return range(offset + items.start * size, offset + items.stop * size)
