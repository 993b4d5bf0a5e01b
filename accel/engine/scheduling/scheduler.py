"""Decides which tokens of which sequences each step computes."""

from __future__ import annotations

import hashlib
import operator
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from accel.engine.scheduling.allocator import BlockAllocator, block_key


@dataclass(eq=False)
class Sequence:
    """The tokens of one request, and its place in the cache."""

    token_ids: list[int]
    #: Only sequences with the same salt share blocks.
    salt: str = ""
    rotary_offset: int = 0
    #: Tokens whose keys and values are in the cache, or will be before any later step runs.
    computed: int = 0
    blocks: list[int] = field(default_factory=list)
    #: The keys of its full blocks, as far as they have been needed.
    keys: list[bytes] = field(default_factory=list)
    #: Tokens of the prompt that were found in the cache; None until its first turn.
    cached_tokens: int | None = None
    #: The number of the last step that it was in.
    last_step: int = -1
    removed: bool = False

    @property
    def pending(self) -> int:
        return len(self.token_ids) - self.computed


_Sequence = TypeVar("_Sequence", bound=Sequence)


class Work(NamedTuple, Generic[_Sequence]):
    """The tokens of one sequence in one step."""

    sequence: _Sequence
    start: int
    stop: int
    #: They are its last, so the step chooses the next one.
    draws: bool


class Scheduler(Generic[_Sequence]):
    """First come, first served, with chunked prefill, shared prefixes and preemption.

    Up to `depth` steps are in flight, and they run in order. `spare_blocks` is the allocator's
    `spare`, or None to share no prefixes. The cache must be able to hold any one sequence alone;
    then the oldest always advances.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int,
        max_sequences: int,
        max_tokens: int,
        depth: int = 1,
        spare_blocks: int | None = None,
    ) -> None:
        self.allocator = BlockAllocator(blocks, spare_blocks or 0)
        self._shares_prefixes = spare_blocks is not None
        self._block_size = block_size
        self.max_sequences = min(max_sequences, max_tokens)
        self._max_tokens = max_tokens
        self._depth = depth
        self.waiting: deque[_Sequence] = deque()
        #: The oldest first, as are the steps in flight.
        self.running: list[_Sequence] = []
        self.in_flight: deque[list[Work[_Sequence]]] = deque()
        self._retired_steps = 0
        self.preemptions = 0
        #: Tokens of all prompts that have had their turn, and those of them that were cached.
        self.prompt_tokens = self.cached_tokens = 0

    def add(self, sequence: _Sequence) -> None:
        if not sequence.removed:
            self.waiting.append(sequence)

    def remove(self, sequence: _Sequence) -> None:
        """Forget a sequence. It keeps its blocks for as long as a step in flight uses them."""
        if sequence.removed:  # it can finish and be aborted at the same moment
            return
        with suppress(ValueError):  # another thread can abort it before it is added
            (self.running if sequence.blocks else self.waiting).remove(sequence)
        sequence.removed = True
        if not self._is_in_flight(sequence):
            self._release(sequence)

    def schedule(self) -> list[Work[_Sequence]]:
        """Put the next step in flight. It is empty if nothing can start before one retires."""
        if len(self.in_flight) == self._depth:
            return []
        roomy = self._grow_running()
        may_admit = len(roomy) == len(self.running)
        # Decoding sequences come first, so that a long prompt never stalls a stream.
        decoding = [sequence for sequence in roomy if sequence.pending == 1]
        prefilling = deque(sequence for sequence in roomy if sequence.pending > 1)
        # Equal shares keep every stage of a pipeline busy. Who has waited longest goes first.
        share = -(-len(self.running) // self._depth)
        if len(decoding) > share:
            decoding = sorted(decoding, key=operator.attrgetter("last_step"))[:share]
        step = [self._advance(sequence, 1) for sequence in decoding]
        budget = self._max_tokens - len(step)
        while budget and (prefilling or (may_admit and self._admit())):
            sequence = prefilling.popleft() if prefilling else self.running[-1]
            count = min(sequence.pending, budget)
            step.append(self._advance(sequence, count))
            budget -= count
        if step:
            self.in_flight.append(step)
        return step

    def retire(self) -> list[Work[_Sequence]]:
        """The oldest step in flight has been computed. Returns it."""
        step = self.in_flight.popleft()
        self._retired_steps += 1
        for work in step:
            if work.sequence.removed and not self._is_in_flight(work.sequence):
                self._release(work.sequence)
        return step

    def requeue(self, sequence: _Sequence) -> None:
        """Have a running sequence, which is in no step in flight, start again."""
        self.running.remove(sequence)
        self._release(sequence)
        sequence.keys = []
        self.waiting.appendleft(sequence)

    def start_over(self) -> None:
        """After a step has failed, nothing in the cache can be trusted."""
        self.allocator = BlockAllocator(self.allocator.total, self.allocator.spare)
        self._retired_steps += len(self.in_flight)
        self.in_flight.clear()
        self.running, self.waiting = [], deque(dict.fromkeys([*self.running, *self.waiting]))
        for sequence in self.waiting:
            sequence.blocks, sequence.keys, sequence.computed, sequence.last_step = [], [], 0, -1

    def check_integrity(self) -> None:
        flying = (work.sequence for step in self.in_flight for work in step)
        sequences = {*self.running, *self.waiting, *flying}
        self.allocator.check_integrity(block for each in sequences for block in each.blocks)

    def _is_in_flight(self, sequence: Sequence) -> bool:
        return sequence.last_step >= self._retired_steps

    def _advance(self, sequence: _Sequence, count: int) -> Work[_Sequence]:
        start, size = sequence.computed, self._block_size
        sequence.computed += count
        sequence.last_step = self._retired_steps + len(self.in_flight)
        # Named at once, so that equal prompts which arrive together are computed once: in each
        # layer, a step writes all of its keys and values before it reads any.
        if self._shares_prefixes:
            for index in range(start // size, sequence.computed // size):
                self.allocator.name(sequence.blocks[index], self._key(sequence, index))
        return Work(sequence, start, sequence.computed, not sequence.pending)

    def _grow_running(self) -> list[_Sequence]:
        """Give running sequences room for their newest tokens, at the youngest's expense.

        Returns those that have it. While the youngest is in flight, the rest have to wait for it.
        """
        index = 0
        while index < len(self.running):
            if self._reserve(self.running[index]):
                index += 1
            elif self._is_in_flight(self.running[-1]):
                break
            else:
                self.requeue(self.running[-1])
                self.preemptions += 1
        return self.running[:index]

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) >= self.max_sequences:
            return False
        sequence = self.waiting[0]
        # The last token is always computed, for its logits.
        full = (len(sequence.token_ids) - 1) // self._block_size if self._shares_prefixes else 0
        shared = self.allocator.find(self._key(sequence, index) for index in range(full))
        # The whole prompt gets its room at once, or two half-read ones could evict each other.
        blocks = self.allocator.allocate(self._lacking(sequence) - len(shared), shared)
        if blocks is None:
            return False
        sequence.blocks, sequence.computed = blocks, len(shared) * self._block_size
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            self.prompt_tokens += len(sequence.token_ids)
            self.cached_tokens += sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _reserve(self, sequence: Sequence) -> bool:
        if lacking := self._lacking(sequence):
            blocks = self.allocator.allocate(lacking)
            if blocks is None:
                return False
            sequence.blocks = sequence.blocks + blocks  # a step in flight may hold the old list
        return True

    def _lacking(self, sequence: Sequence) -> int:
        return -(-len(sequence.token_ids) // self._block_size) - len(sequence.blocks)

    def _key(self, sequence: Sequence, index: int) -> bytes:
        keys, size = sequence.keys, self._block_size
        while len(keys) <= index:
            start = len(keys) * size
            previous = keys[-1] if keys else _root_key(sequence)
            keys.append(block_key(previous, sequence.token_ids[start : start + size]))
        return keys[index]

    def _release(self, sequence: Sequence) -> None:
        self.allocator.release(sequence.blocks)
        sequence.blocks, sequence.computed = [], 0


def _root_key(sequence: Sequence) -> bytes:
    """All that a block's values depend on besides tokens. No block's key has this length."""
    return hashlib.sha512(ascii((sequence.rotary_offset, sequence.salt)).encode()).digest()
