"""A step's integers, gathered on the host and sent to the device together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from accel.engine.step import Chunk, SamplingMetadata
from accel.models.layout import KV_BLOCK_SIZE
from accel.planning.memory import MemoryPlan, blocks_for
from accel.spi import NO_SLOT, Batch, Sampling

#: Each section starts on a 64-byte line, because kernels are specialised on alignment.
_ALIGNMENT = 16
_FLOAT_SECTIONS = ("temperature", "top_p", "uniform")


class InputBuffers:
    """Its device tensors never move, so a recorded step always finds the current values."""

    def __init__(self, plan: MemoryPlan, vocab_size: int, torch_device: str) -> None:
        self._vocab_size = vocab_size
        self._table_width = blocks_for(plan.max_model_len)
        tokens, sequences = plan.max_num_batched_tokens, plan.max_num_seqs
        sizes = {
            **dict.fromkeys(("token_ids", "positions", "slots"), tokens),
            **dict.fromkeys(("context_lens", "logit_rows", "top_k", *_FLOAT_SECTIONS), sequences),
            "query_starts": sequences + 1,
            # Last, because they are sent apart, and only when they change.
            "block_tables": sequences * self._table_width,
        }
        spans, end = {}, 0
        for name, size in sizes.items():
            spans[name] = slice(end, end + size)
            end += -(-size // _ALIGNMENT) * _ALIGNMENT
        self._tables_start = spans["block_tables"].start

        self._host_buffer = torch.zeros(end, dtype=torch.int32)
        self._device_buffer = self._host_buffer.to(torch_device)
        self._host = {name: self._host_buffer.numpy()[span] for name, span in spans.items()}
        self._device = {name: self._device_buffer[span] for name, span in spans.items()}
        for name in _FLOAT_SECTIONS:
            self._host[name] = self._host[name].view(np.float32)
            self._device[name] = self._device[name].view(torch.float32)
        self._host_tables = self._host["block_tables"].reshape(sequences, self._table_width)
        self._device_tables = self._device["block_tables"].view(sequences, self._table_width)
        self._sent_blocks: list[list[int]] = [[] for _ in range(sequences)]
        self._query_starts: list[int] = []
        self._context_lens: list[int] = []
        self._samplings: dict[int, Sampling] = {}

    def token_ids(self, tokens: int) -> Tensor:
        return self._device["token_ids"][:tokens]

    def logit_rows(self, rows: int) -> Tensor:
        return self._device["logit_rows"][:rows]

    def batch(self, tokens: int, sequences: int) -> Batch:
        """Views that describe whichever step of this size was sent last."""
        return Batch(
            positions=self._device["positions"][:tokens],
            slots=self._device["slots"][:tokens],
            query_starts=self._device["query_starts"][: sequences + 1],
            context_lens=self._device["context_lens"][:sequences],
            block_tables=self._device_tables[:sequences],
            host_query_starts=self._query_starts,
            host_context_lens=self._context_lens,
        )

    def sampling(self, draws: Sequence[SamplingMetadata]) -> Sampling:
        """Views of the draws that were sent last."""
        rows = len(draws)
        if rows not in self._samplings:
            tensors = {name: self._device[name][:rows] for name in ("top_k", *_FLOAT_SECTIONS)}
            self._samplings[rows] = Sampling(**tensors, all_greedy=True, any_truncated=False)
        sampling = self._samplings[rows]
        sampled = [draw for draw in draws if draw.temperature]
        sampling.all_greedy = not sampled
        sampling.any_truncated = any(d.top_p < 1 or d.top_k < self._vocab_size for d in sampled)
        return sampling

    def send(
        self,
        chunks: Sequence[Chunk],
        padding: int,
        draws: Sequence[SamplingMetadata],
        rows: Sequence[int],
    ) -> None:
        """Send a step, followed by `padding` empty sequences. `rows` are the tokens with logits."""
        token_ids: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        self._query_starts[:], self._context_lens[:] = [0], []
        for chunk in chunks:
            own = range(chunk.first_position, chunk.first_position + len(chunk.token_ids))
            token_ids += chunk.token_ids
            positions += range(own.start + chunk.rotary_offset, own.stop + chunk.rotary_offset)
            slots += [
                chunk.blocks[at // KV_BLOCK_SIZE] * KV_BLOCK_SIZE + at % KV_BLOCK_SIZE for at in own
            ]
            self._query_starts.append(len(token_ids))
            self._context_lens.append(own.stop)
        self._query_starts += range(len(token_ids) + 1, len(token_ids) + padding + 1)
        self._context_lens += [0] * padding

        sections: dict[str, Sequence[float]] = {
            "token_ids": token_ids + [0] * padding,
            "positions": positions + [0] * padding,
            "slots": slots + [NO_SLOT] * padding,
            "query_starts": self._query_starts,
            "context_lens": self._context_lens,
            "logit_rows": rows,
        }
        for name in ("top_k", *_FLOAT_SECTIONS):
            sections[name] = [getattr(draw, name) for draw in draws]
        for name, values in sections.items():
            self._host[name][: len(values)] = values

        if self._device_buffer is not self._host_buffer:
            used = self._tables_start
            # CUDA and XPU stage a pageable source before this returns. A pinned one could still be
            # unread when the next step overwrites it.
            self._device_buffer[:used].copy_(self._host_buffer[:used], non_blocking=True)
        self._send_tables(chunks)

    def _send_tables(self, chunks: Sequence[Chunk]) -> None:
        """A row has room for the longest context, so only the part that has changed is sent."""
        changed = [row for row, c in enumerate(chunks) if c.blocks != self._sent_blocks[row]]
        for row in changed:
            self._sent_blocks[row] = blocks = list(chunks[row].blocks)
            self._host_tables[row, : len(blocks)] = blocks
        if changed and self._device_buffer is not self._host_buffer:
            width = max(len(chunks[row].blocks) for row in changed)
            part = slice(changed[0], changed[-1] + 1), slice(width)
            source = torch.from_numpy(self._host_tables[part])
            self._device_tables[part].copy_(source, non_blocking=True)
