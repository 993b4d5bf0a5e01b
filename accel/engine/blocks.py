"""Hands out the blocks of the KV cache."""

from __future__ import annotations

import heapq
from collections.abc import Iterable


class BlockAllocator:
    """The lowest free block goes out first, so the cache touches as few pages as it can."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._returned: list[int] = []
        #: Blocks from this one on were never handed out.
        self._untouched = 0

    @property
    def free(self) -> int:
        return len(self._returned) + self.total - self._untouched

    @property
    def peak(self) -> int:
        """The most blocks that were ever in use at once."""
        return self._untouched

    def allocate(self, count: int) -> list[int]:
        if count > self.free:
            raise ValueError(f"{count} blocks were asked for, and {self.free} are free")
        reused = [heapq.heappop(self._returned) for _ in range(min(count, len(self._returned)))]
        first, self._untouched = self._untouched, self._untouched + count - len(reused)
        return [*reused, *range(first, self._untouched)]

    def release(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            heapq.heappush(self._returned, block)

    def check_integrity(self, held: Iterable[int]) -> None:
        """Raise unless every block is either free or held, exactly once."""
        if sorted([*held, *self._returned]) != list(range(self._untouched)):
            raise AssertionError("a KV block is lost or has two owners")
