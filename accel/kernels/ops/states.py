"""What the ops with recurrent state share: the walk over a batch, and their cases' slots."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from accel.kernels.batches import BatchBuilder
from accel.kernels.ops.base import Seeded
from accel.spi import MOST_DRAFTS, NO_SLOT, Batch

#: Slots that no sequence of a case names, and that have to stay as they are.
_UNUSED_SLOTS = 2


class StateSpan(NamedTuple):
    """One sequence's part of a step."""

    sequence: int
    start: int
    stop: int
    #: It starts from zeros.
    fresh: bool

    @property
    def may_save(self) -> range:
        """The tokens that may have a slot."""
        drafts = self.stop - self.start - 1
        return range(self.start if drafts <= MOST_DRAFTS else self.stop - 1, self.stop)


def state_spans(batch: Batch) -> Iterator[StateSpan]:
    for sequence, (start, stop) in enumerate(itertools.pairwise(batch.host_query_starts)):
        yield StateSpan(sequence, start, stop, batch.host_context_lens[sequence] <= stop - start)


def first_state(state: Tensor, batch: Batch, span: StateSpan) -> Tensor:
    """A copy of the state from which a sequence starts."""
    if span.fresh:
        return state.new_zeros(state.shape[1:])
    return state.index_select(0, batch.block_tables[span.sequence, :1])[0]


def save_state(state: Tensor, batch: Batch, token: int, values: Tensor) -> None:
    """Write a token's slot. To ask whether it has one would wait, so slot 0 may be rewritten."""
    slot = batch.slots[token : token + 1].long()
    row = slot.clamp(min=0)
    kept = state.index_select(0, row)
    state.index_copy_(0, row, torch.where(slot == NO_SLOT, kept, values.detach()))


def state_inputs(shape: tuple[int, ...], seeded: Seeded) -> tuple[Tensor, Batch]:
    """States and a batch over shuffled slots, with NaN in each slot that is not read.

    Every other sequence works in place. A short one saves the state after each of its last tokens.
    """
    past_lens = list(seeded.past_lens)
    if seeded.any_past and len(past_lens) > 1:
        past_lens[1] = 0  # so that even a self-test starts a sequence
    saves = [min(length, 3) if length <= MOST_DRAFTS + 1 else 1 for length in seeded.query_lens]
    free = list(range(sum(saves) + len(saves) + _UNUSED_SLOTS))
    seeded.random.shuffle(free)
    state = torch.full((len(free), *shape), torch.nan)
    builder = BatchBuilder(block_size=1)
    for index, (length, past) in enumerate(zip(seeded.query_lens, past_lens, strict=True)):
        if not length:
            builder.add_padding()
            continue
        written = [free.pop() for _ in range(saves[index])]
        read = free.pop() if index % 2 else written[0]
        if past:
            state[read] = seeded.normal(*shape)
        builder.add_recurrent(past, past + length, [read, *written])
    return state, builder.build("cpu", filler=free[0], spare=1)
