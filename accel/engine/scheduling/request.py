"""One prompt on its way through the engine, and its result."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from accel.engine.scheduling.logprobs import Logprobs, PackedLogprobs
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.scheduling.scheduler import Sequence, Work
from accel.engine.step import Chunk, Sampled, SamplingMetadata
from accel.text.detokenizer import Detokenizer

if TYPE_CHECKING:
    from torch import Tensor

FinishReason = Literal["stop", "length", "abort"]
#: Random bits in a draw: all that float32 holds, so that none rounds up to 1.
_DRAW_BITS = 24
#: These change no choice, and keep the values within float32.
_MOST_TEMPERATURE = 1e30
_LEAST_TOP_P = 1e-12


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
    #: Likewise.
    logprobs: list[Logprobs]
    #: Tokens of the prompt that were found in the cache and not computed.
    cached_tokens: int


class Request(Sequence):
    """A sequence, with what it takes to choose its tokens and to know when it is done."""

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        stream: Detokenizer,
        stop_token_ids: Collection[int],
        max_length: int,
        keep_logits: bool,
        salt: str,
    ) -> None:
        super().__init__(list(prompt), salt)
        self.finish_reason: FinishReason | None = None
        self._prompt, self._params, self._stream = prompt, params, stream
        self._stop_token_ids = stop_token_ids
        self._max_length = min(max_length, len(prompt) + params.max_tokens)
        self._keep_logits = keep_logits
        # Its own generator, so that the batch around it never changes its draws.
        self._random = random.Random(params.seed)
        self._uniform = self._next_uniform()
        #: The text that each generated token made certain.
        self.pieces: list[str] = []
        self._logits: list[Tensor] = []
        self.logprobs = PackedLogprobs()
        self._generated: Counter[int] = Counter()
        #: The tokens that the repetition penalty applies to; None if there is none.
        self._seen = None if params.repetition_penalty in (None, 1) else set(prompt)
        self._arrived = self._first_token_at = self._last_token_at = time.perf_counter()

    def chunk(self, work: Work[Request], vocab_size: int) -> Chunk:
        token_ids = self.token_ids[work.start : work.stop]
        draw = self._draw(vocab_size) if work.draws else None
        return Chunk(token_ids, work.start, self.blocks, draw, self.rotary_offset)

    def append(self, sampled: Sampled) -> str:
        """Take a new token. Returns the text that has become certain."""
        self._last_token_at = time.perf_counter()
        if len(self.token_ids) == len(self._prompt):
            self._first_token_at = self._last_token_at
        self.token_ids.append(sampled.token_id)
        self._uniform = self._next_uniform()
        if sampled.logits is not None:
            self._logits.append(sampled.logits)
        if sampled.logprob is not None:
            top = dict(zip(sampled.top_ids, sampled.top_logprobs, strict=True))
            self.logprobs.append(Logprobs(sampled.logprob, top))
        if self._params.presence_penalty or self._params.frequency_penalty:
            self._generated[sampled.token_id] += 1
        if self._seen is not None:
            self._seen.add(sampled.token_id)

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
            logprobs=list(self.logprobs),
            cached_tokens=self.cached_tokens or 0,
        )

    def _next_uniform(self) -> float:
        return float(self._random.getrandbits(_DRAW_BITS) / 2**_DRAW_BITS)

    def _draw(self, vocab_size: int) -> SamplingMetadata:
        params = self._params
        top_k = params.top_k or 0
        bias = dict(params.logit_bias)
        for token_id, count in self._generated.items():
            penalty = params.presence_penalty + count * params.frequency_penalty
            bias[token_id] = bias.get(token_id, 0.0) - penalty
        return SamplingMetadata(
            temperature=0.0 if params.greedy else min(params.temperature or 0.0, _MOST_TEMPERATURE),
            top_p=max(params.top_p or 1.0, _LEAST_TOP_P),
            top_k=top_k if 0 < top_k < vocab_size else vocab_size,
            uniform=self._uniform,
            keep_logits=self._keep_logits,
            logprobs=params.logprobs,
            repeated_ids=tuple(self._seen or ()),
            repetition_penalty=params.repetition_penalty or 1.0,
            bias_ids=tuple(bias),
            bias_values=tuple(bias.values()),
        )
