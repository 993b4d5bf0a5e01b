"""Runs steps on one device: eagerly, or by replaying a recording."""

from __future__ import annotations

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from accel.engine.runner.inputs import InputBuffers
from accel.engine.runner.readback import Readback
from accel.engine.runner.results import QueuedStep
from accel.engine.runner.sampler import SampledRows, ScoredRows, spreads
from accel.engine.step import Chunk, SamplingMetadata
from accel.kernels.caches import new_cache
from accel.models.caches import CacheKind
from accel.models.protocol import Model, RankLinks
from accel.planning.memory import MemoryPlan
from accel.spi import Backend, BoundOp, CacheLayout, Call, Device, Replay, prepare_calls, run_calls

#: Step shapes whose calls are kept. Decoding repeats a few; prompts rarely repeat theirs.
_KEPT_SHAPES = 64
#: Stands in for a row whose logits are computed along with the others' and not wanted.
_UNWANTED = SamplingMetadata(temperature=0.0, top_p=1.0, top_k=1, uniform=0.0)


class _Shape(NamedTuple):
    tokens: int
    sequences: int
    logit_rows: int


@contextmanager
def on_device(backend: Backend, device: Device) -> Iterator[None]:
    """The context of all work on a device."""
    with torch.no_grad(), backend.context(device):
        yield


def batch_buckets(largest: int) -> list[int]:
    """The decode batch sizes to record: 1, 2, 4, 8, then four in each doubling."""
    buckets = [1]
    while buckets[-1] < largest:
        size = buckets[-1]
        buckets.append(size + max(min(size, 8), 2 ** (size.bit_length() - 3)))
    return [*buckets[:-1], largest]


class Runner:
    """Owns the caches and the inputs of a step. Make it inside `on_device`.

    Of a parallel launch's ranks, one has `sample`. `cache_layout` is that of the chosen kernels.
    """

    def __init__(
        self,
        model: Model,
        sample: BoundOp | None,
        plan: MemoryPlan,
        backend: Backend,
        device: Device,
        links: RankLinks | None = None,
        cache_layout: CacheLayout | None = None,
    ) -> None:
        self._model, self._sample, self._links = model, sample, links
        self._backend, self._device = backend, device
        self._max_sequences = plan.max_num_seqs
        blocks = dict(zip(plan.groups, plan.blocks, strict=True))
        self._caches = {
            cache: new_cache(
                (blocks[cache.group], *cache.block_shape),
                getattr(torch, cache.dtype),
                device.torch_device,
                None if cache.group.kind is CacheKind.RECURRENT else cache_layout,
            )
            for cache in model.caches
        }
        for cache, tensor in self._caches.items():
            if cache.group.null_blocks:
                tensor[-1].view(torch.uint8).zero_()  # as bytes, since not every torch fills fp8
        logit_rows = plan.max_num_seqs if model.is_last else 0
        self._selected = model.hidden.new_empty(logit_rows, model.hidden.shape[1])
        self._logits = model.hidden.new_empty(logit_rows, model.vocab_size)
        #: The ids that the newest step has sampled, and the first row of each of its chunks.
        self._sampled = model.hidden.new_zeros(plan.max_num_seqs, dtype=torch.int32)
        self._first_rows: Sequence[int] = ()
        self._inputs = InputBuffers(plan, model.vocab_size, device, backend.overlap)

        self._record_any: Replay | None = None
        self._recent: OrderedDict[_Shape, list[Call]] = OrderedDict()
        self._graphs: dict[_Shape, list[Call]] = {}
        self._buckets: list[int] = []

    def use_replay(self, replay: Replay) -> None:
        """Replay steps from now on. If recording raises, the runner stays eager."""
        if replay.any_step:
            self._record_any = replay
            return
        buckets, graphs = batch_buckets(self._max_sequences), {}
        # The largest first, so that the others can reuse its memory.
        for size in reversed(buckets):
            self._inputs.send((), size)
            shape = _Shape(size, size, size)
            graphs[shape] = self._recorded(self._calls(shape), replay)
        self._buckets, self._graphs = buckets, graphs

    def submit(self, chunks: Sequence[Chunk]) -> QueuedStep:
        """Queue a step. Where the backend has `overlap`, this does not wait for the device."""
        starts = [0, *itertools.accumulate(len(chunk.token_ids) for chunk in chunks)]
        tokens, padding, rows = starts[-1], 0, list[int]()
        if tokens == len(chunks):
            # A decode step: the head runs on every row, which keeps its shapes few.
            if self._buckets:
                padding = self._buckets[bisect.bisect_left(self._buckets, tokens)] - tokens
            metadata = [chunk.samples[0] if chunk.samples else _UNWANTED for chunk in chunks]
            shape, first_rows = _Shape(*[tokens + padding] * 3), starts[:-1]
        else:
            metadata, first_rows = [], []
            for chunk, end in zip(chunks, starts[1:], strict=True):
                first_rows.append(len(rows))
                rows += range(end - len(chunk.samples), end)
                metadata += chunk.samples
            shape = _Shape(tokens, len(chunks), len(rows))
        sources = {
            start: self._first_rows[chunk.source]
            for chunk, start in zip(chunks, starts, strict=False)
            if chunk.source is not None
        }
        step = QueuedStep(chunks, first_rows, Readback(self._device, self._backend.overlap))
        self._first_rows = first_rows

        with on_device(self._backend, self._device):
            self._inputs.send(chunks, padding, metadata, rows, sources)
            if sources:
                self._fill_pending(len(sources))
            if chunks[0].input_hidden:
                self._send_hidden(chunks)
            self._run_stage(shape)
            if self._sample and any(chunk.samples for chunk in chunks):
                logits, out = self._logits[: len(metadata)], self._sampled[: len(metadata)]
                sampling = self._inputs.sampling(metadata)
                step.sampled = SampledRows(
                    logits, metadata, self._sample, sampling, out, step.readback
                )
            for index, chunk in enumerate(chunks):
                if (chunk.score_ids or chunk.hidden_rows) and self._model.is_last:
                    hidden = self._model.hidden[starts[index] : starts[index + 1]]
                    self._read_rows(step, index, chunk, hidden)
            step.readback.start()
        return step

    def _send_hidden(self, chunks: Sequence[Chunk]) -> None:
        rows = [row for chunk in chunks for row in chunk.input_hidden]
        values = torch.frombuffer(bytearray().join(rows), dtype=torch.float32).view(len(rows), -1)
        self._model.hidden[: len(rows)].copy_(
            values.to(self._device.torch_device, non_blocking=True)
        )

    def _fill_pending(self, count: int) -> None:
        sampled = self._sampled
        if self._links:
            # The other ranks' ids are zeros. float32 is exact, and every transport sums it.
            shared = sampled.float()
            self._links.all_reduce_world(shared)
            sampled = shared.int()
        self._inputs.fill_pending(count, sampled)

    def _read_rows(self, step: QueuedStep, index: int, chunk: Chunk, hidden: Tensor) -> None:
        """Every rank of the last stage runs the head, of which each has a part."""
        for first in range(0, len(chunk.score_ids), len(self._logits)):
            token_ids = chunk.score_ids[first : first + len(self._logits)]
            logits = self._logits[: len(token_ids)]
            run_calls(self._model.head_calls(hidden[first : first + len(token_ids)], logits))
            if self._sample:
                scores = ScoredRows.of_logits(logits, token_ids, step.readback)
                step.scored[index].append((scores, spreads(logits, step.readback)))
        if chunk.hidden_rows and self._sample:
            step.hidden[index] = step.readback.add(hidden[-chunk.hidden_rows :])

    def _run_stage(self, shape: _Shape) -> None:
        model, links = self._model, self._links
        if links and not model.is_first:
            for buffer in model.carried:
                links.receive(buffer[: shape.tokens])
        run_calls(self._program(shape))
        if links and not model.is_last:
            for buffer in model.carried:
                links.send(buffer[: shape.tokens])

    def _program(self, shape: _Shape) -> list[Call]:
        if shape in self._graphs:
            return self._graphs[shape]
        if shape not in self._recent:
            calls, replay = self._calls(shape), self._record_any
            program = self._recorded(calls, replay) if replay else prepare_calls(calls) + calls
            self._recent[shape] = program
            if len(self._recent) > _KEPT_SHAPES:
                self._recent.popitem(last=False)
        self._recent.move_to_end(shape)
        return self._recent[shape]

    def _recorded(self, calls: list[Call], replay: Replay) -> list[Call]:
        preparations = prepare_calls(calls)
        if not replay.any_step:  # recording may run the calls
            run_calls(preparations)
        return [*preparations, Call(replay.record(calls, self._device), ())]

    def _calls(self, shape: _Shape) -> list[Call]:
        model, inputs = self._model, self._inputs
        batches = inputs.batches(shape.tokens, shape.sequences)
        calls = model.forward_calls(inputs.token_ids(shape.tokens), batches, self._caches)
        if not shape.logit_rows or not model.is_last:
            return calls
        hidden = model.hidden[: shape.tokens]
        if shape.logit_rows < shape.tokens:
            selected = self._selected[: shape.logit_rows]
            calls.append(Call(_select_rows, (hidden, inputs.logit_rows(len(selected)), selected)))
            hidden = selected
        return calls + model.head_calls(hidden, self._logits[: shape.logit_rows])


def _select_rows(source: Tensor, rows: Tensor, out: Tensor) -> None:
    out.copy_(source.index_select(0, rows))
