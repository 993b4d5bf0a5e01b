"""Weights that are still rows of a mapped file.

Their parts are worked out when they are first asked for. A backend that can pack from the rows
themselves never asks, and so copies a matrix once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from accel.spi import Format, Weight


class FileRows(NamedTuple):
    #: The tensor's name, for messages.
    name: str
    #: Floating-point values that are yet to be rounded, or uint8: the format's blocks in ggml.
    data: Tensor


#: Gives the rows in a format, or refuses them by name.
RowReader = Callable[[Tensor, Format, str], Weight]


class DeferredParts(Mapping[str, Tensor]):
    def __init__(self, format: Format, pieces: Sequence[FileRows], read: RowReader) -> None:
        self._format, self.pieces, self.read = format, tuple(pieces), read

    @cached_property
    def _parts(self) -> Mapping[str, Tensor]:
        each = [self.read(data, self._format, name).parts for name, data in self.pieces]
        if len(each) == 1:
            return each[0]
        return {name: torch.cat([parts[name] for parts in each]) for name in each[0]}

    def __getitem__(self, name: str) -> Tensor:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


@dataclass(frozen=True, eq=False)
class DeferredWeight(Weight):
    """Its pieces lie one below the other, and have one dtype."""

    parts: DeferredParts

    @classmethod
    def of(
        cls, format: Format, columns: int, pieces: Sequence[FileRows], read: RowReader
    ) -> DeferredWeight:
        rows = sum(len(piece.data) for piece in pieces)
        return cls(format, rows, columns, DeferredParts(format, pieces, read))

    @property
    def dtype(self) -> torch.dtype:
        return self.parts.pieces[0].data.dtype

    def take_rows(self, rows: slice | Tensor) -> Weight:
        (name, data), *others = self.parts.pieces
        if others:
            return super().take_rows(rows)
        taken = data[rows] if isinstance(rows, slice) else data.index_select(0, rows)
        return self.of(self.format, self.columns, [FileRows(name, taken)], self.parts.read)

    def take_columns(self, columns: range, name: str) -> DeferredWeight:
        """Whole blocks, which messages will call by this name."""
        width = self.parts.pieces[0].data.shape[1]
        start, stop = (at * width // self.columns for at in (columns.start, columns.stop))
        pieces = [FileRows(name, data[:, start:stop]) for _, data in self.parts.pieces]
        return self.of(self.format, len(columns), pieces, self.parts.read)


def joined(weights: Sequence[Weight]) -> DeferredWeight | None:
    """The weights one below the other, if that leaves them deferred."""
    deferred = [weight for weight in weights if isinstance(weight, DeferredWeight)]
    if len(deferred) < len(weights) or len({weight.dtype for weight in deferred}) > 1:
        return None
    first, pieces = deferred[0], [piece for weight in deferred for piece in weight.parts.pieces]
    return DeferredWeight.of(first.format, first.columns, pieces, first.parts.read)
