"""Attention through torch's SDPA, over pages that are gathered a bounded number at a time."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from accel.kernels.ops.attention import softmax_beside
from accel.kernels.portable.pieces import scratch_bytes, spans
from accel.spi import DTYPE_BYTES, AttentionProblem, Batch, BoundOp, Device

#: All but cuDNN's, which builds a new plan for each length that it has not seen.
_SDPA_BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.OVERRIDEABLE,
    SDPBackend.MATH,
]


def bind_attention(
    problem: AttentionProblem, device: Device, sinks: Tensor | None = None
) -> BoundOp:
    sinks = None if sinks is None else sinks.to(device.torch_device)
    # SDPA's slowest form widens its inputs and holds every score, all in float32.
    most_values = scratch_bytes(device) // DTYPE_BYTES["float32"]

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        step = _Step(problem, most_values, key_cache, value_cache, batch, sinks)
        starts = batch.host_query_starts
        with sdpa_kernel(_SDPA_BACKENDS):
            for run in step.runs():
                tokens = slice(starts[run.start], starts[run.stop])
                decodes = tokens.stop - tokens.start == run.stop - run.start
                (step.decode if decodes else step.prefill)(run, query[tokens], out[tokens])

    return attention


class _Step:
    """One layer's attention in one step."""

    def __init__(
        self,
        problem: AttentionProblem,
        most_values: int,
        key_cache: Tensor,
        value_cache: Tensor | None,
        batch: Batch,
        sinks: Tensor | None,
    ) -> None:
        self.problem = problem
        self.most_values = most_values
        self.key_cache, self.value_cache = key_cache, value_cache
        self.batch, self.sinks = batch, sinks
        #: SDPA can neither bend its scores nor add one.
        self.uses_sdpa = not problem.soft_cap and sinks is None

    def runs(self) -> Iterator[slice]:
        """The sequences to take together: a prompt alone, or neighbours with one token each."""
        starts, lengths = self.batch.host_query_starts, self.batch.host_context_lens
        most_keys = self.most_values // (self.problem.kv_heads * self.problem.head_dim)
        first = 0
        while first < len(lengths):
            stop, longest = first + 1, lengths[first]
            while stop < len(lengths) and starts[stop + 1] - starts[first] == stop + 1 - first:
                longest = max(longest, lengths[stop])
                if longest * (stop + 1 - first) > most_keys:
                    break
                stop += 1
            yield slice(first, stop)
            first = stop

    def decode(self, run: slice, query: Tensor, out: Tensor) -> None:
        """A KV head's query heads stand in for a sequence of queries, so no key is repeated."""
        problem, host_lengths = self.problem, self.batch.host_context_lens[run]
        longest = max(host_lengths)
        if not longest:
            out.zero_()
            return
        lengths = self.batch.context_lens[run].unsqueeze(1)
        seen = min(longest, problem.window or longest)
        positions = torch.arange(seen, device=query.device).unsqueeze(0)
        if seen < longest:
            positions = positions + (lengths - seen).clamp(min=0)
        visible = None
        if min(host_lengths) < seen:
            visible = (positions < lengths)[:, None, None]
            # A mask does not hide the NaN of an unwritten slot, so the last written one repeats.
            positions = torch.minimum(positions, (lengths - 1).clamp(min=0))
        slots = self._slots(run, positions.expand(len(query), -1))
        grouped, result = (
            torch.unflatten(each, 1, (problem.kv_heads, -1)) for each in (query, out)
        )
        kv_heads = torch.arange(problem.kv_heads, device=query.device)
        for heads in spans(
            problem.kv_heads, self.most_values // (slots.numel() * problem.head_dim)
        ):
            keys, values = self._gather(slots, kv_heads[heads], query.dtype)
            queries, sinks = grouped[:, heads].contiguous(), self._sinks(problem.kv_heads, heads)
            result[:, heads] = self._attend(queries, keys, values, visible, sinks)
        if not min(host_lengths):
            out.masked_fill_((lengths == 0).unsqueeze(2), 0.0)

    def prefill(self, run: slice, query: Tensor, out: Tensor) -> None:
        problem, length = self.problem, self.batch.host_context_lens[run.start]
        if not length:
            out.zero_()
            return
        positions = torch.arange(length, device=query.device)
        slots = self._slots(run, positions.unsqueeze(0))
        group = problem.heads // problem.kv_heads
        kv_heads = torch.arange(problem.heads, device=query.device) // group
        past = length - len(query)
        for tokens in spans(len(query), self.most_values // length):
            first, end = past + tokens.start, past + tokens.stop
            start = max(0, first - problem.window + 1) if problem.window else 0
            visible = None
            # SDPA's own causal mask puts the first query at the first key.
            if first or not self.uses_sdpa or end > (problem.window or end):
                ages = positions[first:end, None] - positions[start:end]
                visible = (ages >= 0) & (ages < (problem.window or length))
            values_a_head = (end - start) * max(end - first, problem.head_dim)
            for heads in spans(problem.heads, self.most_values // values_a_head):
                keys, values = self._gather(slots[:, start:end], kv_heads[heads], query.dtype)
                queries = query[tokens, heads].transpose(0, 1).unsqueeze(0)
                sinks = self._sinks(problem.heads, heads)
                result = self._attend(queries, keys, values, visible, sinks, causal=visible is None)
                out[tokens, heads] = result[0].transpose(0, 1)

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        visible: Tensor | None,
        sinks: Tensor | None,
        causal: bool = False,
    ) -> Tensor:
        scale, cap = self.problem.scale, self.problem.soft_cap
        if self.uses_sdpa:
            return scaled_dot_product_attention(
                queries, keys, values, visible, is_causal=causal, scale=scale
            )
        scores = (queries.float() @ keys.float().mT).mul_(scale)
        if cap:
            scores.div_(cap).tanh_().mul_(cap)
        if visible is not None:
            scores.masked_fill_(~visible, -torch.inf)
        return softmax_beside(scores, sinks) @ values.float()

    def _sinks(self, heads: int, taken: slice) -> Tensor | None:
        """For the scores of some of these many heads."""
        return None if self.sinks is None else self.sinks.view(heads, -1, 1)[taken]

    def _slots(self, run: slice, positions: Tensor) -> Tensor:
        """The slots of `[sequences, keys]` positions."""
        size = self.problem.block_size
        blocks = self.batch.block_tables[run].gather(1, positions // size).long()
        return blocks * size + positions % size

    def _gather(self, slots: Tensor, kv_heads: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Keys and values, each `[sequences, heads, keys, size]`."""
        slots, size = slots.unsqueeze(1), self.problem.block_size
        index = slots // size, kv_heads.unsqueeze(1), slots % size

        def take(cache: Tensor) -> Tensor:
            # Not every backend can index 8-bit floats.
            plain = cache.view(torch.uint8) if cache.itemsize == 1 else cache
            return plain[index].view(cache.dtype).to(dtype)

        keys = take(self.key_cache)
        if self.value_cache is None:
            return keys, keys[..., -self.problem.latent_dim :].contiguous()
        return keys, take(self.value_cache)
