"""Memory for packed weights, in mappings that can have huge pages."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from accel.spi import AccelError, Device, Finding, size_text

_HUGE_PAGE = 2 * 2**20
_CACHE_LINE = 64
#: Most matrices are about the size of a huge page or smaller, so neighbours share a mapping.
_REGION_BYTES = 16 * _HUGE_PAGE
#: Of a model's weights, what is committed ahead. The rest leaves room for the mapped file's pages.
_SHARE_AHEAD = 0.75
#: Between two writes of this size the thread waits for the GIL, for up to 5 ms.
_BYTES_A_WRITE = 32 * _HUGE_PAGE
_SECOND_NUMA_NODE = Path("/sys/devices/system/node/node1")


class Region:
    """Zeroed memory, committed as it is written, and unmapped with the last weight in it."""

    def __init__(self, size: int) -> None:
        try:
            self._mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            message = f"There is no memory for {size_text(size)} of weights: {error.strerror}."
            fix = "Free some memory, or choose a smaller format with --low-bit."
            raise AccelError(Finding.error("out-of-memory", message, fix)) from error
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        skipped = -self._base % _HUGE_PAGE
        self.next = self._base + skipped
        self.end = self.next + size
        # Huge pages are only a gain in speed, and not every system has them.
        with contextlib.suppress(AttributeError, OSError):
            self._mapping.madvise(mmap.MADV_HUGEPAGE, skipped, size)

    def close(self) -> None:
        """Give back the pages that no weight has taken."""
        unused = self.next + -self.next % mmap.PAGESIZE - self._base
        self._mapping.madvise(mmap.MADV_DONTNEED, unused)
        self.end = self.next


class _Reserve:
    """A region that a thread commits, until the first weight comes for it."""

    def __init__(self, size: int) -> None:
        self._region, self._stopped = Region(size), threading.Event()
        self._thread = threading.Thread(target=self._commit, name="accel-memory", daemon=True)
        self._thread.start()

    def _commit(self) -> None:
        region = self._region
        for start in range(region.next, region.end, _BYTES_A_WRITE):
            if not self._stopped.is_set():
                ctypes.memset(start, 0, min(_BYTES_A_WRITE, region.end - start))

    def region(self) -> Region:
        self._stopped.set()
        self._thread.join()
        return self._region


#: Only the thread that loads a model takes from its reserve, so that both are freed together.
_reserve: ContextVar[_Reserve | None] = ContextVar("reserve", default=None)


@contextlib.contextmanager
def reserved(device: Device, weight_bytes: int) -> Iterator[None]:
    """Has an idle core take the weights' page faults, while another imports torch."""
    size = min(int(_SHARE_AHEAD * weight_bytes), device.free_memory - weight_bytes)
    has_kernels = device.details.get("instruction_set") is not None
    # One thread would put all the pages on its own NUMA node.
    if size < _BYTES_A_WRITE or device.threads < 2 or not has_kernels or _SECOND_NUMA_NODE.exists():
        yield
        return
    reserve = _Reserve(size)
    token = _reserve.set(reserve)
    try:
        yield
    finally:
        _reserve.reset(token)
        reserve.region().close()


class Allocator:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.ref[Region] | None = None

    def take(self, size: int) -> tuple[Region, int]:
        """An address, and the region that has to be kept for as long as it is used."""
        size += -size % _CACHE_LINE
        with self._lock:
            region = self._with_room(size)
            region.next += size
            return region, region.next - size

    def _with_room(self, size: int) -> Region:
        reserve = _reserve.get()
        for region in (reserve and reserve.region(), self._open and self._open()):
            if region and region.next + size <= region.end:
                return region
        region = Region(max(size, _REGION_BYTES))
        if size < _REGION_BYTES:
            self._open = weakref.ref(region)
        return region


allocator = Allocator()
