"""The terms in which a model is laid out: ops, their constants and the buffers between them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from accel.checkpoints.naming import EXPERT
from accel.models.caches import Cache, CacheGroup
from accel.models.spec import QueryGain, Rope
from accel.spi import DTYPE_BYTES, Format, Problem

TensorShapes = Iterator[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True)
class WeightSlice:
    """Some rows and columns of the matrix that the checkpoint holds as `module.weight`."""

    module: str
    #: Of the whole stored matrix.
    shape: tuple[int, int]
    rows: tuple[range, ...]
    columns: range

    @classmethod
    def whole(cls, module: str, rows: int, columns: int) -> WeightSlice:
        return cls(module, (rows, columns), (range(rows),), range(columns))

    def with_rows(self, *rows: range) -> WeightSlice:
        return replace(self, rows=rows)

    def with_columns(self, columns: range) -> WeightSlice:
        return replace(self, columns=columns)

    @property
    def height(self) -> int:
        return sum(map(len, self.rows))


@dataclass(frozen=True)
class Matrix:
    """One weight of the decoder: pieces of equal width, one below the other."""

    pieces: tuple[WeightSlice, ...]
    format: Format
    #: Its rows fall into this many equal groups, each of which is transposed. For dense formats.
    transposed_groups: int = 0
    #: It stands for a list of matrices, one for each expert.
    experts: int = 0
    #: Not 0 where its columns are in an order of their own, with padding up to this many.
    reordered_width: int = 0

    @property
    def rows(self) -> int:
        return self.transposed_groups * self._width or self._height

    @property
    def columns(self) -> int:
        return self._height // self.transposed_groups if self.transposed_groups else self._width

    @property
    def parameters(self) -> int:
        return self.rows * self.columns * (self.experts or 1)

    @property
    def bytes(self) -> int:
        return self.format.bytes_for(self.rows, self.columns) * (self.experts or 1)

    def each(self) -> Iterator[Matrix]:
        """Itself, or each expert's matrix."""
        if not self.experts:
            yield self
        for expert in map(str, range(self.experts)):
            own = (replace(p, module=p.module.replace(EXPERT, expert)) for p in self.pieces)
            yield replace(self, pieces=tuple(own), experts=0)

    def shapes(self) -> TensorShapes:
        for matrix in self.each():
            yield from ((f"{piece.module}.weight", piece.shape) for piece in matrix.pieces)

    @property
    def _height(self) -> int:
        return sum(piece.height for piece in self.pieces)

    @property
    def _width(self) -> int:
        return self.reordered_width or len(self.pieces[0].columns)


class VectorSlice(NamedTuple):
    """Some elements of a stored vector of `size`."""

    name: str
    size: int
    elements: tuple[range, ...]
    #: Where each element is itself an array, which is flattened.
    element_shape: tuple[int, ...] = ()

    @classmethod
    def whole(cls, name: str, size: int, repeats: int = 1) -> VectorSlice:
        return cls(name, size, (range(size),) * repeats)

    @classmethod
    def neutral(cls, size: int) -> VectorSlice:
        """Elements that no checkpoint holds, and that change nothing."""
        return cls.whole("", size)


@dataclass(frozen=True)
class Vector:
    """A norm's scale or a bias, in float32: slices, one after the other, plus `offset`."""

    slices: tuple[VectorSlice, ...]
    offset: float = 0.0
    #: The value at which it changes nothing.
    neutral: float = 0.0
    #: It is one over the stored values.
    inverted: bool = False
    #: Multiplies it last.
    factor: float = 1.0

    @property
    def size(self) -> int:
        return sum(sum(map(len, s.elements)) * math.prod(s.element_shape) for s in self.slices)

    @property
    def bytes(self) -> int:
        return self.size * DTYPE_BYTES["float32"]

    def shapes(self) -> TensorShapes:
        return ((part.name, (part.size, *part.element_shape)) for part in self.slices if part.name)


class ColumnOrder(NamedTuple):
    """The input column that each column of a reordered matrix meets."""

    matrix: Matrix


class RopeTable(NamedTuple):
    """The cosines and sines of every position."""

    rope: Rope | QueryGain
    rotary_dim: int


@dataclass(frozen=True)
class View:
    """Columns of a buffer that has one row for each token."""

    buffer: str
    width: int
    start: int = 0
    #: The op sees it as `[tokens, heads, width / heads]`.
    heads: int = 0
    #: Where it is not the activations'.
    dtype: str | None = None

    def columns(self, start: int, width: int) -> View:
        return replace(self, start=self.start + start, width=width)

    def split(self, *widths: int) -> list[View]:
        return [self.columns(sum(widths[:index]), width) for index, width in enumerate(widths)]

    def by_head(self, heads: int) -> View:
        return replace(self, heads=heads)


class Input(Enum):
    """What a step brings."""

    TOKEN_IDS = auto()
    #: The `Batch` of any cache group, for its host lists.
    BATCH = auto()


class Glue(Enum):
    """Moves between kernels, in plain torch. Each is the function of its name in `glue.py`."""

    ADD = auto()
    CLEAR = auto()
    COPY = auto()
    CONCATENATE = auto()
    PACK_ROUTED = auto()
    OWN_TOKENS = auto()
    CLEAR_OTHERS_TOKENS = auto()
    #: Not in `glue.py`: the ranks' links provide it.
    ALL_REDUCE = auto()
    #: Nor this, which `HostExperts` provides.
    SEND_TO_HOST = auto()
    #: Nor this: it holds the place of what transformers computes, for the planner.
    TRANSFORMERS = auto()


Constant = Matrix | ColumnOrder | Vector | RopeTable | range | None
#: A `Cache` stands for its tensor, and a `CacheGroup` for the step's `Batch` over that group.
Argument = View | Input | Cache | CacheGroup | None


class Op(NamedTuple):
    what: Problem | Glue
    constants: tuple[Constant, ...]
    arguments: tuple[Argument, ...]
    #: The host runs it and holds its constants, beside a device that has all of the buffers.
    on_host: bool = False
