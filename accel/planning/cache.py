"""How many blocks each cache group gets. Two numbers decide it, and are equal on every rank."""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.caches import CacheGroup, CacheKind

#: Groups grow in proportion to what a sequence of this length needs of each.
TYPICAL_TOKENS = 4096
#: A running sequence's state, and one that is saved for its prefix.
_SLOTS_A_SEQUENCE = 2
#: Drafts and further saved states can use more.
_MOST_SLOTS_A_SEQUENCE = 4


@dataclass(frozen=True)
class CacheShape:
    groups: tuple[CacheGroup, ...]
    #: The most tokens and sequences in one step.
    step_tokens: int
    sequences: int

    @property
    def block_size(self) -> int:
        return self.groups[0].block_size

    def blocks(self, context: int, tokens: int = 0) -> list[int]:
        """Enough for one sequence of `context`, and for typical ones that add up to `tokens`."""
        return [
            max(_for_one(group, context), self._for_many(group, context, tokens))
            + group.null_blocks
            for group in self.groups
        ]

    def _for_many(self, group: CacheGroup, context: int, tokens: int) -> int:
        sequences = tokens / min(context, TYPICAL_TOKENS)
        if group.kind is CacheKind.RECURRENT:
            return min(int(sequences * _SLOTS_A_SEQUENCE), self.sequences * _MOST_SLOTS_A_SEQUENCE)
        if group.kind is CacheKind.WINDOWED:
            # A prompt's chunk needs room beside its window.
            in_windows = int(sequences * _for_one(group, context))
            return min(group.blocks_for(tokens), in_windows + group.blocks_for(self.step_tokens))
        return group.blocks_for(tokens)


def _for_one(group: CacheGroup, context: int) -> int:
    if group.kind is CacheKind.RECURRENT:
        return _SLOTS_A_SEQUENCE
    # A window seldom starts where a block does.
    seen = group.window + group.block_size if group.window else context
    return group.blocks_for(min(context, seen))
