"""Repacks portable weights into the kernels' panels, and back."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from accel.lowbit.formats import DENSE_DTYPES, FP8_BLOCK_SIZE, FP8_DTYPES
from accel.spi import Format, Weight
from accel.toolkit.binding import DeferredWeight
from accel_cpu import memory
from accel_cpu.library import FORMATS, Library
from accel_cpu.tensors import address, require_indices, unfit

_WEIGHT = struct.Struct("7q")
_SOURCE = struct.Struct("2q")
#: The fields of `accel_parts`.
_PART_NAMES = (
    *("codes", "scales", "minimums", "high_codes", "zeros"),
    *("super_scales", "super_minimums", "row_scales"),
)
_SCALE_DTYPES = {"float16": torch.float16, "int8": torch.int8}
_DENSE_FORMATS = {getattr(torch, dtype): name for name, dtype in DENSE_DTYPES.items()}
#: The formats that the library itself rounds to.
_QUANTIZED = ("sym_int4", "sym_int8")


def _panel_parts(
    format: Format, rows: int, columns: int
) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    """The dtype and shape of each part that goes into the panels."""
    encoding = format.encoding
    if format.name in DENSE_DTYPES:
        return {"values": (getattr(torch, DENSE_DTYPES[format.name]), (rows, columns))}
    if encoding is None:
        return {"codes": (torch.uint8, (rows, columns))}
    dtypes = {
        "codes": torch.int8 if encoding.bits == 8 else torch.uint8,
        "high_codes": torch.uint8,
        "zeros": torch.int8,
        **dict.fromkeys(
            ("scales", "minimums"), _SCALE_DTYPES.get(encoding.scale_type, torch.uint8)
        ),
        **dict.fromkeys(("super_scales", "super_minimums"), torch.float16),
    }
    parts: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {
        name: (dtypes[name], (rows, int(columns * bits) // (8 * dtypes[name].itemsize)))
        for name, bits in encoding.part_bits.items()
    }
    return parts | ({"row_scales": (torch.float32, (rows,))} if encoding.has_row_scales else {})


def _source_format(weight: DeferredWeight) -> str | None:
    """What the library would read the file's rows as, if it can."""
    if any(data.stride(1) != 1 or not data.is_cpu for _, data in weight.parts.pieces):
        return None
    if weight.dtype == torch.uint8:
        return weight.format.name
    return _DENSE_FORMATS.get(weight.dtype) if weight.format.name in _QUANTIZED else None


class Panels:
    """A matrix in the layout of one instruction set."""

    def __init__(self, weight: Weight, native: Library, instruction_set: int, threads: int) -> None:
        self._native, self._instruction_set, self._threads = native, instruction_set, threads
        self._format, self._shape = weight.format, weight.shape
        if weight.columns % weight.format.block_size:
            raise unfit("weight", f"has {weight.columns} columns, which are no whole blocks")
        self._layout = _panel_parts(weight.format, *weight.shape)
        #: The scales of fp8, which the kernels read as they are.
        self._outside = {
            name: weight.parts[name].clone(memory_format=torch.contiguous_format)
            for name in (weight.parts if weight.format.name in FP8_DTYPES else ())
            if name not in self._layout
        }
        self._fields = (FORMATS[weight.format.name], *weight.shape, *self._scales_and_bands())
        size = native.packed_bytes(instruction_set, _WEIGHT.pack(0, *self._fields, False))
        self._region, self._start = memory.allocator.take(size)
        # If the library cannot hold a value, asking for the parts raises an error that says why.
        if not (isinstance(weight, DeferredWeight) and self._pack_from_file(weight)):
            parts = {name: weight.parts[name].contiguous() for name in self._layout}
            self._transfer(parts, undo=False)

    def record(self, rounds_x: bool = False) -> bytes:
        """Its `accel_weight`."""
        return _WEIGHT.pack(self._start, *self._fields, rounds_x)

    def _pack_from_file(self, weight: DeferredWeight) -> bool:
        format = _source_format(weight)
        if format is None:
            return False
        rows = array("q")
        for _, data in weight.parts.pieces:
            start, step = data.data_ptr(), data.stride(0) * data.itemsize
            rows.extend(
                range(start, start + len(data) * step, step) if step else [start] * len(data)
            )
        source = _SOURCE.pack(FORMATS[format], rows.buffer_info()[0])
        return self._native.pack_source(self._instruction_set, self.record(), source, self._threads)

    def portable(self) -> Weight:
        parts = {
            name: torch.empty(shape, dtype=dtype, device="cpu")
            for name, (dtype, shape) in self._layout.items()
        }
        self._transfer(parts, undo=True)
        outside = {name: part.clone() for name, part in self._outside.items()}
        return Weight(self._format, *self._shape, parts | outside)

    def _scales_and_bands(self) -> tuple[int, int]:
        if self._format.name not in FP8_DTYPES:
            return 0, 0
        (rows, columns), scales = self._shape, self._outside["scales"]
        if not self._format.tables:
            return address("scales", scales, torch.float32, rows), 0
        bands = self._outside["row_bands"]
        require_indices("row_bands", bands, 0, len(scales))
        return (
            address("scales", scales, torch.float32, len(scales), columns // FP8_BLOCK_SIZE),
            address("row_bands", bands, torch.int32, rows),
        )

    def _transfer(self, parts: Mapping[str, Tensor], undo: bool) -> None:
        starts = {
            "codes" if name == "values" else name: address(name, parts[name], dtype, *shape)
            for name, (dtype, shape) in self._layout.items()
        }
        record = array("q", (starts.get(name, 0) for name in _PART_NAMES)).tobytes()
        self._native.pack(self._instruction_set, self.record(), record, undo, self._threads)


class PanelArray:
    """A C array of `accel_weight`, which keeps its matrices alive."""

    def __init__(self, matrices: Sequence[Panels], rounds_x: bool = False) -> None:
        self.matrices = tuple(matrices)
        records = bytearray().join(matrix.record(rounds_x) for matrix in matrices)
        self._records = torch.frombuffer(records, dtype=torch.int64).clone()
        self.address = self._records.data_ptr()
