"""Decides which tokens of which sequences each step computes."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from accel.engine.scheduling.allocator import CacheAllocator
from accel.engine.scheduling.sequence import TokenSequence
from accel.spi import MOST_DRAFTS

_Sequence = TypeVar("_Sequence", bound=TokenSequence)


@dataclass(slots=True)
class Work(Generic[_Sequence]):
    """The tokens of one sequence in one step."""

    sequence: _Sequence
    start: int
    stop: int
    tables: list[list[int]]
    #: A token is sampled after each of this many of its last tokens.
    samples: int
    #: Its last tokens, where they are guesses.
    drafts: Sequence[int] = ()
    #: Where its one token is still on the device: the sequence's index in the step before.
    source: int | None = None


class Scheduler(Generic[_Sequence]):
    """First come, first served, with chunked prefill, shared prefixes and preemption.

    Steps run in order, through a pipeline of `stages`. With `overlap`, a sequence may be in a step
    while its token from the step before has not been read. The cache must be able to hold any one
    sequence alone; then the oldest always advances.

    A step samples at most `max_rows` rows, and drafts get those that no sequence has.

    After `retire`, append each sequence's accepted tokens and `commit` its work.
    """

    def __init__(
        self,
        allocator: CacheAllocator,
        max_sequences: int,
        max_tokens: int,
        stages: int = 1,
        overlap: bool = False,
        max_rows: int | None = None,
    ) -> None:
        self.allocator = allocator
        self._max_rows = min(max_rows or max_sequences, max_tokens)
        self.max_sequences = min(max_sequences, self._max_rows)
        self._max_tokens, self._stages, self._overlap = max_tokens, stages, overlap
        #: The most steps in flight.
        self.depth = max(stages, 2 if overlap else 1)
        #: All that were added and not removed, from which `start_over` rebuilds the rest.
        self._sequences: dict[_Sequence, None] = {}
        self.waiting: deque[_Sequence] = deque()
        #: The oldest first, as are the steps in flight.
        self.running: list[_Sequence] = []
        self.in_flight: deque[list[Work[_Sequence]]] = deque()
        self._retired_steps = 0
        self.preemptions = 0
        #: Tokens of all prompts that have had their turn, and those of them that were cached.
        self.prompt_tokens = self.cached_tokens = 0

    @property
    def sequences(self) -> Iterable[_Sequence]:
        return list(self._sequences)

    @property
    def draft_rows(self) -> int:
        """The drafts that the next step can check. Beside a prompt none: they would delay it."""
        if self.waiting:
            return 0
        for sequence in self.running:
            if len(sequence.token_ids) - sequence.computed > 1:
                return 0
        return self._max_rows - len(self.running)

    def add(self, sequence: _Sequence, first: bool = False) -> None:
        if not sequence.removed:
            self._sequences[sequence] = None
            (self.waiting.appendleft if first else self.waiting.append)(sequence)

    def remove(self, sequence: _Sequence) -> None:
        """Forget a sequence. What steps in flight compute for it is dropped."""
        sequence.removed = True
        if sequence in self._sequences:  # it can be aborted before it is added, or as it finishes
            del self._sequences[sequence]
            with suppress(ValueError):  # after an interrupt in `add`
                (self.waiting if sequence.tables is None else self.running).remove(sequence)
            self.allocator.release(sequence)

    def schedule(self) -> list[Work[_Sequence]]:
        """Put the next step in flight. It is empty if nothing can start before one retires."""
        if len(self.in_flight) == self.depth or self._must_wait():
            return []
        preemptions = self.preemptions
        # Decoding sequences come first, so that a long prompt never stalls a stream.
        decoding, prefilling = self._reserve_running()
        # Equal shares keep every stage of a pipeline busy. Who has waited longest goes first.
        share = -(-len(self.running) // self._stages)
        if len(decoding) > share:
            decoding = sorted(decoding, key=operator.attrgetter("last_step"))[:share]

        step: list[Work[_Sequence]] = []
        spare_rows, budget = self.draft_rows, self._max_tokens - len(decoding)
        for sequence in decoding:
            drafts = self._reserve_drafts(sequence, spare_rows) if sequence.drafts else 0
            spare_rows -= drafts
            budget -= drafts
            self._advance(step, sequence, 1 + drafts, drafts)
        may_admit = preemptions == self.preemptions
        while budget and (prefilling or (may_admit and self._admit())):
            sequence = prefilling.pop(0) if prefilling else self.running[-1]
            rest = len(sequence.token_ids) - sequence.computed
            count = self.allocator.prompt_chunk(sequence, min(rest, budget))
            self._advance(step, sequence, count)
            budget -= count
        if step:
            self.in_flight.append(step)
        if self.allocator.frees_early:
            for work in step:
                self.allocator.settle(work.sequence)
        return step

    def retire(self) -> list[Work[_Sequence]]:
        """The oldest step in flight has been computed. Returns it."""
        self._retired_steps += 1
        return self.in_flight.popleft()

    def commit(self, work: Work[_Sequence]) -> None:
        """Keep the state of the tokens that the sequence now has, and undo the other drafts."""
        sequence = work.sequence
        if work.samples:
            sequence.awaited -= 1
            if work.drafts:
                sequence.computed = min(sequence.computed, len(sequence.token_ids) - 1)
            # Only drafts, or a step that runs ahead, have computed a token before it was known.
            if work.drafts or sequence.awaited:
                self.allocator.settle(sequence)

    def requeue(self, sequence: _Sequence) -> None:
        """Have a sequence start again, from whatever prefix the cache then has."""
        if sequence.tables is not None:
            self.running.remove(sequence)
            self.allocator.release(sequence)
            self.waiting.appendleft(sequence)
        sequence.keys = []

    def start_over(self) -> None:
        """After a failure or an interrupt anywhere, only the sequences' tokens can be trusted."""
        self.allocator.reset()
        self.in_flight.clear()
        self._sequences = {each: None for each in self._sequences if not each.removed}
        self.running, self.waiting = [], deque(self._sequences)
        for sequence in self.waiting:
            sequence.tables, sequence.keys, sequence.drafts = None, [], []
            sequence.computed, sequence.awaited, sequence.last_step = 0, 0, -1

    def check_integrity(self) -> None:
        listed = [*self.running, *self.waiting]
        if len(listed) != len(self._sequences) or set(listed) != self._sequences.keys():
            raise AssertionError("a sequence is lost, or is listed twice")
        if any(each.tables is not None for each in self.waiting):
            raise AssertionError("a waiting sequence holds blocks")
        self.allocator.check_integrity(self.running)

    def _must_wait(self) -> bool:
        """On one stage, a step without those that cannot run ahead would halve their speed."""
        return (
            self._stages == 1
            and bool(self.in_flight)
            and any(
                each.awaited and len(each.token_ids) < each.horizon and not self._is_ready(each)
                for each in self.running
            )
        )

    def _is_ready(self, sequence: TokenSequence) -> bool:
        if not sequence.awaited:
            return sequence.computed < len(sequence.token_ids)
        # The device keeps the tokens of its newest step alone. In a pipeline, a step that waits
        # for those holds up all the others.
        return (
            self._overlap
            and sequence.runs_ahead
            and sequence.awaited == 1
            and sequence.computed == len(sequence.token_ids) < sequence.horizon
            and sequence.last_step == self._retired_steps + len(self.in_flight) - 1
            and (self._stages == 1 or len(self._sequences) == 1)
        )

    def _reserve_running(self) -> tuple[list[_Sequence], list[_Sequence]]:
        """Give each sequence that is ready room for a token, at the youngest's expense.

        Returns those that decode, and those in their prompts.
        """
        decoding: list[_Sequence] = []
        prefilling: list[_Sequence] = []
        index = 0
        while index < len(self.running):
            sequence = self.running[index]
            if self._is_ready(sequence):
                if not self.allocator.reserve(sequence, 1):
                    self.requeue(self.running[-1])
                    self.preemptions += 1
                    continue
                decodes = len(sequence.token_ids) - sequence.computed <= 1
                (decoding if decodes else prefilling).append(sequence)
            index += 1
        return decoding, prefilling

    def _reserve_drafts(self, sequence: TokenSequence, most: int) -> int:
        if sequence.awaited or not sequence.generates:
            return 0
        before_horizon = sequence.horizon - len(sequence.token_ids)
        count = max(0, min(len(sequence.drafts), most, before_horizon, MOST_DRAFTS))
        return self.allocator.reserve(sequence, 1 + count, count) - 1

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) >= self.max_sequences:
            return False
        sequence = self.waiting[0]
        # One that was preempted in flight first gets the tokens of those steps.
        if sequence.last_step >= self._retired_steps or not self.allocator.start(sequence):
            return False
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            self.prompt_tokens += len(sequence.token_ids)
            self.cached_tokens += sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _advance(
        self, step: list[Work[_Sequence]], sequence: _Sequence, count: int, drafts: int = 0
    ) -> None:
        start, source = sequence.computed, sequence.last_index if sequence.awaited else None
        tables = self.allocator.advance(sequence, count, drafts)
        is_last = sequence.computed >= len(sequence.token_ids)
        samples = 1 + drafts if is_last and sequence.generates else 0
        guesses: Sequence[int] = ()
        if sequence.drafts:
            guesses, sequence.drafts = sequence.drafts[:drafts], []
        sequence.awaited += samples > 0
        sequence.last_step = self._retired_steps + len(self.in_flight)
        sequence.last_index = len(step)
        step.append(Work(sequence, start, sequence.computed, tables, samples, guesses, source))
