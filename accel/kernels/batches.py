"""Works out a `Batch` from its sequences."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from accel.spi import MOST_DRAFTS, NO_SLOT, Batch, BoundOp, Call, run_calls
from accel.spi.steps import prepare_calls


class BatchBuilder:
    """Its lists are the fields of `Batch`, on the host."""

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self.positions: list[int] = []
        self.slots: list[int] = []
        self.query_starts = [0]
        self.context_lens: list[int] = []
        self.block_tables: list[Sequence[int]] = []

    def add(self, start: int, stop: int, blocks: Sequence[int], rotary_offset: int = 0) -> None:
        """A sequence's tokens from `start` to `stop`, in a paged cache."""
        size = self._block_size
        if stop == start + 1:  # as in every decode step
            self.slots.append(blocks[start // size] * size + start % size)
            self._add((start + rotary_offset,), stop, blocks)
            return
        for index in range(start // size, -(-stop // size)):
            shift = (blocks[index] - index) * size
            self.slots += range(
                max(start, index * size) + shift, min(stop, (index + 1) * size) + shift
            )
        self._add(range(start + rotary_offset, stop + rotary_offset), stop, blocks)

    def add_recurrent(
        self, start: int, stop: int, slots: Sequence[int], rotary_offset: int = 0
    ) -> None:
        """The same with a state: the slot to read, then those of the last few tokens."""
        read, *written = slots
        self.slots += [NO_SLOT] * (stop - start - len(written)) + written
        self._add(range(start + rotary_offset, stop + rotary_offset), stop, [read])

    def add_padding(self, tokens: int = 1, empty: int = 0) -> None:
        """A sequence with no context, and then `empty` more that have no tokens either."""
        self.slots += [NO_SLOT] * tokens
        self._add([0] * tokens, 0, ())
        self.query_starts += [len(self.positions)] * empty
        self.context_lens += [0] * empty
        self.block_tables += [()] * empty

    def build(self, torch_device: str | torch.device, filler: int = 0, spare: int = 0) -> Batch:
        """In new tensors. Tables are `spare` wider than the longest, and end in block `filler`."""

        def send(values: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
            return torch.tensor(values, dtype=torch.int32).to(torch_device, non_blocking=True)

        width = max(1, max(map(len, self.block_tables), default=0) + spare)
        tables = [[*blocks, *[filler] * (width - len(blocks))] for blocks in self.block_tables]
        return Batch(
            positions=send(self.positions),
            slots=send(self.slots),
            query_starts=send(self.query_starts),
            context_lens=send(self.context_lens),
            block_tables=send(tables).view(-1, width),
            host_query_starts=self.query_starts,
            host_context_lens=self.context_lens,
        )

    def _add(self, positions: Sequence[int], context_len: int, blocks: Sequence[int]) -> None:
        self.positions += positions
        self.query_starts.append(len(self.positions))
        self.context_lens.append(context_len)
        self.block_tables.append(blocks)


def prompt_runs(batch: Batch) -> Iterator[tuple[bool, range]]:
    """Neighbouring sequences, and whether they are prompts. The rest decode or check drafts."""
    starts, lengths = batch.host_query_starts, batch.host_context_lens

    def is_prompt(sequence: int) -> bool:
        return lengths[sequence] > 0 and starts[sequence + 1] - starts[sequence] > MOST_DRAFTS + 1

    for are_prompts, members in itertools.groupby(range(len(lengths)), is_prompt):
        run = list(members)
        yield are_prompts, range(run[0], run[-1] + 1)


def sub_batch(batch: Batch, sequences: range) -> tuple[slice, Batch]:
    """These sequences' tokens, and their batch."""
    first, stop = sequences.start, sequences.stop
    starts = batch.host_query_starts[first : stop + 1]
    tokens = slice(starts[0], starts[-1])
    return tokens, Batch(
        positions=batch.positions[tokens],
        slots=batch.slots[tokens],
        query_starts=batch.query_starts[first : stop + 1] - starts[0],
        context_lens=batch.context_lens[first:stop],
        block_tables=batch.block_tables[first:stop],
        host_query_starts=[start - starts[0] for start in starts],
        host_context_lens=batch.host_context_lens[first:stop],
    )


def run_prepared(op: BoundOp, *arguments: object) -> None:
    """One call as a step of its own, after whatever the op prepares for its batch."""
    calls = [Call(op, arguments)]
    run_calls(prepare_calls(calls) + calls)
