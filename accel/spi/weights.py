"""Weight matrices in their portable form, which holds the same values on every backend."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

_Packed = TypeVar("_Packed")


@dataclass(frozen=True, kw_only=True)
class Format:
    """A way to store a matrix as named parts, each with one row for each row of the matrix."""

    name: str
    #: Columns that are stored together. A matrix's width is a multiple of it.
    block_size: int
    block_bytes: int
    #: Rows of finite floating-point values to parts.
    quantize: Callable[[Tensor], dict[str, Tensor]]
    #: Parts to float32 rows, on the parts' device.
    dequantize: Callable[[Mapping[str, Tensor]], Tensor]

    def bytes_for(self, rows: int, columns: int) -> int:
        return rows * -(-columns // self.block_size) * self.block_bytes


@dataclass(frozen=True, eq=False)
class Weight:
    """A `[rows, columns]` matrix on the host. Kernels repack it, and the engine then drops it."""

    format: Format
    rows: int
    columns: int
    parts: Mapping[str, Tensor]
    _packed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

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

    def dequantize(self) -> Tensor:
        return self.format.dequantize(self.parts)
