"""Steps recorded at load, in a few sizes to which all others are padded."""

from __future__ import annotations

import bisect
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from accel.engine.runner.calls import StepCalls
from accel.engine.runner.inputs import StepShape
from accel.engine.step import Chunk, SamplingMetadata
from accel.kernels.check import row_error, some_rows
from accel.models.caches import CacheKind
from accel.planning.memory import MemoryPlan
from accel.spi import Call, Device, Replay, run_calls
from accel.spi.steps import prepare_calls

#: Up to here a step's time goes to reading weights, so padding costs little and few sizes do.
_SMALL_TOKEN_BUCKETS = (4, 16, 32, 64, 128)
#: A replay runs the eager step's kernels, and should give its bits. But a BLAS may choose another
#: algorithm in a capture, whereas a stale input or a lost launch is an error of about 1.
_REPLAY_TOLERANCE = 0.05
TRIAL_SEQUENCES = 3

#: Rewrites a step's calls before they are recorded.
Rewrite = Callable[[list[Call]], list[Call]]


def batch_buckets(largest: int) -> list[int]:
    """The decode batch sizes to record: 1, 2, 4, 8, then four in each doubling."""
    buckets = [1]
    while buckets[-1] < largest:
        size = buckets[-1]
        buckets.append(size + max(min(size, 8), 2 ** (size.bit_length() - 3)))
    return [*buckets[:-1], largest]


def token_buckets(largest: int) -> list[int]:
    """The sizes to record of steps with prompts or drafts, which have at least two tokens."""
    small = [size for size in _SMALL_TOKEN_BUCKETS if size < largest]
    large = [size for size in batch_buckets(largest)[:-1] if size > _SMALL_TOKEN_BUCKETS[-1]]
    return [*small, *large, largest] if largest > 1 else []


def _bucket(buckets: Sequence[int], size: int) -> int:
    return buckets[bisect.bisect_left(buckets, size)]


class StepGraphs:
    """A decode step is one graph. Any other is two, since its tokens and its wanted rows vary
    apart: the layers, and then the head with the sampler."""

    def __init__(
        self,
        calls: StepCalls,
        plan: MemoryPlan,
        device: Device,
        replay: Replay,
        prompt_tokens: int,
        rewrite: Rewrite,
    ) -> None:
        self._calls, self._plan = calls, plan
        self._rows = batch_buckets(plan.max_num_seqs)
        self._tokens = token_buckets(min(prompt_tokens, plan.max_num_batched_tokens))
        has_heads = self._tokens and calls.model.is_last
        # The largest first, so that the others can reuse its memory.
        shapes = [
            *(self._layers(tokens) for tokens in reversed(self._tokens)),
            *(StepShape(size, size, size) for size in reversed(self._rows)),
            *(StepShape(0, 0, size) for size in reversed(self._rows) if has_heads),
        ]
        self._eager: dict[StepShape, list[Call]] = {}
        self._recorded: dict[StepShape, list[Call]] = {}
        for shape in shapes:
            # A rewrite tries what it makes, on sequences that write to the caches.
            calls.inputs.send(self._trial_chunks(shape, random.Random(0)), shape)
            own = rewrite(calls.of(shape))
            preparations = prepare_calls(own)
            # Recording may run the calls, so it gets nothing but padding.
            calls.inputs.send((), shape)
            run_calls(preparations)
            self._recorded[shape] = [*preparations, Call(replay.record(own, device), ())]
            self._eager[shape] = preparations + own

    def padded(self, shape: StepShape) -> tuple[StepShape, list[Call]] | None:
        """The size that a step is padded to, and what replays it. None if it is too large."""
        rows = shape.logit_rows and _bucket(self._rows, shape.logit_rows)
        if shape.tokens == shape.sequences:
            shape = StepShape(rows, rows, rows)
            return shape, self._recorded[shape]
        if not self._tokens or shape.tokens > self._tokens[-1]:
            return None
        layers = self._layers(_bucket(self._tokens, shape.tokens))
        head = self._recorded.get(StepShape(0, 0, rows), [])
        return layers._replace(logit_rows=rows), self._recorded[layers] + head

    def fault(self) -> str | None:
        """Runs every graph beside its eager step, and says how the first that differs does."""
        faults = [self._compare(shape, seed) for seed, shape in enumerate(self._recorded)]
        return next(filter(None, faults), None)

    def _layers(self, tokens: int) -> StepShape:
        """One more sequence holds the padding. As many as there are tokens would be decoding."""
        return StepShape(tokens, min(tokens - 1, self._plan.max_num_seqs + 1), 0)

    def _compare(self, shape: StepShape, seed: int) -> str | None:
        calls, draw = self._calls, random.Random(seed)
        chunks = self._trial_chunks(shape, draw)
        metadata = [
            SamplingMetadata(temperature=1.0, top_p=0.9, top_k=2, uniform=draw.randrange(64) / 64)
            for _ in range(shape.logit_rows)
        ]
        calls.inputs.send(chunks, shape, metadata, range(shape.logit_rows)[::-1])
        # The replay comes first, so that it cannot live off what the eager step has cached.
        replayed, eager = (
            self._outputs(shape, each[shape], seed) for each in (self._recorded, self._eager)
        )
        error = row_error(replayed[0].reshape(1, -1), eager[0].reshape(1, -1))
        what = f"{shape.tokens} tokens" if shape.tokens else f"{shape.logit_rows} rows of logits"
        if error > _REPLAY_TOLERANCE:
            return f"a replay of {what} differs from the eager step by {error:.2g}"
        if not error and not torch.equal(replayed[1], eager[1]):
            return f"a replay of {what} differs from the eager step in the tokens that it samples"
        return None

    def _trial_chunks(self, shape: StepShape, draw: random.Random) -> list[Chunk]:
        """New sequences, each in one block of every cache. At load no block is in use."""
        if not shape.tokens:
            return []
        plan, vocabulary = self._plan, range(self._calls.model.vocab_size)
        free = min(blocks - group.null_blocks for group, blocks in plan.blocks_by_group.items())
        if shape.tokens == shape.sequences:
            count, length = min(TRIAL_SEQUENCES, shape.sequences, free), 1
        else:
            count = max(1, min(TRIAL_SEQUENCES, shape.sequences - 1, free))
            sizes = (group.block_size for group in plan.groups)
            length = min(shape.tokens // count, plan.max_model_len, *sizes)
        return [
            Chunk(draw.choices(vocabulary, k=length), 0, trial_tables(plan, block, length))
            for block in range(count)
        ]

    def _outputs(self, shape: StepShape, program: list[Call], seed: int) -> tuple[Tensor, Tensor]:
        """Some rows of the step's last values, and its sampled ids, on the host."""
        calls, model = self._calls, self._calls.model
        rows = max(shape.tokens, shape.logit_rows)
        result = model.hidden[:rows] if model.is_last else model.carried[0][:rows]
        if model.is_last and shape.logit_rows:
            result = calls.logits[:rows].fill_(torch.nan)
        # The inputs of a later stage, of the head, and of a model that predicts from hidden states.
        for buffer in (*model.carried, model.hidden):
            seeded = torch.Generator().manual_seed(seed)
            values = torch.randn(rows, buffer.shape[1], generator=seeded).to(buffer.dtype)
            buffer[:rows].copy_(values)
        calls.sampled.zero_()
        run_calls(program)
        return some_rows(result), calls.sampled.to("cpu", copy=True)


def trial_tables(plan: MemoryPlan, block: int, length: int) -> list[list[int]]:
    """The tables of a sequence whose tokens all lie in one block, or whose state does."""
    return [
        [block] * (2 if group.kind is CacheKind.RECURRENT else group.blocks_for(length))
        for group in plan.groups
    ]
