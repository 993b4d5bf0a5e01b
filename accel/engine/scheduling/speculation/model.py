"""Drafts with a small model, or with the checkpoint's own prediction head."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from accel.engine.scheduling.allocator import CacheAllocator
from accel.engine.scheduling.request import Request
from accel.engine.scheduling.scheduler import Work
from accel.engine.scheduling.sequence import TokenSequence
from accel.engine.step import Chunk, ChunkResult, SamplingMetadata, Submit
from accel.planning.draft import DraftPlan
from accel.spi import DTYPE_BYTES, MOST_DRAFTS

_GREEDY = SamplingMetadata(temperature=0.0, top_p=1.0, top_k=1, uniform=0.0)
#: Hidden states wait on the host until the head reads them, but no more than this many.
_MOST_WAITING_ROWS = 64
#: How far a measurement moves the time of a pass. A slow one is more often the host's fault.
_FASTER_WEIGHT, _SLOWER_WEIGHT = 0.5, 0.1
#: Unmeasured, that time shrinks by this factor a step, so that drafting is tried again.
_FADE = 0.995


@dataclass(eq=False)
class _Mirror(TokenSequence):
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
        blocks = dict(zip(plan.memory.groups, plan.memory.blocks, strict=True))
        self.allocator = CacheAllocator(blocks, prefix_tokens)
        self.mirrors: dict[Request, _Mirror] = {}
        self.pass_seconds = 0.0

    def observe(self, work: Work[Request], result: ChunkResult) -> None:
        request = work.sequence
        mirror = self.mirrors.setdefault(request, _Mirror([], request.salt, request=request))
        if mirror.given_up:
            return
        shift, tokens = int(self.reads_hidden), mirror.token_ids
        stop = len(request.token_ids) if result.tokens else work.stop + shift
        # Two sizes of one family may pad their vocabulary differently.
        tokens += (
            min(t, self._vocab_size - 1) for t in request.token_ids[len(tokens) + shift : stop]
        )
        if len(tokens) + MOST_DRAFTS >= self._memory.max_model_len:
            self._give_up(mirror)
            return
        rows = enumerate(result.hidden if self.reads_hidden else (), work.start)
        mirror.hidden.update((at, row) for at, row in rows if mirror.computed <= at < len(tokens))
        if len(mirror.hidden) > _MOST_WAITING_ROWS:
            # A guess is made from the last token, so that one is left.
            self._catch_up([mirror], guess=False)

    def offer(self, request: Request, most: int) -> Sequence[int]:
        return () if self.mirrors[request].given_up else (0,) * most

    def propose(self, lengths: Mapping[Request, int]) -> Mapping[Request, Sequence[int]]:
        self.pass_seconds *= _FADE
        wanted = {self.mirrors[request]: length for request, length in lengths.items() if length}
        for request in lengths:
            self.mirrors[request].drafts = []
        results = self._catch_up(list(wanted), guess=True)
        while results:
            step: dict[_Mirror, Chunk] = {}
            for mirror, result in results.items():
                if not result.tokens or result.tokens[0].token_id >= self._target_vocabulary:
                    continue
                mirror.drafts.append(result.tokens[0].token_id)
                goes_on = len(mirror.drafts) < wanted[mirror]
                if (
                    goes_on
                    and len(step) < self._memory.max_num_seqs
                    and self.allocator.reserve(mirror, 1, drafts=1)
                ):
                    step[mirror] = self._chunk(mirror, mirror.drafts[-1:], result.hidden, 1, True)
            results = self._run(step)
        for mirror in wanted:
            mirror.computed = mirror.accepted
            self.allocator.settle(mirror)
        return {request: self.mirrors[request].drafts for request in lengths}

    def forget(self, request: Request) -> None:
        if mirror := self.mirrors.pop(request, None):
            self.allocator.release(mirror)

    def reset(self) -> None:
        self.mirrors = {}
        self.allocator.reset()

    def _catch_up(self, mirrors: list[_Mirror], guess: bool) -> dict[_Mirror, ChunkResult]:
        """Compute their tokens. With `guess` the last one too, whose result is returned."""
        results = {}
        while mirrors:
            step, budget = {}, self._memory.max_num_batched_tokens
            for mirror in mirrors[: self._memory.max_num_seqs]:
                if budget and (chunk := self._next_chunk(mirror, budget, guess)):
                    step[mirror], budget = chunk, budget - len(chunk.token_ids)
            results.update({m: result for m, result in self._run(step).items() if step[m].samples})
            for mirror in step:
                self.allocator.settle(mirror)
            mirrors = [m for m in mirrors if not m.given_up and _behind(m, guess)]
        return results

    def _next_chunk(self, mirror: _Mirror, budget: int, guess: bool) -> Chunk | None:
        if mirror.tables is None and not self.allocator.start(mirror):
            self._give_up(mirror)
            return None
        start, behind = mirror.computed, _behind(mirror, guess)
        count = behind and self.allocator.prompt_chunk(mirror, min(behind, budget))
        if behind and not count:
            self._give_up(mirror)
        span = range(start, start + count)
        hidden = [mirror.hidden.get(at, self._no_hidden) for at in span if self.reads_hidden]
        mirror.hidden = {at: row for at, row in mirror.hidden.items() if at >= span.stop}
        token_ids = mirror.token_ids[span.start : span.stop]
        return (
            self._chunk(mirror, token_ids, hidden, 0, guess and count == behind) if count else None
        )

    def _chunk(
        self,
        mirror: _Mirror,
        token_ids: list[int],
        hidden: Sequence[bytes],
        drafts: int,
        samples: bool,
    ) -> Chunk:
        start = mirror.computed
        return Chunk(
            token_ids,
            start,
            self.allocator.advance(mirror, len(token_ids), drafts),
            samples=[self._metadata(mirror)] if samples else [],
            hidden_rows=int(samples and self.reads_hidden),
            input_hidden=hidden,
        )

    def _metadata(self, mirror: _Mirror) -> SamplingMetadata:
        # The request's masks and biases are laid out for the model's own vocabulary.
        alike = self._vocab_size == self._target_vocabulary
        return mirror.request.guess_metadata(mirror.drafts) if alike else _GREEDY

    def _run(self, step: Mapping[_Mirror, Chunk]) -> dict[_Mirror, ChunkResult]:
        if not step:
            return {}
        start = time.perf_counter()
        results = self._submit(list(step.values())).result()
        if all(len(chunk.token_ids) <= MOST_DRAFTS for chunk in step.values()):
            change = time.perf_counter() - start - self.pass_seconds
            self.pass_seconds += change * (_SLOWER_WEIGHT if change > 0 else _FASTER_WEIGHT)
        return dict(zip(step, results, strict=True))

    def _give_up(self, mirror: _Mirror) -> None:
        self.allocator.release(mirror)
        mirror.given_up, mirror.hidden = True, {}


def _behind(mirror: _Mirror, with_last: bool) -> int:
    return max(0, len(mirror.token_ids) - (not with_last) - mirror.computed)
