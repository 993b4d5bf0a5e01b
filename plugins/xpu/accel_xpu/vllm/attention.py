"""Paged attention on the kernels of vllm-xpu-kernels, which read Accel's cache where it lies.

The op is called directly. The package's wrapper would answer a shape that is not compiled with a
slow loop in torch, and that would pass a self-test.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import vllm_xpu_kernels._vllm_fa2_C  # noqa: F401 (it registers the op)
from torch import Tensor

from accel.spi import FP8_CACHE, AttentionProblem, Batch, BoundOp, Device
from accel.toolkit.binding import prompt_runs, sub_batch

_NO_WINDOW = -1


class _Sequences(NamedTuple):
    """Those of one call: all prompts, or all of one token."""

    query_starts: Tensor
    context_lens: Tensor
    block_tables: Tensor
    most_tokens: int = 1


def bind_rotary(bind: Callable[..., BoundOp], *given: Any) -> BoundOp:
    """Keeps NaN out of the cached values, where it would reach a block's next owner.

    Keys past a sequence's end are masked whatever they hold. So a key may stay NaN, and an overflow
    still reaches its own sequence's logits.
    """
    usual = bind(*given)

    def rotary(query: Tensor | None, key: Tensor | None, value: Tensor | None, *rest: Any) -> None:
        usual(query, key, None if value is None else value.nan_to_num(), *rest)

    return rotary


class PagedAttention:
    def __init__(
        self, problem: AttentionProblem, device: Device, sinks: Tensor | None = None
    ) -> None:
        self._op, where = torch.ops._vllm_fa2_C.varlen_fwd.default, device.torch_device
        unscaled = torch.ones((), device=where) if problem.cache_dtype == FP8_CACHE else None
        # Releases differ in their optional arguments, and give none a default.
        self._constants = dict.fromkeys(each.name for each in self._op._schema.arguments) | {
            "p_dropout": 0.0,
            "k_scale": unscaled,
            "v_scale": unscaled,
            "softmax_scale": problem.scale,
            "softmax_sink": None
            if sinks is None
            else sinks.to(where, getattr(torch, problem.dtype)),
            "zero_tensors": False,
            "is_causal": True,
            "window_size_left": problem.window - 1 if problem.window else _NO_WINDOW,
            "window_size_right": 0 if problem.window else _NO_WINDOW,
            "softcap": 0.0,
            "return_softmax": False,
            "mix_batch": False,
        }
        #: Worked out in a step's first layer that needs it.
        self._plans: dict[Batch, list[tuple[slice, _Sequences]]] = {}

    def prepare(self, batch: Batch) -> None:
        self._plans.clear()

    def __call__(
        self, query: Tensor, key_cache: Tensor, value_cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        if not len(query):
            return
        caches = {"k": key_cache.transpose(1, 2), "v": value_cache.transpose(1, 2)}
        # A graph holds only such steps, so none depends on the host's lengths.
        if len(query) == len(batch.context_lens):
            sequences = _Sequences(batch.query_starts, batch.context_lens, batch.block_tables)
            self._attend(query, caches, sequences, out)
            return
        if batch not in self._plans:
            self._plans[batch] = [_plan(batch, *run) for run in prompt_runs(batch)]
        for tokens, sequences in self._plans[batch]:
            self._attend(query[tokens], caches, sequences, out[tokens])

    def _attend(
        self, query: Tensor, caches: dict[str, Tensor], sequences: _Sequences, out: Tensor
    ) -> None:
        # The decode kernel ignores the strides of its output.
        result = query.new_empty(query.shape)
        step = {
            "q": query,
            "out": result,
            "cu_seqlens_q": sequences.query_starts,
            "cu_seqlens_k": sequences.query_starts,  # it is required, and unused with a table
            # It has no notion of padding, which therefore sees one key and is then zeroed.
            "seqused_k": sequences.context_lens.clamp(min=1),
            "block_table": sequences.block_tables,
            "max_seqlen_q": sequences.most_tokens,
            "max_seqlen_k": sequences.block_tables.shape[1] * caches["k"].shape[1],
        }
        self._op(**self._constants | caches | step)
        if sequences.most_tokens == 1:
            result.masked_fill_((sequences.context_lens == 0).view(-1, 1, 1), 0.0)
        out.copy_(result)


def _plan(batch: Batch, are_prompts: bool, run: range) -> tuple[slice, _Sequences]:
    """Only the decode kernel splits long contexts, so each draft goes to it as a sequence."""
    tokens, own = sub_batch(batch, run)
    counts = [stop - start for start, stop in itertools.pairwise(own.host_query_starts)]
    if are_prompts:
        return tokens, _Sequences(own.query_starts, own.context_lens, own.block_tables, max(counts))
    owners = [sequence for sequence, count in enumerate(counts) for _ in range(count)]
    seen = [
        max(0, length - later)
        for length, count in zip(own.host_context_lens, counts, strict=True)
        for later in reversed(range(count))
    ]
    where = own.block_tables.device
    sent = torch.tensor([owners, seen], dtype=torch.int32).to(where, non_blocking=True)
    starts = torch.arange(len(owners) + 1, dtype=torch.int32, device=where)
    return tokens, _Sequences(starts, sent[1], own.block_tables.index_select(0, sent[0]))
