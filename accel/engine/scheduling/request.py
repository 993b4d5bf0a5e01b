"""One prompt on its way through the engine, and its result."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from accel.engine.scheduling.logprobs import Logprobs, PackedLogprobs
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.scheduling.sampling_rules import SamplingRules
from accel.engine.scheduling.scheduler import Work
from accel.engine.scheduling.sequence import TokenSequence
from accel.engine.step import Chunk, ChunkResult, Sampled, SamplingMetadata, Score
from accel.spi import Finding
from accel.text.detokenizer import Detokenizer
from accel.text.grammar import Guide
from accel.text.messages import ToolCall

if TYPE_CHECKING:
    from torch import Tensor

FinishReason = Literal["stop", "length", "abort"]


class ModelLimits(NamedTuple):
    max_length: int
    vocab_size: int
    #: A sequence of more tokens than this reads the RoPE table from this row on.
    long_rope_from: int | None = None


class Outputs(NamedTuple):
    """What a request returns besides its text."""

    #: False for a request that ends with its prompt.
    tokens: bool = True
    #: Those of each generated token.
    logits: bool = False
    #: Score each token of the prompt but the first, with this many of the likeliest.
    prompt_logprobs: int | None = None
    #: The final hidden states of the prompt's tokens.
    hidden: Literal["last", "all"] | None = None


TOKENS_ONLY = Outputs()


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
    #: Guesses that steps have checked, and those of them that were right.
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    #: For each token of the prompt but the first, if they were asked for.
    prompt_logprobs: list[Logprobs] = field(default_factory=list)
    #: In a chat these two are kept apart from `text`. A call that was cut off is left out.
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    @property
    def message(self) -> dict[str, Any]:
        """As the next message of its conversation."""
        calls = [call.to_json() for call in self.tool_calls]
        others = {"reasoning_content": self.reasoning, "tool_calls": calls}
        given = {key: value for key, value in others.items() if value}
        return {"role": "assistant", "content": self.text, **given}


class Request(TokenSequence):
    """A sequence, with what it takes to choose its tokens and to know when it is done."""

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        decode: Callable[[Sequence[int]], str],
        stop_token_ids: Collection[int],
        limits: ModelLimits,
        outputs: Outputs,
        salt: str,
        guide: Guide | None = None,
    ) -> None:
        self._guide = guide
        self._rules = SamplingRules(
            prompt, params, stop_token_ids, limits.vocab_size, outputs.logits, guide
        )
        super().__init__(
            list(prompt), salt, generates=outputs.tokens, runs_ahead=not self._rules.reads_answer
        )
        self.finish_reason: FinishReason | None = None
        #: Why the engine has aborted it, if it has.
        self.failure: Finding | None = None
        self._prompt, self._outputs, self._stop_token_ids = prompt, outputs, stop_token_ids
        self._decode, self._stop = decode, params.stop
        self._detokenizer = Detokenizer(decode, prompt, params.stop)
        self._max_length = min(limits.max_length, len(prompt) + params.max_tokens)
        self._long_rope_from = limits.long_rope_from
        #: The text that each generated token made certain.
        self.pieces: list[str] = []
        self._logits: list[bytes] = []
        self.logprobs, self.prompt_logprobs = PackedLogprobs(), PackedLogprobs()
        #: Rows of float32, from the position `_first_hidden` on.
        self.hidden: list[bytes] = []
        self._first_hidden = {"all": 0, "last": len(prompt) - 1, None: len(prompt)}[outputs.hidden]
        self._drafted = self._confirmed = 0
        self._appending = False
        self._arrived = self._first_token_at = self._last_token_at = time.perf_counter()
        #: Until its first step, once it has had one.
        self.queue_seconds: float | None = None
        self.follow_rope()
        self._note_missing_rows()

    @property
    def prompt(self) -> list[int]:
        return self._prompt

    @property
    def stop_text(self) -> str | None:
        """The stop string that has ended it, if one has."""
        return self._detokenizer.stopped

    def chunk(self, work: Work[Request]) -> Chunk:
        start, stop, drafts, known = work.start, work.stop, work.drafts, self.token_ids
        token_ids = known[start:stop] if work.source is None else [0]
        sampling = [self._rules.metadata(stop - len(drafts), known, ())] if work.samples else []
        for count, draft in enumerate(drafts, 1):
            token_ids.append(draft)
            sampling.append(self._rules.metadata(len(known) + count, known, drafts[:count]))
        chunk = Chunk(token_ids, start, work.tables, sampling, self.rotary_offset, work.source)
        if start < len(self._prompt):
            self.queue_seconds = self.queue_seconds or time.perf_counter() - self._arrived
            top = self._outputs.prompt_logprobs
            if top is not None and len(self.prompt_logprobs) < min(stop, len(self._prompt) - 1):
                chunk.score_ids, chunk.score_top = self._prompt[start + 1 : stop + 1], top
            if self._first_hidden + len(self.hidden) < len(self._prompt):
                chunk.hidden_rows = max(0, stop - max(start, self._first_hidden))
        return chunk

    def draft_metadata(self, guesses: Sequence[int]) -> SamplingMetadata:
        """For a draft model: the likeliest token after these, under the request's own rules."""
        position = len(self.token_ids) + len(guesses)
        metadata = self._rules.metadata(position, self.token_ids, guesses)
        metadata.temperature, metadata.keep_logits, metadata.logprobs = 0.0, False, None
        return metadata

    def take(self, work: Work[Request], result: ChunkResult) -> list[tuple[int, str]]:
        """Take a step's result. Returns each token that it accepts, with its text."""
        if result.scores or result.hidden:
            # A sequence that starts again computes some rows twice.
            for score in result.scores[len(self.prompt_logprobs) - work.start :]:
                self.prompt_logprobs.append(_logprobs(score))
            rows = enumerate(result.hidden, work.stop - len(result.hidden))
            wanted = range(self._first_hidden + len(self.hidden), len(self._prompt))
            self.hidden += [row for position, row in rows if position in wanted]
            self._note_missing_rows()
        if work.drafts:
            self._drafted += len(work.drafts)
            self._confirmed += len(result.tokens[1:])
        accepted: list[tuple[int, str]] = []
        for sampled in result.tokens:
            if self._guide and (stuck := self._guide.failure(self.token_ids, len(self._prompt))):
                self.failure, self.finish_reason = stuck, "abort"
                return accepted
            accepted.append((sampled.token_id, self._append(sampled)))
            if self.finish_reason:
                return accepted
        if not result.finite:
            self.failure = _not_finite(len(self.token_ids) - len(self._prompt))
            self.finish_reason = "abort"
        elif not self.generates and work.stop == len(self._prompt):
            self.finish_reason = "length"
        return accepted

    def follow_rope(self) -> int:
        """Set the RoPE offset that suits its length, and return it."""
        switch, self.horizon = self._long_rope_from, self._max_length - 1
        if switch is not None and len(self.token_ids) > switch:
            self.rotary_offset = switch
        elif switch is not None:
            self.horizon = min(self.horizon, switch)
        return self.rotary_offset

    def repair(self) -> None:
        """After an interrupt, make all that follows from its tokens agree with them again."""
        if self._appending:
            answer = self.token_ids[len(self._prompt) :]
            del self._logits[len(answer) :]
            del self.logprobs[len(answer) :]
            self._detokenizer = Detokenizer(self._decode, self._prompt, self._stop)
            for count, token_id in enumerate(answer, 1):
                text, reason = self._detokenize(token_id, len(self._prompt) + count)
                if count > len(self.pieces):
                    self.pieces.append(text)
                self.finish_reason = self.finish_reason or reason
            self._appending = False
        self.follow_rope()

    def completion(self) -> Completion:
        """The result so far."""
        return Completion(
            text="".join(self.pieces),
            token_ids=self.token_ids[len(self._prompt) :],
            prompt_token_ids=self._prompt,
            finish_reason=self.finish_reason,
            prefill_seconds=self._first_token_at - self._arrived,
            decode_seconds=self._last_token_at - self._first_token_at,
            logits=list(map(float32_row, self._logits)),
            logprobs=list(self.logprobs),
            cached_tokens=self.cached_tokens or 0,
            drafted_tokens=self._drafted,
            accepted_tokens=self._confirmed,
            prompt_logprobs=list(self.prompt_logprobs),
        )

    def _append(self, sampled: Sampled) -> str:
        self._appending = True
        self._last_token_at = time.perf_counter()
        if len(self.token_ids) == len(self._prompt):
            self._first_token_at = self._last_token_at
        if sampled.logits is not None:
            self._logits.append(sampled.logits)
        if sampled.score is not None:
            self.logprobs.append(_logprobs(sampled.score))
        # From here on the token counts: `repair` undoes what came before, and redoes what follows.
        self.token_ids.append(sampled.token_id)
        text, reason = self._detokenize(sampled.token_id, len(self.token_ids))
        self.pieces.append(text)
        if reason:
            self.finish_reason = reason
        self._appending = False
        return text

    def _detokenize(self, token_id: int, length: int) -> tuple[str, FinishReason | None]:
        """The text that has become certain, and whether this token ends the answer."""
        is_stop_token = token_id in self._stop_token_ids
        text = "" if is_stop_token else self._detokenizer.push(token_id)
        if not (is_stop_token or self._detokenizer.stopped or length >= self._max_length):
            return text, None
        text += self._detokenizer.finish()
        return text, "stop" if is_stop_token or self._detokenizer.stopped else "length"

    def _note_missing_rows(self) -> None:
        """The prefix cache must not skip a row whose score or hidden state is still wanted."""
        length, missing = len(self._prompt), [TokenSequence.most_cached]
        if (next_hidden := self._first_hidden + len(self.hidden)) < length:
            missing.append(next_hidden)
        if self._outputs.prompt_logprobs is not None and len(self.prompt_logprobs) < length - 1:
            missing.append(len(self.prompt_logprobs))
        self.most_cached = min(missing)


def float32_row(row: bytes) -> Tensor:
    import torch  # the leader of a parallel launch needs it for nothing else

    return torch.frombuffer(bytearray(row), dtype=torch.float32)


def _logprobs(score: Score) -> Logprobs:
    return Logprobs(score.logprob, dict(zip(score.top_ids, score.top_logprobs, strict=True)))


def _not_finite(generated: int) -> Finding:
    return Finding.error(
        "logits-not-finite",
        f"After {generated} generated tokens the model's output is NaN or infinite, so the "
        "request has been ended. A value has overflowed, or a weight is damaged.",
        "In float16, pass --dtype bfloat16 or float32. Otherwise download the weights again; "
        "`accel verify` shows whether a kernel is at fault.",
    )
