"""Repacks portable weights into the kernels' panels, and back."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from accel.lowbit.formats import BLOCK_SIZE, DENSE_DTYPES, FP8_BLOCK_SIZE, FP8_DTYPES
from accel.spi import Weight
from accel_cpu import memory
from accel_cpu.library import FORMATS, Library
from accel_cpu.tensors import address, require_indices, unfit

_WEIGHT = struct.Struct("6q")
_PARTS = struct.Struct("3q")


def _panel_parts(format: str, columns: int) -> dict[str, tuple[torch.dtype, int]]:
    """The dtype and width of each part that goes into the panels, in the order of `accel_parts`."""
    if format in DENSE_DTYPES:
        return {"values": (getattr(torch, DENSE_DTYPES[format]), columns)}
    if format in FP8_DTYPES:
        return {"codes": (torch.uint8, columns)}
    codes = (torch.int8, columns) if format == "sym_int8" else (torch.uint8, columns // 2)
    for_blocks = ("scales", "minimums") if format == "asym_int4" else ("scales",)
    return {"codes": codes} | dict.fromkeys(for_blocks, (torch.float16, columns // BLOCK_SIZE))


class Panels:
    """A matrix in the layout of one instruction set."""

    def __init__(self, weight: Weight, native: Library, instruction_set: int, threads: int) -> None:
        self._native, self._instruction_set, self._threads = native, instruction_set, threads
        self._format, self._shape = weight.format, weight.shape
        if weight.columns % weight.format.block_size:
            raise unfit("weight", f"has {weight.columns} columns, which are no whole blocks")
        self._layout = _panel_parts(weight.format.name, weight.columns)
        #: The scales of fp8, which the kernels read as they are.
        self._outside = {
            name: part.clone(memory_format=torch.contiguous_format)
            for name, part in weight.parts.items()
            if name not in self._layout
        }
        fields = (FORMATS[weight.format.name], *weight.shape, *self._scales_and_bands())
        size = native.packed_bytes(instruction_set, _WEIGHT.pack(0, *fields))
        self._region, start = memory.allocator.take(size)
        #: Its `accel_weight`.
        self.record = _WEIGHT.pack(start, *fields)
        self._transfer({name: weight.parts[name].contiguous() for name in self._layout}, undo=False)

    def portable(self) -> Weight:
        rows = self._shape[0]
        parts = {
            name: torch.empty(rows, width, dtype=dtype, device="cpu")
            for name, (dtype, width) in self._layout.items()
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
        starts = [
            address(name, parts[name], dtype, self._shape[0], width)
            for name, (dtype, width) in self._layout.items()
        ]
        record = _PARTS.pack(*[*starts, 0, 0][:3])
        self._native.pack(self._instruction_set, self.record, record, undo, self._threads)


class PanelArray:
    """A C array of `accel_weight`, which keeps its matrices alive."""

    def __init__(self, matrices: Sequence[Panels]) -> None:
        self.matrices = tuple(matrices)
        records = bytearray().join(matrix.record for matrix in matrices)
        self._records = torch.frombuffer(records, dtype=torch.int64).clone()
        self.address = self._records.data_ptr()
