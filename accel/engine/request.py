"""One prompt on its way through the engine, and its result."""

from __future__ import annotations

import random
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from accel.engine.sampling import SamplingParams
from accel.engine.scheduler import Sequence
from accel.engine.step import Chunk, Draw, Sampled
from accel.engine.text_stream import TextStream

if TYPE_CHECKING:
    from torch import Tensor

FinishReason = Literal["stop", "length", "abort"]
#: Random bits in a draw: all that float32 holds, so that none rounds up to 1.
_DRAW_BITS = 24


@dataclass(frozen=True)
class Completion:
    """What was generated for one prompt."""

    #: Without special tokens and without the stop string.
    text: str
    #: Every generated token, the one that ended generation included.
    token_ids: list[int]
    prompt_token_ids: list[int]
    finish_reason: FinishReason | None
    #: From the request to its first token, and from that to its last.
    prefill_seconds: float
    decode_seconds: float
    #: One float32 row for each generated token, if they were asked for.
    logits: list[Tensor]


class Request(Sequence):
    """A sequence, with what it takes to choose its tokens and to know when it is done."""

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        stream: TextStream,
        stop_token_ids: Collection[int],
        max_length: int,
        keep_logits: bool,
    ) -> None:
        super().__init__(list(prompt))
        self.finish_reason: FinishReason | None = None
        self._prompt, self._params, self._stream = prompt, params, stream
        self._stop_token_ids = stop_token_ids
        self._max_length = min(max_length, len(prompt) + params.max_tokens)
        self._keep_logits = keep_logits
        # Its own generator, so that the batch around it never changes its draws.
        self._random = random.Random(params.seed)
        #: The text that each generated token made certain.
        self.pieces: list[str] = []
        self._logits: list[Tensor] = []
        self._arrived = self._first_token_at = self._last_token_at = time.perf_counter()

    def next_chunk(self, count: int, vocab_size: int) -> Chunk:
        """The next `count` pending tokens."""
        token_ids = self.token_ids[self.computed : self.computed + count]
        draw = self._draw(vocab_size) if count == self.pending else None
        return Chunk(token_ids, self.computed, self.blocks, draw)

    def append(self, sampled: Sampled) -> str:
        """Take a new token. Returns the text that has become certain."""
        self._last_token_at = time.perf_counter()
        if len(self.token_ids) == len(self._prompt):
            self._first_token_at = self._last_token_at
        self.token_ids.append(sampled.token_id)
        if sampled.logits is not None:
            self._logits.append(sampled.logits)

        is_stop_token = sampled.token_id in self._stop_token_ids
        text = "" if is_stop_token else self._stream.push(sampled.token_id)
        ends = is_stop_token or self._stream.stopped or len(self.token_ids) >= self._max_length
        if ends:
            text += self._stream.finish()
        self.pieces.append(text)
        if ends:
            self.finish_reason = "stop" if is_stop_token or self._stream.stopped else "length"
        return text

    def completion(self) -> Completion:
        """The result so far."""
        return Completion(
            text="".join(self.pieces),
            token_ids=self.token_ids[len(self._prompt) :],
            prompt_token_ids=self._prompt,
            finish_reason=self.finish_reason,
            prefill_seconds=self._first_token_at - self._arrived,
            decode_seconds=self._last_token_at - self._first_token_at,
            logits=list(self._logits),
        )

    def _draw(self, vocab_size: int) -> Draw:
        params = self._params
        top_k = params.top_k or 0
        return Draw(
            temperature=0.0 if params.greedy else params.temperature or 0.0,
            top_p=params.top_p or 1.0,
            top_k=top_k if 0 < top_k < vocab_size else vocab_size,
            uniform=self._random.getrandbits(_DRAW_BITS) / 2**_DRAW_BITS,
            keep_logits=self._keep_logits,
        )
