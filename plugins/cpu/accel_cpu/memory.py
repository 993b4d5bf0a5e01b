"""Memory for packed weights, in mappings that can have huge pages."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
import weakref

from accel.spi import AccelError, Finding, size_text

_HUGE_PAGE = 2 * 2**20
_CACHE_LINE = 64
#: Most matrices are about the size of a huge page or smaller, so neighbours share a mapping.
_REGION_BYTES = 16 * _HUGE_PAGE


class Region:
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


class Allocator:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.ref[Region] | None = None

    def take(self, size: int) -> tuple[Region, int]:
        """An address, and the region that has to be kept for as long as it is used."""
        size += -size % _CACHE_LINE
        with self._lock:
            region = self._open() if self._open else None
            if region is None or region.next + size > region.end:
                region = Region(max(size, _REGION_BYTES))
                if size < _REGION_BYTES:
                    self._open = weakref.ref(region)
            region.next += size
            return region, region.next - size


allocator = Allocator()
