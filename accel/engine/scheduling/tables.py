"""The blocks that one sequence holds in one cache group.

Steps run in order. So a block may be released while a step in flight still uses it: whoever gets
it next writes in a later step. It must only not be released while its own step is being built.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence

from accel.engine.scheduling.block_pool import BlockPool
from accel.models.caches import CacheGroup, CacheKind

#: The key of the sequence's block of this index.
Keys = Callable[[int], bytes]


class Table(ABC):
    """`keys` is None where prefixes are not shared."""

    def __init__(self, group: CacheGroup, pool: BlockPool, keys: Keys | None) -> None:
        self.group, self._pool, self._keys = group, pool, keys

    @property
    @abstractmethod
    def held(self) -> list[int]: ...

    @abstractmethod
    def hits(self, most: int) -> set[int]:
        """The numbers of blocks, up to `most`, after which the cache lets the sequence start."""

    @abstractmethod
    def can_start(self, hit: int, length: int) -> bool:
        """Whether a sequence of `length` tokens has room to start after `hit` blocks."""

    @abstractmethod
    def start(self, hit: int, length: int) -> None: ...

    @abstractmethod
    def reserve(self, start: int, stop: int, drafts: int = 0) -> int:
        """Make room for the tokens from `start` to `stop`, of which the last may be drafts.

        Returns the position up to which there is room.
        """

    @abstractmethod
    def advance(self, start: int, stop: int, drafts: int) -> list[int]:
        """Put reserved tokens in a step. Returns `Chunk.tables`' entry, which never changes."""

    @abstractmethod
    def publish(self, accepted: int) -> None:
        """Let others find what steps so far write of this many tokens, in this very step too."""

    @abstractmethod
    def settle(self, accepted: int, computed: int, checkpoints: Container[int]) -> None:
        """Between steps: release what a sequence that goes on from `computed` cannot need."""

    def release(self) -> None:
        self._pool.release(self.held)

    def _find(self, index: int) -> int | None:
        return self._pool.find(self._keys(index)) if self._keys else None


class BlockTable(Table):
    """For paged and windowed groups."""

    def __init__(self, group: CacheGroup, pool: BlockPool, keys: Keys | None) -> None:
        super().__init__(group, pool, keys)
        self._blocks: list[int] = []
        self._freed = self._published = 0
        self._null, self._size = pool.total, group.block_size

    @property
    def held(self) -> list[int]:
        return self._blocks[self._freed :]

    def hits(self, most: int) -> set[int]:
        hits, last_missing = {0}, -1
        for index in range(most):
            if self._find(index) is None:
                if not self.group.window:
                    break
                last_missing = index
            if self._first_seen((index + 1) * self._size) > last_missing:
                hits.add(index + 1)
        return hits

    def can_start(self, hit: int, length: int) -> bool:
        return self._pool.has_room(*self._first_blocks(hit, length))

    def start(self, hit: int, length: int) -> None:
        self._freed, self._published = self._first_seen(hit * self._size), hit
        blocks = self._pool.allocate(*self._first_blocks(hit, length))
        assert blocks is not None
        self._blocks = [self._null] * self._freed + blocks

    def reserve(self, start: int, stop: int, drafts: int = 0) -> int:
        if stop <= len(self._blocks) * self._size:
            return stop
        lacking = self.group.blocks_for(stop) - len(self._blocks)
        more = self._pool.allocate(min(lacking, self._pool.free))
        self._blocks = [*self._blocks, *(more or ())]
        return min(stop, len(self._blocks) * self._size)

    def advance(self, start: int, stop: int, drafts: int) -> list[int]:
        return self._blocks

    def publish(self, accepted: int) -> None:
        # In each layer, a step writes all of its keys and values before it reads any. So equal
        # prompts that arrive together are computed once.
        while self._keys and self._published < accepted // self._size:
            self._pool.name(self._blocks[self._published], self._keys(self._published))
            self._published += 1

    def settle(self, accepted: int, computed: int, checkpoints: Container[int]) -> None:
        self.publish(accepted)
        if (first := self._first_seen(accepted)) > self._freed:
            # One at a time, so that the oldest is the first to be evicted.
            for block in self._blocks[self._freed : first]:
                self._pool.release([block])
            self._blocks, self._freed = [self._null] * first + self._blocks[first:], first

    def _first_seen(self, position: int) -> int:
        """The index of the first block that the token at this position attends to."""
        window = self.group.window
        return max(0, position - window + 1) // self._size if window else 0

    def _first_blocks(self, hit: int, length: int) -> tuple[int, Sequence[int]]:
        """How many new blocks a start takes, and which cached ones."""
        start, window = hit * self._size, self.group.window
        # A prompt gets all its room at once, or two half-read ones could evict each other.
        stop = min(length, max(start + 1, window)) if window else length
        found = map(self._find, range(self._first_seen(start), hit))
        return self.group.blocks_for(stop) - hit, [block for block in found if block is not None]


class StateTable(Table):
    """For recurrent groups. A state is updated in place, unless it may be needed again."""

    def __init__(self, group: CacheGroup, pool: BlockPool, keys: Keys | None) -> None:
        super().__init__(group, pool, keys)
        #: The slot of the state after this many tokens.
        self._states: dict[int, int] = {}
        #: Those of the states that others can find, or will once their tokens are known.
        self._saved: set[int] = set()
        self._unpublished: set[int] = set()
        self._reserved: list[int] = []

    @property
    def held(self) -> list[int]:
        return [*self._states.values(), *self._reserved]

    def hits(self, most: int) -> set[int]:
        return {0, *(index + 1 for index in range(most) if self._find(index) is not None)}

    def can_start(self, hit: int, length: int) -> bool:
        return self._pool.has_room(1, self._saved_state(hit))

    def start(self, hit: int, length: int) -> None:
        slots = self._pool.allocate(1, self._saved_state(hit))
        assert slots is not None
        self._reserved = [slots.pop()]
        self._states = {hit * self.group.block_size: slots[0]} if hit else {}
        self._saved = set(self._states)

    def reserve(self, start: int, stop: int, drafts: int = 0) -> int:
        goes_on = stop - start > drafts
        is_full = not self._reserved and not self._pool.free
        if goes_on and is_full and start in self._saved and self._pool.claim(self._states[start]):
            # To keep it for a later prompt would cost a running sequence all of its work.
            self._saved.remove(start)
            self._unpublished.discard(start)
        needed = drafts + (goes_on and not self._in_place(start))
        if (lacking := needed - len(self._reserved)) > 0:
            self._reserved += self._pool.allocate(min(lacking, self._pool.free)) or ()
        short = max(0, needed - len(self._reserved))
        return stop - short if short <= drafts else start

    def advance(self, start: int, stop: int, drafts: int) -> list[int]:
        """The slot to read, then those for the states before and after each draft."""
        read = self._states.get(start)
        written = []
        if stop - start > drafts:
            written = [self._states.pop(start) if self._in_place(start) else self._reserved.pop()]
        written += [self._reserved.pop() for _ in range(drafts)]
        self._states.update(zip(range(stop + 1 - len(written), stop + 1), written, strict=True))
        return [written[0] if read is None else read, *written]

    def publish(self, accepted: int) -> None:
        """Nothing: a state is complete only when its step has ended."""

    def settle(self, accepted: int, computed: int, checkpoints: Container[int]) -> None:
        for length in list(self._states):
            if length > computed:  # after a rejected draft
                self._drop(length)
                continue
            if self._keys and length not in self._saved and length in checkpoints:
                self._saved.add(length)
                self._unpublished.add(length)
            if self._keys and length in self._unpublished and length <= accepted:
                self._unpublished.remove(length)
                key = self._keys(length // self.group.block_size - 1)
                self._pool.name(self._states[length], key)
            if length < accepted:
                self._drop(length)
        if self._reserved and self._in_place(computed):
            self._pool.release(self._reserved)
            self._reserved = []

    def _drop(self, length: int) -> None:
        self._pool.release([self._states.pop(length)])
        self._saved.discard(length)
        self._unpublished.discard(length)

    def _in_place(self, length: int) -> bool:
        return length in self._states and length not in self._saved

    def _saved_state(self, hit: int) -> list[int]:
        slot = self._find(hit - 1) if hit else None
        return [] if slot is None else [slot]


def new_table(group: CacheGroup, pool: BlockPool, keys: Keys | None) -> Table:
    return (StateTable if group.kind is CacheKind.RECURRENT else BlockTable)(group, pool, keys)
