"""Hands out the blocks of one cache group, and finds full ones again by what they hold."""

from __future__ import annotations

import hashlib
import heapq
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence


def block_key(previous: bytes, token_ids: Sequence[int]) -> bytes:
    """Names a full block by its tokens and, through the previous key, by all that precede them.

    The hash is cryptographic, since a collision would let one user read another's context.
    """
    return hashlib.sha256(previous + array("q", token_ids).tobytes()).digest()


class BlockPool:
    """A block is held by sequences, idle (nobody holds it, but it has a key), or empty.

    A host commits the cache's pages as they are first used. So the lowest empty block goes out
    first, and an untouched one only while at most `spare` blocks are idle: the blocks ever touched
    exceed the most that were held at once by no more than `spare`.
    """

    def __init__(self, total: int, spare: int = 0) -> None:
        self.total, self.spare = total, spare
        self._holders: dict[int, int] = {}
        self._empty: list[int] = []
        #: The longest unused first.
        self._idle: OrderedDict[int, None] = OrderedDict()
        #: Blocks from this one on were never handed out.
        self.touched = 0
        self._by_key: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}
        self._watched: frozenset[bytes] = frozenset()
        #: A block has got one of the keys that `watch` was last given.
        self.has_watched = False

    @property
    def free(self) -> int:
        """Blocks that nobody holds, idle ones included."""
        return self.total - len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    def find(self, key: bytes) -> int | None:
        return self._by_key.get(key)

    def has_room(self, count: int, shared: Sequence[int] = ()) -> bool:
        return count + sum(block in self._idle for block in shared) <= self.free

    def allocate(self, count: int, shared: Sequence[int] = ()) -> list[int] | None:
        """Hold the `shared` blocks and `count` new ones; None if there is no room for them."""
        if not self.has_room(count, shared):
            return None
        for block in shared:
            self._idle.pop(block, None)
        blocks = [*shared, *(self._take() for _ in range(count))]
        for block in blocks:
            self._holders[block] = self._holders.get(block, 0) + 1
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        # A sequence's end is evicted before its start, without which it would be of no use.
        for block in reversed(blocks):
            self._holders[block] -= 1
            if self._holders[block]:
                continue
            del self._holders[block]
            if block in self._keys:
                self._idle[block] = None
            else:
                heapq.heappush(self._empty, block)

    def name(self, block: int, key: bytes) -> None:
        """Let later sequences find a full block, unless its equal is known already."""
        if self._by_key.setdefault(key, block) == block:
            self._keys[block] = key
            self.has_watched |= key in self._watched

    def watch(self, keys: Iterable[bytes]) -> None:
        self._watched, self.has_watched = frozenset(keys), False

    def claim(self, block: int) -> bool:
        """Take a held block's key away, so that it may be overwritten. False if it is shared."""
        if self._holders[block] > 1:
            return False
        if block in self._keys:
            del self._by_key[self._keys.pop(block)]
        return True

    def forget_keys(self) -> None:
        self._empty = sorted([*self._empty, *self._idle])
        for mapping in (self._idle, self._by_key, self._keys):
            mapping.clear()

    def check_integrity(self, held: Iterable[int]) -> None:
        """Raise unless these are the holds, and every block is in exactly one state."""
        if Counter(held) != self._holders:
            raise AssertionError("a block is lost, or has a holder that was not counted")
        if sorted([*self._holders, *self._idle, *self._empty]) != list(range(self.touched)):
            raise AssertionError("a block is in two states, or in none")
        named = self._keys.keys()
        if self._by_key != {key: block for block, key in self._keys.items()} or not (
            self._idle.keys() <= named and named.isdisjoint(self._empty)
        ):
            raise AssertionError("a key leads to the wrong block")

    def _take(self) -> int:
        if self._empty:
            return heapq.heappop(self._empty)
        if len(self._idle) <= self.spare and self.touched < self.total:
            self.touched += 1
            return self.touched - 1
        block, _ = self._idle.popitem(last=False)
        del self._by_key[self._keys.pop(block)]
        return block
