"""Runs steps on one device: eagerly, or by replaying a recording."""

from __future__ import annotations

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from accel.engine.runner.inputs import InputBuffers
from accel.engine.runner.sampler import choose_tokens
from accel.engine.step import Chunk, Sampled, SamplingMetadata
from accel.models.decoder import Decoder
from accel.models.layers.layer import NORMED, RESIDUAL, UPDATE
from accel.planning.memory import MemoryPlan
from accel.spi import Backend, BoundOp, Call, Device, Replay, run_calls

#: Step shapes whose calls are kept. Decoding repeats a few; prompts rarely repeat theirs.
_KEPT_SHAPES = 64
#: Stands in for a row whose logits are computed along with the others' and not wanted.
_UNUSED_DRAW = SamplingMetadata(temperature=0.0, top_p=1.0, top_k=1, uniform=0.0)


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
    """Owns the KV cache and the buffers of a step. Make it inside `on_device`."""

    def __init__(
        self,
        decoder: Decoder,
        sample: BoundOp | None,
        plan: MemoryPlan,
        backend: Backend,
        device: Device,
    ) -> None:
        self._decoder, self._sample = decoder, sample
        self._backend, self._device = backend, device
        self._max_sequences = plan.max_num_seqs
        layout = decoder.layout
        spec, precision = layout.spec, layout.precision

        def empty(dtype: str, *shape: int) -> Tensor:
            # Never cleared: host pages are then committed only as they come into use.
            return torch.empty(shape, dtype=getattr(torch, dtype), device=device.torch_device)

        cache = partial(empty, precision.cache, plan.kv_blocks, *layout.block_shape)
        self._caches = [[cache() for _ in range(layout.caches_per_layer)] for _ in layout.layers]
        self._buffers = {
            name: empty(dtype, plan.max_num_batched_tokens, *filter(None, [width]))
            for name, (width, dtype) in layout.buffers().items()
        }
        logit_rows = plan.max_num_seqs if layout.is_last else 0
        self._logits = empty(precision.activations, logit_rows, spec.vocab_size)
        self._sampled = empty("int32", plan.max_num_seqs)
        self._staging = InputBuffers(plan, spec.vocab_size, device.torch_device)

        self._record_any: Replay | None = None
        self._recent: OrderedDict[_Shape, Callable[[], None]] = OrderedDict()
        self._graphs: dict[_Shape, Callable[[], None]] = {}
        self._buckets: list[int] = []

    def use_replay(self, replay: Replay) -> None:
        """Replay steps from now on. If recording raises, the runner stays eager."""
        if replay.any_step:
            self._record_any = replay
            return
        buckets, graphs = batch_buckets(self._max_sequences), {}
        # The largest first, so that the others can reuse its memory.
        for size in reversed(buckets):
            self._staging.send((), size, (), ())
            shape = _Shape(size, size, size)
            graphs[shape] = replay.record(self._calls(shape), self._device)
        self._buckets, self._graphs = buckets, graphs

    def execute(self, chunks: Sequence[Chunk]) -> list[Sampled]:
        ends = list(itertools.accumulate(len(chunk.token_ids) for chunk in chunks))
        tokens, padding = ends[-1], 0
        if tokens == len(chunks):
            # A decode step: the head runs on every row, which keeps its shapes few.
            if self._buckets:
                padding = self._buckets[bisect.bisect_left(self._buckets, tokens)] - tokens
            rows, wanted = [], [chunk.draw for chunk in chunks]
            shape = _Shape(tokens + padding, tokens + padding, tokens + padding)
        else:
            rows = [end - 1 for end, chunk in zip(ends, chunks, strict=True) if chunk.draw]
            wanted = [chunk.draw for chunk in chunks if chunk.draw]
            shape = _Shape(tokens, len(chunks), len(rows))
        draws = [draw or _UNUSED_DRAW for draw in wanted]

        with on_device(self._backend, self._device):
            self._staging.send(chunks, padding, draws, rows)
            self._run_stage(shape)
            if self._sample is None or not any(wanted):
                return []
            logits, sampled = self._logits[: len(draws)], self._sampled[: len(draws)]
            sample = partial(self._sample, logits, self._staging.sampling(draws), sampled)
            return choose_tokens(logits, wanted, sample, sampled)

    def _run_stage(self, shape: _Shape) -> None:
        layout, links = self._decoder.layout, self._decoder.links
        if links and not layout.is_first:
            links.receive(self._buffers[RESIDUAL][: shape.tokens])
        self._program(shape)()
        if links and not layout.is_last:
            links.send(self._buffers[RESIDUAL][: shape.tokens])

    def _program(self, shape: _Shape) -> Callable[[], None]:
        if shape in self._graphs:
            return self._graphs[shape]
        if shape not in self._recent:
            calls, replay = self._calls(shape), self._record_any
            self._recent[shape] = (
                replay.record(calls, self._device) if replay else partial(run_calls, calls)
            )
            if len(self._recent) > _KEPT_SHAPES:
                self._recent.popitem(last=False)
        self._recent.move_to_end(shape)
        return self._recent[shape]

    def _calls(self, shape: _Shape) -> list[Call]:
        buffers = {name: buffer[: shape.tokens] for name, buffer in self._buffers.items()}
        batch = self._staging.batch(shape.tokens, shape.sequences)
        token_ids = self._staging.token_ids(shape.tokens)
        calls = self._decoder.calls(token_ids, batch, buffers, self._caches)
        if not shape.logit_rows or not self._decoder.layout.is_last:
            return calls
        hidden = buffers[NORMED]
        if shape.logit_rows < shape.tokens:
            last = buffers[UPDATE][: shape.logit_rows]
            calls.append(Call(_select_rows, (hidden, self._staging.logit_rows(len(last)), last)))
            hidden = last
        return calls + self._decoder.head_calls(hidden, self._logits[: shape.logit_rows])


def _select_rows(source: Tensor, rows: Tensor, out: Tensor) -> None:
    out.copy_(source.index_select(0, rows))
