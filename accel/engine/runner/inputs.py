"""A step's integers, gathered on the host and sent to the device together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from accel.engine.step import GREEDY, Chunk, SamplingMetadata
from accel.kernels.batches import BatchBuilder
from accel.models.caches import CacheGroup, CacheKind
from accel.planning.memory import MemoryPlan
from accel.spi import Batch, Device, Event, Overlap, Sampling

#: Each section starts on a 64-byte line, because kernels are specialised on alignment.
_ALIGNMENT = 16
_SAMPLING_SECTIONS = ("temperature", "top_p", "uniform", "top_k")
_ADJUSTMENT_SECTIONS = ("min_p", "repetition_penalty", "biased", "masked")
_FLOAT_SECTIONS = (*_SAMPLING_SECTIONS[:3], *_ADJUSTMENT_SECTIONS[:2])
#: The device may still be reading one pinned buffer while the host fills the next.
_PINNED_BUFFERS = 2

#: A name, or a group's index for its slots.
_Section = str | int


class StepShape(NamedTuple):
    tokens: int
    sequences: int
    logit_rows: int


class _HostBuffer:
    """The sections, and behind them room for the parts of block tables that are sent."""

    def __init__(self, values: Tensor, spans: Mapping[_Section, slice]) -> None:
        self.values = values
        self.sections = {name: values.numpy()[span] for name, span in spans.items()}
        for name in _FLOAT_SECTIONS:
            self.sections[name] = self.sections[name].view(np.float32)
        #: Behind the last copy from it.
        self.copied: Event | None = None


class _BlockTables:
    """One group's. A row has room for the longest context, so only what has changed is sent."""

    def __init__(self, sequences: int, width: int, torch_device: str) -> None:
        host = torch.zeros(sequences, width, dtype=torch.int32)
        self.device, self._host = host.to(torch_device), host.numpy()
        self._is_shared = self.device is host
        self._sent: list[Sequence[int] | None] = [()] * sequences

    def send(self, tables: Sequence[Sequence[int]], staging: Tensor, start: int) -> None:
        """`staging` is free from `start` on."""
        sent = self._sent
        changed = [
            row
            for row, own in enumerate(tables)
            if own is not sent[row] and own and own != sent[row]
        ]
        if not changed:
            return
        for row in changed:
            self._sent[row] = None  # until it is, in case of an interrupt
            self._host[row, : len(tables[row])] = tables[row]
        if not self._is_shared:
            part = slice(changed[0], changed[-1] + 1), slice(max(len(tables[r]) for r in changed))
            values = self._host[part]
            packed = staging[start : start + values.size].view(values.shape)
            packed.numpy()[:] = values
            self.device[part].copy_(packed.to(self.device.device, non_blocking=True))
        for row in changed:
            self._sent[row] = tables[row]


class InputBuffers:
    """Its device tensors never move, so a recorded step always finds the current values."""

    def __init__(
        self, plan: MemoryPlan, device: Device, overlap: Overlap | None, adjusts: bool
    ) -> None:
        self._target, self._overlap, self._adjusts = device, overlap, adjusts
        # A recorded step with prompts has one more sequence, for its padding.
        tokens, sequences = plan.max_num_batched_tokens, plan.max_num_seqs + 1
        for_each_sequence = (
            "context_lens",
            "logit_rows",
            "pending",
            "sources",
            *_SAMPLING_SECTIONS,
            *_ADJUSTMENT_SECTIONS,
        )
        sizes: dict[_Section, int] = {
            **dict.fromkeys(("token_ids", "positions", *range(len(plan.groups))), tokens),
            **dict.fromkeys(for_each_sequence, sequences),
            "query_starts": sequences + 1,
        }
        spans, end = {}, 0
        for name, size in sizes.items():
            spans[name] = slice(end, end + size)
            end += -(-size // _ALIGNMENT) * _ALIGNMENT
        self._sections_end = end
        self._tables: dict[CacheGroup, _BlockTables] = {}
        self._table_starts: list[int] = []
        for group in plan.groups:
            width = 1 if group.kind is CacheKind.RECURRENT else group.blocks_for(plan.max_model_len)
            self._tables[group] = _BlockTables(sequences, width, device.torch_device)
            self._table_starts.append(end)
            end += sequences * width

        buffers = [torch.zeros(end, dtype=torch.int32)]
        sections = buffers[0][: self._sections_end]
        self._device_buffer = sections.to(device.torch_device)
        self._is_shared = self._device_buffer is sections
        if overlap and not self._is_shared:
            pinned = (overlap.pinned(buffers[0].nbytes, device) for _ in range(_PINNED_BUFFERS))
            buffers = [each.view(torch.int32).zero_() for each in pinned]
        self._hosts = [_HostBuffer(values, spans) for values in buffers]
        self._turns = itertools.cycle(self._hosts)
        self._device = {name: self._device_buffer[span] for name, span in spans.items()}
        for name in _FLOAT_SECTIONS:
            self._device[name] = self._device[name].view(torch.float32)
        self._query_starts: list[int] = []
        self._context_lens: list[int] = []
        self._samplings: dict[int, Sampling] = {}

    def token_ids(self, tokens: int) -> Tensor:
        return self._device["token_ids"][:tokens]

    def logit_rows(self, rows: int) -> Tensor:
        return self._device["logit_rows"][:rows]

    def batches(self, tokens: int, sequences: int) -> dict[CacheGroup, Batch]:
        """Views that describe whichever step of this size was sent last."""
        return {
            group: Batch(
                positions=self._device["positions"][:tokens],
                slots=self._device[index][:tokens],
                query_starts=self._device["query_starts"][: sequences + 1],
                context_lens=self._device["context_lens"][:sequences],
                block_tables=tables.device[:sequences],
                host_query_starts=self._query_starts,
                host_context_lens=self._context_lens,
            )
            for index, (group, tables) in enumerate(self._tables.items())
        }

    def sampling(self, rows: int) -> Sampling:
        """Views of the metadata that was sent last. Whoever relies on its flags sets them."""
        if rows not in self._samplings:
            tensors = {name: self._device[name][:rows] for name in _SAMPLING_SECTIONS}
            self._samplings[rows] = Sampling(**tensors, all_greedy=False, any_truncated=True)
        return self._samplings[rows]

    def adjusted(self, rows: int) -> dict[str, Tensor]:
        """The same of the fields of `Adjustments` that have one value a row."""
        return {name: self._device[name][:rows] for name in _ADJUSTMENT_SECTIONS}

    def send(
        self,
        chunks: Sequence[Chunk],
        shape: StepShape,
        metadata: Sequence[SamplingMetadata] = (),
        logit_rows: Sequence[int] = (),
        sources: Mapping[int, int] | None = None,
    ) -> None:
        """Send a step, padded to a shape.

        `sources` maps each token that is still on the device to its row among the sampled ids.
        """
        builders = [_build(group, index, chunks, shape) for index, group in enumerate(self._tables)]
        first = builders[0]
        self._query_starts[:], self._context_lens[:] = first.query_starts, first.context_lens
        token_ids = [token for chunk in chunks for token in chunk.token_ids]
        metadata = [*metadata, *[GREEDY] * (shape.logit_rows - len(metadata))]
        sections: dict[_Section, Sequence[float]] = {
            "token_ids": token_ids + [0] * (shape.tokens - len(token_ids)),
            "positions": first.positions,
            "query_starts": first.query_starts,
            "context_lens": first.context_lens,
            "temperature": [each.temperature for each in metadata],
            "top_p": [each.top_p for each in metadata],
            "top_k": [each.top_k for each in metadata],
            "uniform": [each.uniform for each in metadata],
        }
        if logit_rows:
            sections["logit_rows"] = [*logit_rows, *[0] * (shape.logit_rows - len(logit_rows))]
        for index, builder in enumerate(builders):
            sections[index] = builder.slots
        if self._adjusts:
            penalties = [each.repetition_penalty if each.repeated_ids else 1 for each in metadata]
            sections["repetition_penalty"] = penalties
            sections["min_p"] = [each.min_p for each in metadata]
            sections["biased"] = [bool(each.bias_ids) for each in metadata]
            sections["masked"] = [bool(each.banned_ids or each.allowed) for each in metadata]
        if sources:
            sections["pending"], sections["sources"] = list(sources), list(sources.values())

        host = next(self._turns)
        if host.copied and not host.copied.query():
            host.copied.synchronize()
        for section, values in sections.items():
            if values:
                host.sections[section][: len(values)] = values
        if not self._is_shared:
            # A buffer that is not pinned is staged by the driver before this returns.
            self._device_buffer.copy_(host.values[: self._sections_end], non_blocking=True)
        for index, tables in enumerate(self._tables.values()):
            tables.send(builders[index].block_tables, host.values, self._table_starts[index])
        if self._overlap:
            host.copied = self._overlap.record_event(self._target)

    def fill_pending(self, count: int, sampled: Tensor) -> None:
        """Complete the token ids that were sent, from those of the step before."""
        pending, sources = (self._device[name][:count] for name in ("pending", "sources"))
        self._device["token_ids"].index_copy_(0, pending.long(), sampled.index_select(0, sources))


def _build(
    group: CacheGroup, index: int, chunks: Sequence[Chunk], shape: StepShape
) -> BatchBuilder:
    builder = BatchBuilder(group.block_size)
    add = builder.add_recurrent if group.kind is CacheKind.RECURRENT else builder.add
    for chunk in chunks:
        start = chunk.first_position
        add(start, start + len(chunk.token_ids), chunk.tables[index], chunk.rotary_offset)
    padding = shape.sequences - len(chunks)
    if shape.tokens == shape.sequences:
        for _ in range(padding):
            builder.add_padding()
    elif padding:
        builder.add_padding(shape.tokens - len(builder.positions), empty=padding - 1)
    return builder
