"""Repacks portable weights into the kernels' panels, in memory that can have huge pages."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import struct
import threading
import weakref
from dataclasses import dataclass

import torch

from accel.lowbit.formats import BLOCK_SIZE, DENSE_DTYPES
from accel.spi import AccelError, Finding, InputError, Weight
from accel.spi.text import size_text
from accel_cpu import tensors
from accel_cpu.library import FORMATS, Library

_HUGE_PAGE = 2 * 2**20
_CACHE_LINE = 64
#: Most matrices are about the size of a huge page or smaller, so neighbours share a mapping.
_REGION_BYTES = 16 * _HUGE_PAGE
#: The dtype of each low-bit format's codes, and the columns in one of them.
_CODES = {"sym_int4": (torch.uint8, 2), "sym_int8": (torch.int8, 1)}
_WEIGHT = struct.Struct("4q")


class _Region:
    """Zeroed memory, committed as it is written, and unmapped with the last weight in it."""

    def __init__(self, size: int) -> None:
        try:
            self._mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            message = f"There is no memory for {size_text(size)} of weights: {error.strerror}."
            fix = "Free some memory, or choose a smaller format with --low-bit."
            raise AccelError(Finding.error("out-of-memory", message, fix)) from error
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        skipped = -base % _HUGE_PAGE
        self.next = base + skipped
        self.end = self.next + size
        # Huge pages are only a gain in speed, and not every system has them.
        with contextlib.suppress(AttributeError, OSError):
            self._mapping.madvise(mmap.MADV_HUGEPAGE, skipped, size)


class _Allocator:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.ref[_Region] | None = None

    def take(self, size: int) -> tuple[_Region, int]:
        """An address, and the region that has to be kept for as long as it is used."""
        size += -size % _CACHE_LINE
        with self._lock:
            region = self._open() if self._open else None
            if region is None or region.next + size > region.end:
                region = _Region(max(size, _REGION_BYTES))
                if size < _REGION_BYTES:
                    self._open = weakref.ref(region)
            region.next += size
            return region, region.next - size


_allocator = _Allocator()


@dataclass(frozen=True)
class Panels:
    """A packed matrix."""

    #: Its `accel_weight`.
    fields: tuple[int, int, int, int]
    region: _Region


def pack(weight: Weight, native: Library, instruction_set: int, threads: int) -> Panels:
    name, rows, columns = weight.format.name, weight.rows, weight.columns
    parts = {key: part.contiguous() for key, part in weight.parts.items()}
    if name in DENSE_DTYPES:
        dtype = getattr(torch, DENSE_DTYPES[name])
        codes, scales = tensors.address("values", parts["values"], dtype, rows, columns), 0
    elif columns % BLOCK_SIZE:
        message = f"{name} needs a multiple of {BLOCK_SIZE} columns, not {columns}."
        raise InputError(Finding.error("width-unsuited-to-format", message, "Use a 16-bit format."))
    else:
        dtype, per_code = _CODES[name]
        blocks = columns // BLOCK_SIZE
        codes = tensors.address("codes", parts["codes"], dtype, rows, columns // per_code)
        scales = tensors.address("scales", parts["scales"], torch.float16, rows, blocks)

    shape = (FORMATS.index(name), rows, columns)
    region, start = _allocator.take(native.packed_bytes(instruction_set, _WEIGHT.pack(0, *shape)))
    native.pack(instruction_set, _WEIGHT.pack(start, *shape), codes, scales, threads)
    return Panels((start, *shape), region)
