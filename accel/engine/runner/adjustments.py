"""Sends penalties, banned tokens and grammar masks to a sampling kernel that applies them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from accel.engine.runner.inputs import InputBuffers
from accel.engine.step import SamplingMetadata
from accel.spi import Adjustments, BoundOp, Device, Overlap


class AdjustingSampler:
    """A kernel with the feature `adjustments`, and the rows that it reads.

    Each has a value for every token, so that a graph can hold the kernel however many tokens are
    penalized. Only the rows that a step uses are written, and only those are read.
    """

    def __init__(
        self, op: BoundOp, rows: int, vocab_size: int, device: Device, overlap: Overlap | None
    ) -> None:
        self.op, self._device, self._overlap = op, device, overlap
        self._bias = torch.empty(rows, vocab_size, device=device.torch_device)
        self._repeated, self._allowed = (
            self._bias.new_empty(rows, -(-vocab_size // 8), dtype=torch.uint8) for _ in range(2)
        )

    def adjustments(self, inputs: InputBuffers, rows: int) -> Adjustments:
        """Views of whatever was sent last."""
        return Adjustments(
            **inputs.adjusted(rows),
            repeated=self._repeated[:rows],
            bias=self._bias[:rows],
            allowed=self._allowed[:rows],
        )

    def send(self, metadata: Sequence[SamplingMetadata]) -> None:
        rows = dict(enumerate(metadata))
        if repeated := {r: self._bits(m.repeated_ids) for r, m in rows.items() if m.repeated_ids}:
            self._send_rows(self._repeated, repeated)
        if masks := {r: self._mask(m) for r, m in rows.items() if m.banned_ids or m.allowed}:
            self._send_rows(self._allowed, masks)
        if biased := {row: each for row, each in rows.items() if each.bias_ids}:
            width = self._bias.shape[1]
            places = [np.asarray(m.bias_ids, np.int64) + r * width for r, m in biased.items()]
            values = [np.asarray(each.bias_values, np.float32) for each in biased.values()]
            self._bias.index_fill_(0, self._sent(np.asarray(list(biased), np.int64)), 0)
            index, addends = (self._sent(np.concatenate(each)) for each in (places, values))
            self._bias.view(-1).index_copy_(0, index, addends)

    def _bits(self, token_ids: Sequence[int]) -> NDArray[np.uint8]:
        present = np.zeros(self._bias.shape[1], bool)
        present[np.asarray(token_ids, np.int64)] = True
        return np.packbits(present, bitorder="little")

    def _mask(self, metadata: SamplingMetadata) -> NDArray[np.uint8]:
        mask = ~self._bits(metadata.banned_ids)
        if metadata.allowed:
            mask &= np.frombuffer(metadata.allowed, np.uint8, len(mask))
        return mask

    def _send_rows(self, target: Tensor, rows: Mapping[int, NDArray[np.uint8]]) -> None:
        index = self._sent(np.asarray(list(rows), np.int64))
        target.index_copy_(0, index, self._sent(np.stack(list(rows.values()))))

    def _sent(self, values: NDArray[Any]) -> Tensor:
        host = torch.from_numpy(values)
        if self._overlap:  # a large copy from other memory would wait for the device
            pinned = self._overlap.pinned(host.nbytes, self._device)
            host = pinned.view(host.dtype).view(host.shape).copy_(host)
        return host.to(self._device.torch_device, non_blocking=True)
