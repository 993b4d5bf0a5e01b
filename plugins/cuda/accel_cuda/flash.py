"""Prompts on FlashAttention's variable-length kernel: torch's own version 2, or version 3.

Neither can page our cache: one wants larger blocks, and the other reads slots that may hold NaN. So
the prompts' keys are gathered, which costs little beside their attention. It would cost a decoding
sequence more than its attention does, so those stay on the paged kernel.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from accel.spi import DTYPE_BYTES, AttentionProblem, Batch, BoundOp, Device
from accel.toolkit.binding import prompt_runs, scratch_bytes, spans, sub_batch


@dataclass(frozen=True)
class _Prompts:
    """Consecutive sequences that go to FlashAttention in one call."""

    tokens: slice
    #: Where each key of the first KV head is, among a cache's rows.
    rows: Tensor
    #: The starts of their queries and of their keys, and the most of each in one sequence.
    bounds: tuple[Tensor, Tensor, int, int]


#: Receives the problem, the queries, keys and values, and `_Prompts.bounds`.
_Flash = Callable[..., Tensor]


def _torchs(problem: AttentionProblem, *given: object) -> Tensor:
    window = (
        {"window_size_left": problem.window - 1, "window_size_right": 0} if problem.window else {}
    )
    # No dropout; causal, with the last query at the last key; no debug mask.
    forward = torch.ops.aten._flash_attention_forward
    result: Tensor = forward(*given, 0.0, True, False, scale=problem.scale, **window)[0]
    return result


def _third(problem: AttentionProblem, *given: object) -> Tensor:
    result = importlib.import_module("flash_attn_interface").flash_attn_varlen_func(
        *given,
        softmax_scale=problem.scale,
        causal=True,
        window_size=(problem.window - 1, 0) if problem.window else (-1, -1),
        softcap=problem.soft_cap or 0.0,
    )
    # Builds from before mid-2025 also return the sums' logarithms.
    out: Tensor = result[0] if isinstance(result, tuple) else result
    return out


class FlashAttention:
    def __init__(
        self, version: int, paged: BoundOp, problem: AttentionProblem, device: Device
    ) -> None:
        self._flash: _Flash = _third if version == 3 else _torchs
        self._paged, self._problem = paged, problem
        head_bytes = problem.head_dim * DTYPE_BYTES[problem.dtype]
        self._most_rows = scratch_bytes(device) // head_bytes
        #: Worked out in a step's first layer that needs it.
        self._plans: dict[Batch, list[_Prompts | tuple[slice, Batch]]] = {}

    def prepare(self, batch: Batch) -> None:
        self._plans.clear()

    def __call__(
        self, query: Tensor, key_cache: Tensor, value_cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        if batch not in self._plans:
            self._plans[batch] = list(self._plan(batch))
        for part in self._plans[batch]:
            if isinstance(part, _Prompts):
                self._attend(part, query[part.tokens], (key_cache, value_cache), out[part.tokens])
            else:
                tokens, own = part
                self._paged(query[tokens], key_cache, value_cache, own, out[tokens])

    def _attend(self, part: _Prompts, query: Tensor, caches: Sequence[Tensor], out: Tensor) -> None:
        problem, group = self._problem, self._problem.heads // self._problem.kv_heads
        for kv in spans(problem.kv_heads, self._most_rows // len(part.rows)):
            shifts = torch.arange(kv.start, kv.stop, device=query.device) * problem.block_size
            index = (part.rows.unsqueeze(1) + shifts).flatten()
            keys, values = (
                # As bytes, since not every torch can index 8-bit floats.
                cache.view(torch.uint8)
                .flatten(0, 2)
                .index_select(0, index)
                .view(cache.dtype)
                .to(query.dtype)
                .view(len(part.rows), -1, problem.head_dim)
                for cache in caches
            )
            heads = slice(kv.start * group, kv.stop * group)
            out[:, heads] = self._flash(problem, query[:, heads], keys, values, *part.bounds)

    def _plan(self, batch: Batch) -> Iterator[_Prompts | tuple[slice, Batch]]:
        lengths = batch.host_context_lens
        for are_prompts, run in prompt_runs(batch):
            if not are_prompts:
                yield sub_batch(batch, run)
                continue
            together = self._most_rows // (self._problem.kv_heads * max(lengths[s] for s in run))
            for some in spans(len(run), together):
                yield self._prompts(batch, run[some])

    def _prompts(self, batch: Batch, run: Sequence[int]) -> _Prompts:
        problem, where = self._problem, batch.block_tables.device
        starts = batch.host_query_starts[run[0] : run[-1] + 2]
        queries = [stop - start for start, stop in itertools.pairwise(starts)]
        rows = []
        for sequence, count in zip(run, queries, strict=True):
            length, size = batch.host_context_lens[sequence], problem.block_size
            first = max(0, length - count + 1 - (problem.window or length))
            positions = torch.arange(first, length, device=where)
            blocks = batch.block_tables[sequence].index_select(0, positions // size).long()
            rows.append(blocks * (problem.kv_heads * size) + positions % size)
        keys = [len(each) for each in rows]
        sums = [[0, *itertools.accumulate(counts)] for counts in (queries, keys)]
        sent = torch.tensor(sums, dtype=torch.int32).to(where, non_blocking=True)
        bounds = sent[0], sent[1], max(queries), max(keys)
        return _Prompts(slice(starts[0], starts[-1]), torch.cat(rows), bounds)
