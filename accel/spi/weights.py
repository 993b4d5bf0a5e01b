"""Weight matrices in their portable form, which holds the same values on every backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

_Packed = TypeVar("_Packed")


@dataclass(frozen=True, kw_only=True)
class Format:
    """A way to store a matrix as named parts, each with one row for each row of the matrix.

    A part of two dimensions runs along the matrix's columns; one of one dimension does not.
    """

    name: str
    #: Columns that are stored together. A matrix's width is a multiple of it.
    block_size: int
    #: The bytes of one row's block, with its share of any table.
    block_bytes: float
    #: Rows of finite floating-point values to parts.
    quantize: Callable[[Tensor], dict[str, Tensor]]
    #: Parts to float32 rows, on the parts' device.
    dequantize: Callable[[Mapping[str, Tensor]], Tensor]
    #: The bytes that a row has whatever its width.
    row_bytes: int = 0
    #: Parts whose rows are shared, each with the part that says which one a matrix row uses.
    tables: Mapping[str, str] = field(default_factory=dict, hash=False)

    def bytes_for(self, rows: int, columns: int) -> int:
        blocks = -(-columns // self.block_size)
        return math.ceil(rows * (blocks * self.block_bytes + self.row_bytes))

    def take_rows(self, parts: Mapping[str, Tensor], rows: slice | Tensor) -> dict[str, Tensor]:
        """The parts of some of a matrix's rows."""

        def take(part: Tensor) -> Tensor:
            return part[rows] if isinstance(rows, slice) else part.index_select(0, rows)

        return {name: part if name in self.tables else take(part) for name, part in parts.items()}


@dataclass(frozen=True, eq=False)
class Weight:
    """A `[rows, columns]` matrix on the host. Kernels repack it, and the engine then drops it."""

    format: Format
    rows: int
    columns: int
    parts: Mapping[str, Tensor]
    _packed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def packed(self, layout: Hashable, repack: Callable[[Weight], _Packed]) -> _Packed:
        """Repack once for each layout, so that a tied embedding and head share their memory."""
        if layout not in self._packed:
            self._packed[layout] = repack(self)
        packed: _Packed = self._packed[layout]
        return packed

    def parts_on(self, torch_device: str) -> dict[str, Tensor]:
        """The portable parts on a device, for kernels that read them as they are."""
        return self.packed(
            ("portable", torch_device),
            lambda weight: {name: part.to(torch_device) for name, part in weight.parts.items()},
        )

    def take_rows(self, rows: slice | Tensor) -> Weight:
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        return Weight(self.format, count, self.columns, self.format.take_rows(self.parts, rows))

    def dequantize(self) -> Tensor:
        return self.format.dequantize(self.parts)
