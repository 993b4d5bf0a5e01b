"""Runs steps on one device: eagerly, or by replaying a recording."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from accel.engine.runner.adjustments import AdjustingSampler
from accel.engine.runner.calls import StepCalls
from accel.engine.runner.graphs import Rewrite, StepGraphs, trial_tables
from accel.engine.runner.inputs import InputBuffers, StepShape
from accel.engine.runner.readback import Later, Readback
from accel.engine.runner.results import QueuedStep
from accel.engine.runner.sampler import SampledRows, ScoredRows, choose_tokens, spreads
from accel.engine.step import GREEDY, Chunk, SamplingMetadata
from accel.kernels.caches import new_cache
from accel.models.caches import CacheKind
from accel.models.protocol import Model, RankLinks
from accel.planning.memory import MemoryPlan
from accel.spi import Backend, BoundOp, CacheLayout, Call, Device, Replay, run_calls
from accel.spi.steps import prepare_calls

#: Step shapes whose calls are kept. Decoding repeats a few; prompts rarely repeat theirs.
_KEPT_SHAPES = 64


@contextmanager
def on_device(backend: Backend, device: Device) -> Iterator[None]:
    """The context of all work on a device."""
    with torch.no_grad(), backend.context(device):
        yield


class Runner:
    """Owns the caches and the inputs of a step. Make it inside `on_device`.

    Of a parallel launch's ranks, one has `sample`; with `adjusts`, that kernel has the feature
    `adjustments`. `cache_layout` is that of the chosen kernels.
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
        adjusts: bool = False,
    ) -> None:
        self._model, self._sample, self._links = model, sample, links
        self._backend, self._device = backend, device
        self._plan = plan
        blocks = plan.blocks_by_group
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
        rows, overlap = plan.max_num_seqs, backend.overlap
        sampler = None
        if sample and adjusts:
            sampler = AdjustingSampler(sample, rows, model.vocab_size, device, overlap)
        self._inputs = InputBuffers(plan, device, overlap, sampler is not None)
        self._calls = StepCalls(model, self._caches, self._inputs, sampler, rows)
        # Slicing a tensor takes as long as scheduling a sequence.
        self._outputs = functools.cache(self._calls.outputs)
        #: Among the ids that the newest step has sampled, the first row of each of its chunks.
        self._first_rows: Sequence[int] = ()

        self._record_any: Replay | None = None
        self._recent: OrderedDict[StepShape, list[Call]] = OrderedDict()
        self._graphs: StepGraphs | None = None

    def use_replay(
        self, replay: Replay | None, prompt_tokens: int = 0, rewrite: Rewrite = list
    ) -> None:
        """Replay steps from now on, or with None stop. If recording raises, the runner stays eager.

        Graphs hold the steps with prompts that have up to `prompt_tokens` tokens.
        """
        self._record_any = replay if replay and replay.any_step else None
        self._graphs = None
        if replay and not replay.any_step:
            given = self._calls, self._plan, self._device, replay
            self._graphs = StepGraphs(*given, prompt_tokens, rewrite)

    @property
    def replays(self) -> bool:
        return bool(self._graphs or self._record_any)

    def replay_fault(self) -> str | None:
        """How a graph differs from its eager step, if one does. Ask before the first step."""
        return self._graphs.fault() if self._graphs else None

    def warm_up(self) -> None:
        """Before the first step, run the largest, so that what it needs is there or fails now."""
        plan = self._plan
        length = min(plan.max_num_batched_tokens // plan.max_num_seqs, plan.max_model_len)
        sample = SamplingMetadata(temperature=1.0, top_p=0.9, top_k=2, uniform=0.5)
        chunk = Chunk([0] * length, 0, trial_tables(plan, 0, length), [sample])
        self._model.hidden.zero_()  # a prediction head reads it
        self.submit([chunk] * plan.max_num_seqs).result()

    def submit(self, chunks: Sequence[Chunk]) -> QueuedStep:
        """Queue a step. Where the backend has `overlap`, this does not wait for the device."""
        starts = [0, *itertools.accumulate([len(chunk.token_ids) for chunk in chunks])]
        tokens, rows = starts[-1], list[int]()
        if tokens == len(chunks):
            # A decode step: the head runs on every row, which keeps its shapes few.
            metadata = [chunk.samples[0] if chunk.samples else GREEDY for chunk in chunks]
            first_rows = starts[:-1]
        else:
            metadata, first_rows = [], []
            for chunk, end in zip(chunks, starts[1:], strict=True):
                first_rows.append(len(rows))
                rows += range(end - len(chunk.samples), end)
                metadata += chunk.samples
        sources = {
            starts[index]: self._first_rows[chunk.source]
            for index, chunk in enumerate(chunks)
            if chunk.source is not None
        }
        step = QueuedStep(chunks, first_rows, Readback(self._device, self._backend.overlap))
        self._first_rows = first_rows

        with torch.no_grad(), self._backend.context(self._device):
            shape, program = self._program(StepShape(tokens, len(chunks), len(metadata)))
            self._inputs.send(chunks, shape, metadata, rows, sources)
            if self._calls.sampler:
                self._calls.sampler.send(metadata)
            if sources:
                self._fill_pending(len(sources))
            if chunks[0].input_hidden:
                self._send_hidden(chunks)
            self._run_stage(shape.tokens, program)
            if self._sample and any(chunk.samples for chunk in chunks):
                step.sampled = self._sampled_rows(self._sample, metadata, step.readback)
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

    def _sampled_rows(
        self, sample: BoundOp, metadata: Sequence[SamplingMetadata], readback: Readback
    ) -> SampledRows:
        calls, rows = self._calls, len(metadata)
        logits, out = self._outputs(rows)

        def choose() -> Later:
            if calls.sampler:  # the step's own calls have
                finite = readback.add(calls.finite[:rows])
                return lambda: np.where(finite(), np.float32(0), np.float32(np.nan))
            return choose_tokens(
                logits, metadata, sample, self._inputs.sampling(rows), out, readback
            )

        return SampledRows(logits, metadata, choose, out, readback)

    def _fill_pending(self, count: int) -> None:
        sampled = self._calls.sampled
        if self._links:
            # The other ranks' ids are zeros. float32 is exact, and every transport sums it.
            shared = sampled.float()
            self._links.all_reduce_world(shared)
            sampled = shared.int()
        self._inputs.fill_pending(count, sampled)

    def _read_rows(self, step: QueuedStep, index: int, chunk: Chunk, hidden: Tensor) -> None:
        """Every rank of the last stage runs the head, of which each has a part."""
        for first in range(0, len(chunk.score_ids), len(self._calls.logits)):
            token_ids = chunk.score_ids[first : first + len(self._calls.logits)]
            logits = self._calls.logits[: len(token_ids)]
            run_calls(self._model.head_calls(hidden[first : first + len(token_ids)], logits))
            if self._sample:
                scores = ScoredRows.of_logits(logits, token_ids, step.readback)
                step.scored[index].append((scores, spreads(logits, step.readback)))
        if chunk.hidden_rows and self._sample:
            step.hidden[index] = step.readback.add(hidden[-chunk.hidden_rows :])

    def _run_stage(self, tokens: int, program: list[Call]) -> None:
        model, links = self._model, self._links
        if links and not model.is_first:
            for buffer in model.carried:
                links.receive(buffer[:tokens])
        run_calls(program)
        if links and not model.is_last:
            for buffer in model.carried:
                links.send(buffer[:tokens])

    def _program(self, shape: StepShape) -> tuple[StepShape, list[Call]]:
        """The shape that a step is padded to, and its calls."""
        if self._graphs and (padded := self._graphs.padded(shape)):
            return padded
        if (program := self._recent.get(shape)) is None:
            calls, replay = self._calls.of(shape), self._record_any
            body = [Call(replay.record(calls, self._device), ())] if replay else calls
            program = self._recent[shape] = prepare_calls(calls) + body
            if len(self._recent) > _KEPT_SHAPES:
                self._recent.popitem(last=False)
        self._recent.move_to_end(shape)
        return shape, program
