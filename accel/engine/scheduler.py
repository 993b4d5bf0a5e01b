"""Decides which tokens of which sequences each step computes."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from accel.engine.blocks import BlockAllocator


@dataclass(eq=False)
class Sequence:
    """The tokens of one request, and its place in the cache."""

    token_ids: list[int]
    #: Tokens whose keys and values are in the cache.
    computed: int = 0
    blocks: list[int] = field(default_factory=list)

    @property
    def pending(self) -> int:
        return len(self.token_ids) - self.computed


class Scheduler:
    """First come, first served, with chunked prefill and preemption by recomputing.

    The cache must be able to hold any one sequence alone; then the oldest always advances.
    """

    def __init__(self, blocks: int, block_size: int, max_sequences: int, max_tokens: int) -> None:
        self.allocator = BlockAllocator(blocks)
        self._block_size = block_size
        self.max_sequences = min(max_sequences, max_tokens)
        self._max_tokens = max_tokens
        self.waiting: deque[Sequence] = deque()
        #: The oldest first.
        self.running: list[Sequence] = []
        self.preemptions = 0

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Forget a sequence that has finished or is no longer wanted."""
        with suppress(ValueError):  # it can finish and be aborted at the same moment
            (self.running if sequence.blocks else self.waiting).remove(sequence)
        self._release(sequence)

    def schedule(self) -> list[tuple[Sequence, int]]:
        """The next step's sequences, each with the number of its pending tokens to compute."""
        self._grow_running()
        # Decoding sequences come first, so that a long prompt never stalls a stream.
        step = [(sequence, 1) for sequence in self.running if sequence.pending == 1]
        prefilling = deque(sequence for sequence in self.running if sequence.pending > 1)
        budget = self._max_tokens - len(step)
        while budget and (sequence := prefilling.popleft() if prefilling else self._admit()):
            count = min(sequence.pending, budget)
            step.append((sequence, count))
            budget -= count
        return step

    def check_integrity(self) -> None:
        sequences = (*self.running, *self.waiting)
        self.allocator.check_integrity(block for each in sequences for block in each.blocks)

    def _grow_running(self) -> None:
        """Give each running sequence room for its newest token, at the youngest's expense."""
        index = 0
        while index < len(self.running):
            if self._reserve(self.running[index]):
                index += 1
                continue
            youngest = self.running.pop()
            self._release(youngest)
            self.waiting.appendleft(youngest)
            self.preemptions += 1

    def _admit(self) -> Sequence | None:
        has_turn = self.waiting and len(self.running) < self.max_sequences
        # The whole prompt gets its room at once, or two half-read ones could evict each other.
        if not has_turn or not self._reserve(self.waiting[0]):
            return None
        self.running.append(self.waiting.popleft())
        return self.running[-1]

    def _reserve(self, sequence: Sequence) -> bool:
        lacking = -(-len(sequence.token_ids) // self._block_size) - len(sequence.blocks)
        if lacking > self.allocator.free:
            return False
        if lacking:
            sequence.blocks += self.allocator.allocate(lacking)
        return True

    def _release(self, sequence: Sequence) -> None:
        self.allocator.release(sequence.blocks)
        sequence.blocks, sequence.computed = [], 0
