"""One cache over all groups: a sequence gets room, and a prefix, in every group or in none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from accel.engine.scheduling.block_pool import BlockPool
from accel.engine.scheduling.sequence import TokenSequence
from accel.engine.scheduling.tables import new_table
from accel.models.caches import CacheGroup, CacheKind

#: A prompt's state is saved at least this far before its end. A chat template often writes the
#: start of the assistant's turn in one way for the prompt and in another for the history.
_PROMPT_TAIL = 8
#: The state is also saved every this many blocks of an answer, which the next turn resends.
_ANSWER_BLOCKS = 16
#: Of the tokens that may be kept for their prefixes, this many count as one saved state.
_TOKENS_A_STATE = 1024


class _Blocked(NamedTuple):
    """A sequence that could not start, and the pool that had too few free blocks."""

    sequence: TokenSequence
    pool: BlockPool
    free: int


class CacheAllocator:
    """`blocks` are those of each group. `prefix_tokens` bounds the memory that is touched only to
    keep prefixes; with None, no prefix is shared."""

    def __init__(self, blocks: Mapping[CacheGroup, int], prefix_tokens: int | None = None) -> None:
        self._blocks, self._prefix_tokens = blocks, prefix_tokens
        self._block_size = next(iter(blocks)).block_size
        self._saves_states = prefix_tokens is not None and any(map(_is_recurrent, blocks))
        #: Whether a running sequence ever has blocks that it no longer needs.
        self.frees_early = any(group.kind is not CacheKind.PAGED for group in blocks)
        self.pools: dict[CacheGroup, BlockPool] = {}
        self._blocked: _Blocked | None = None
        self.reset()

    @property
    def total(self) -> int:
        return sum(pool.total for pool in self.pools.values())

    @property
    def free(self) -> int:
        """Blocks that nobody holds, idle ones included."""
        return sum(pool.free for pool in self.pools.values())

    @property
    def idle(self) -> int:
        return sum(pool.idle for pool in self.pools.values())

    def reset(self) -> None:
        def spare(group: CacheGroup) -> int:
            each = _TOKENS_A_STATE if _is_recurrent(group) else group.block_size
            return -(-(self._prefix_tokens or 0) // each)

        self._blocked = None
        self.pools = {
            group: BlockPool(blocks - group.null_blocks, spare(group))
            for group, blocks in self._blocks.items()
        }

    def forget_prefixes(self) -> None:
        for pool in self.pools.values():
            pool.forget_keys()

    def start(self, sequence: TokenSequence) -> bool:
        """Give it tables, after the longest prefix that every group has. False without room."""
        if self._is_still_blocked(sequence):
            return False
        size, length = self._block_size, len(sequence.token_ids)
        shares = self._prefix_tokens is not None
        keys = partial(sequence.key, block_size=size) if shares else None
        tables = [new_table(group, pool, keys) for group, pool in self.pools.items()]
        # The last token is always computed, for its logits.
        most = min(length - 1, sequence.most_cached) // size if shares else 0
        hits = {table: table.hits(most) for table in tables}
        hit = _longest(hits.values())
        if full := next((table for table in tables if not table.can_start(hit, length)), None):
            self._block(sequence, self.pools[full.group])
            return False
        self._blocked = None
        for table in tables:
            table.start(hit, length)
        sequence.tables, sequence.computed = tables, hit * size
        if self._saves_states:
            # Where it parts from an earlier sequence, the next one is likely to as well.
            parting = _longest(own for table, own in hits.items() if not _is_recurrent(table.group))
            wanted = parting, (length - _PROMPT_TAIL) // size
            sequence.checkpoints = {blocks * size for blocks in wanted if blocks > hit}
        return True

    def reserve(self, sequence: TokenSequence, count: int, drafts: int = 0) -> int:
        """Make room for the next `count` tokens, or as many as can be. Returns how many."""
        start = sequence.computed
        stop = start + count
        for table in sequence.tables or ():
            if (reached := table.reserve(start, stop, drafts)) < stop:
                stop, drafts = reached, max(0, drafts - (stop - reached))
        return stop - start

    def prompt_chunk(self, sequence: TokenSequence, most: int) -> int:
        """Reserve up to `most` tokens of a prompt. A chunk ends where its state is to be saved."""
        ahead = (length - sequence.computed for length in sequence.checkpoints)
        return self.reserve(sequence, min([most, *(count for count in ahead if count > 0)]))

    def advance(self, sequence: TokenSequence, count: int, drafts: int) -> list[list[int]]:
        """Put reserved tokens in a step. Returns `Chunk.tables`."""
        start, tables = sequence.computed, []
        sequence.computed += count
        accepted = sequence.accepted
        for table in sequence.tables or ():
            tables.append(table.advance(start, start + count, drafts))
            table.publish(accepted)
        if self._saves_states and count == drafts + 1:
            every = _ANSWER_BLOCKS * self._block_size
            if (length := sequence.computed // every * every) > start:
                sequence.checkpoints.add(length)
        return tables

    def settle(self, sequence: TokenSequence) -> None:
        """Between steps: publish what is accepted, and release what is no longer needed."""
        accepted = sequence.accepted
        for table in sequence.tables or ():
            table.settle(accepted, sequence.computed, sequence.checkpoints)

    def release(self, sequence: TokenSequence) -> None:
        for table in sequence.tables or ():
            table.release()
        sequence.tables, sequence.computed = None, 0
        if self._blocked and self._blocked.sequence is sequence:
            self._blocked = None

    def check_integrity(self, sequences: Iterable[TokenSequence]) -> None:
        tables = [table for sequence in sequences for table in sequence.tables or ()]
        for group, pool in self.pools.items():
            pool.check_integrity(b for table in tables if table.group == group for b in table.held)

    def _block(self, sequence: TokenSequence, full: BlockPool) -> None:
        self._blocked = _Blocked(sequence, full, full.free)
        for pool in self.pools.values():
            pool.watch(sequence.keys)

    def _is_still_blocked(self, sequence: TokenSequence) -> bool:
        """A long prompt's look-up is slow, so it waits for more room or a longer cached prefix."""
        blocked = self._blocked
        if blocked is None or blocked.sequence is not sequence or blocked.pool.free > blocked.free:
            return False
        return not any(pool.has_watched for pool in self.pools.values())


def _is_recurrent(group: CacheGroup) -> bool:
    return group.kind is CacheKind.RECURRENT


def _longest(hits: Iterable[set[int]]) -> int:
    each = list(hits)
    return max(set.intersection(*each)) if each else 0
