"""Weight matrices in their portable form, which holds the same values on every backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

_Packed = TypeVar("_Packed")


ScaleType = Literal["float16", "int8", "uint4", "e8m0", "e4m3"]
_SCALE_BITS: Mapping[ScaleType, int] = {"float16": 16, "int8": 8, "uint4": 4, "e8m0": 8, "e4m3": 8}


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """A format of codes and scales, as data from which one kernel can read any of them.

        value = (level - zeros) * (scales * super_scales * row_scales) + minimums * super_minimums

    Each name but `level` is a part, and a part that the format lacks is left out. Fields of fewer
    than 8 bits fill a byte from its lowest bit up, in the order of their columns.
    """

    #: Of a code: 2 to 6, unsigned, or 8, signed. `codes` has the lowest `low_bits` of each, and
    #: `high_codes` the rest.
    bits: int
    #: A code's level is `levels[code]`, or without a table `code - offset`.
    levels: tuple[float, ...] = ()
    offset: int = 0
    #: Columns that share one of `scales`, `minimums` and `zeros`; 0 where there are none of these.
    group: int = 32
    #: Of `scales` and `minimums`. e8m0 is `2 ** (byte - 127)`; it, e4m3 and uint4 lie in uint8.
    scale_type: ScaleType = "float16"
    has_minimums: bool = False
    #: `zeros` are int8.
    has_zeros: bool = False
    #: Columns that share one of the float16 `super_scales` and `super_minimums`; 0 for none.
    super_group: int = 0
    #: `row_scales` are float32.
    has_row_scales: bool = False

    @property
    def low_bits(self) -> int:
        return 1 << (self.bits.bit_length() - 1)

    @property
    def high_bits(self) -> int:
        return self.bits - self.low_bits

    @property
    def part_bits(self) -> dict[str, float]:
        """Each part that runs along the columns, with its bits for one column."""
        scales = _SCALE_BITS[self.scale_type] / self.group if self.group else 0
        supers = 16 / self.super_group if self.super_group else 0
        bits = {
            "codes": self.low_bits,
            "high_codes": self.high_bits,
            "scales": scales,
            "minimums": scales * self.has_minimums,
            "zeros": 8 / self.group if self.has_zeros else 0,
            "super_scales": supers,
            "super_minimums": supers * self.has_minimums,
        }
        return {name: share for name, share in bits.items() if share}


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
    #: How its parts make values; None for dense and fp8 formats.
    encoding: Encoding | None = None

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
