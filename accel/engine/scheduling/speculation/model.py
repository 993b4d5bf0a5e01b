"""Drafts with a small model, or with the checkpoint's own prediction head."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from accel.engine.scheduling.allocator import CacheAllocator
from accel.engine.scheduling.request import Request
from accel.engine.scheduling.scheduler import Work
from accel.engine.scheduling.sequence import TokenSequence
from accel.engine.step import GREEDY, Chunk, ChunkResult, SamplingMetadata, Submit
from accel.planning.draft import DraftPlan
from accel.spi import DTYPE_BYTES, MOST_DRAFTS

#: Hidden states wait on the host until the head reads them, but no more than this many.
_MOST_WAITING_ROWS = 64
#: How far a measurement moves the time of a pass. A slow one is more often the host's fault.
_FASTER_WEIGHT, _SLOWER_WEIGHT = 0.5, 0.1
#: Unmeasured, that time shrinks by this factor a step, so that drafting is tried again.
_FADE = 0.995


@dataclass(eq=False)
class _DraftSequence(TokenSequence):
    """A request in the draft model's cache. It catches up only when drafts are wanted."""

    request: Request = field(kw_only=True)
    #: The hidden states that its tokens are still to meet, by position.
    hidden: dict[int, bytes] = field(default_factory=dict)
    #: It has not fitted in the cache. Trying again would compute its prompt again and again.
    given_up: bool = False


class ModelDrafter:
    """It has a cache and a prefix cache of its own, and guesses greedily.

    A prediction head reads each token together with the hidden state of the token before.
    """

    priors = (0.7,)

    def __init__(
        self,
        submit: Submit,
        plan: DraftPlan,
        vocab_size: int,
        prefix_tokens: int | None,
    ) -> None:
        self._submit, self._memory, self._target_vocabulary = submit, plan.memory, vocab_size
        self._vocab_size, self.reads_hidden = plan.layout.spec.vocab_size, plan.reads_hidden
        # For a token whose state the model found in its prefix cache, and this one does not.
        self._no_hidden = bytes(plan.layout.spec.hidden_size * DTYPE_BYTES["float32"])
        self.allocator = CacheAllocator(plan.memory.blocks_by_group, prefix_tokens)
        self.sequences: dict[Request, _DraftSequence] = {}
        self.pass_seconds = 0.0

    def observe(self, work: Work[Request], result: ChunkResult) -> None:
        request = work.sequence
        sequence = self.sequences.get(request)
        if sequence is None:
            sequence = self.sequences[request] = _DraftSequence([], request.salt, request=request)
        if sequence.given_up:
            return
        shift, tokens = int(self.reads_hidden), sequence.token_ids
        stop = len(request.token_ids) if result.tokens else work.stop + shift
        # Two sizes of one family may pad their vocabulary differently.
        tokens += (
            min(t, self._vocab_size - 1) for t in request.token_ids[len(tokens) + shift : stop]
        )
        if len(tokens) + MOST_DRAFTS >= self._memory.max_model_len:
            self._give_up(sequence)
            return
        rows = enumerate(result.hidden if self.reads_hidden else (), work.start)
        sequence.hidden.update(
            (at, row) for at, row in rows if sequence.computed <= at < len(tokens)
        )
        if len(sequence.hidden) > _MOST_WAITING_ROWS:
            # A guess is made from the last token, so that one is left.
            self._catch_up([sequence], guess=False)

    def offer(self, request: Request, most: int) -> Sequence[int]:
        return () if self.sequences[request].given_up else (0,) * most

    def propose(self, lengths: Mapping[Request, int]) -> Mapping[Request, Sequence[int]]:
        self.pass_seconds *= _FADE
        wanted = {self.sequences[request]: length for request, length in lengths.items() if length}
        for request in lengths:
            self.sequences[request].drafts = []
        results = self._catch_up(list(wanted), guess=True)
        while results:
            step: dict[_DraftSequence, Chunk] = {}
            for sequence, result in results.items():
                if not result.tokens or result.tokens[0].token_id >= self._target_vocabulary:
                    continue
                sequence.drafts.append(result.tokens[0].token_id)
                goes_on = len(sequence.drafts) < wanted[sequence]
                if (
                    goes_on
                    and len(step) < self._memory.max_num_seqs
                    and self.allocator.reserve(sequence, 1, drafts=1)
                ):
                    step[sequence] = self._chunk(
                        sequence, sequence.drafts[-1:], result.hidden, 1, True
                    )
            results = self._run(step)
        for sequence in wanted:
            sequence.computed = sequence.accepted
            self.allocator.settle(sequence)
        return {request: self.sequences[request].drafts for request in lengths}

    def forget(self, request: Request) -> None:
        if sequence := self.sequences.pop(request, None):
            self.allocator.release(sequence)

    def reset(self) -> None:
        self.sequences = {}
        self.allocator.reset()

    def _catch_up(
        self, sequences: list[_DraftSequence], guess: bool
    ) -> dict[_DraftSequence, ChunkResult]:
        """Compute their tokens. With `guess` the last one too, whose result is returned."""
        results = {}
        while sequences:
            step, budget = {}, self._memory.max_num_batched_tokens
            for sequence in sequences[: self._memory.max_num_seqs]:
                if budget and (chunk := self._next_chunk(sequence, budget, guess)):
                    step[sequence], budget = chunk, budget - len(chunk.token_ids)
            results.update({s: result for s, result in self._run(step).items() if step[s].samples})
            for sequence in step:
                self.allocator.settle(sequence)
            sequences = [s for s in sequences if not s.given_up and _behind(s, guess)]
        return results

    def _next_chunk(self, sequence: _DraftSequence, budget: int, guess: bool) -> Chunk | None:
        if sequence.tables is None and not self.allocator.start(sequence):
            self._give_up(sequence)
            return None
        start, behind = sequence.computed, _behind(sequence, guess)
        count = behind and self.allocator.prompt_chunk(sequence, min(behind, budget))
        if behind and not count:
            self._give_up(sequence)
        span = range(start, start + count)
        hidden = [sequence.hidden.get(at, self._no_hidden) for at in span if self.reads_hidden]
        sequence.hidden = {at: row for at, row in sequence.hidden.items() if at >= span.stop}
        token_ids = sequence.token_ids[span.start : span.stop]
        return (
            self._chunk(sequence, token_ids, hidden, 0, guess and count == behind)
            if count
            else None
        )

    def _chunk(
        self,
        sequence: _DraftSequence,
        token_ids: list[int],
        hidden: Sequence[bytes],
        drafts: int,
        samples: bool,
    ) -> Chunk:
        start = sequence.computed
        return Chunk(
            token_ids,
            start,
            self.allocator.advance(sequence, len(token_ids), drafts),
            samples=[self._metadata(sequence)] if samples else [],
            hidden_rows=int(samples and self.reads_hidden),
            input_hidden=hidden,
        )

    def _metadata(self, sequence: _DraftSequence) -> SamplingMetadata:
        # The request's masks and biases are laid out for the model's own vocabulary.
        alike = self._vocab_size == self._target_vocabulary
        return sequence.request.draft_metadata(sequence.drafts) if alike else GREEDY

    def _run(self, step: Mapping[_DraftSequence, Chunk]) -> dict[_DraftSequence, ChunkResult]:
        if not step:
            return {}
        start = time.perf_counter()
        results = self._submit(list(step.values())).result()
        if all(len(chunk.token_ids) <= MOST_DRAFTS for chunk in step.values()):
            change = time.perf_counter() - start - self.pass_seconds
            self.pass_seconds += change * (_SLOWER_WEIGHT if change > 0 else _FASTER_WEIGHT)
        return dict(zip(step, results, strict=True))

    def _give_up(self, sequence: _DraftSequence) -> None:
        self.allocator.release(sequence)
        sequence.given_up, sequence.hidden = True, {}


def _behind(sequence: _DraftSequence, with_last: bool) -> int:
    return max(0, len(sequence.token_ids) - (not with_last) - sequence.computed)
