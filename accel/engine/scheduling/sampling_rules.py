"""From a request's parameters and its tokens so far to the metadata of its next token."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from accel.engine.scheduling.sampling_params import SamplingParams
from accel.engine.step import SamplingMetadata
from accel.text.grammar import Guide

#: Random bits in a draw: all that float32 holds, so that none rounds up to 1.
_DRAW_BITS = 24
_DRAWS_AT_ONCE = (_DRAW_BITS,) * 32
#: These change no choice, and keep the values within float32.
_MOST_TEMPERATURE = 1e30
_LEAST_TOP_P = 1e-12


class SamplingRules:
    """A token's metadata depends on its position and its context alone. So neither the batch, nor
    a rejected draft, nor an interrupted step changes what a seed gives."""

    def __init__(
        self,
        prompt: Sequence[int],
        params: SamplingParams,
        stop_token_ids: Collection[int],
        vocab_size: int,
        keep_logits: bool,
        guide: Guide | None = None,
    ) -> None:
        self._guide = guide
        self._params, self._prompt_length, self._keep_logits = params, len(prompt), keep_logits
        self._stop_token_ids = [token for token in stop_token_ids if token < vocab_size]
        self._temperature = (
            0.0 if params.greedy else min(params.temperature or 0, _MOST_TEMPERATURE)
        )
        self._top_p = max(params.top_p or 1.0, _LEAST_TOP_P)
        self._top_k = params.top_k if params.top_k and 0 < params.top_k < vocab_size else vocab_size
        self._random, self._draws = random.Random(params.seed), list[int]()
        words = params.bad_words_ids or ()
        self._banned = [*(params.suppress_tokens or ()), *(w[0] for w in words if len(w) == 1)]
        self._phrases = [list(word) for word in words if len(word) > 1]
        #: The prompt's tokens, if there is a repetition penalty.
        self._seen = None if params.repetition_penalty in (None, 1) else frozenset(prompt)
        self._counts = bool(params.presence_penalty or params.frequency_penalty)
        #: Whether the metadata depends on the tokens that have been generated.
        self.reads_answer = bool(
            self._seen or self._counts or self._phrases or params.no_repeat_ngram_size or guide
        )
        self._adjusts = self.reads_answer or params.logit_bias or self._banned or params.min_tokens

    def metadata(self, position: int, known: list[int], drafts: Sequence[int]) -> SamplingMetadata:
        """For the token at `position`, which follows these unless `reads_answer` is False."""
        params, index = self._params, position - self._prompt_length
        while index >= len(self._draws):
            # In one call, which Ctrl-C cannot cut between a draw and its keeping.
            self._draws.extend(map(self._random.getrandbits, _DRAWS_AT_ONCE))
        metadata = SamplingMetadata(
            temperature=self._temperature,
            top_p=self._top_p,
            top_k=self._top_k,
            uniform=self._draws[index] / 2**_DRAW_BITS,
            min_p=params.min_p or 0.0,
            keep_logits=self._keep_logits,
            logprobs=params.logprobs,
        )
        if not self._adjusts:
            return metadata
        bias, banned = dict(params.logit_bias), self._banned
        if index < (params.min_tokens or 0):
            banned = [*banned, *self._stop_token_ids]
        if self.reads_answer:
            context = [*known, *drafts] if drafts else known
            answer = context[self._prompt_length :]
            if self._seen:
                metadata.repeated_ids = tuple(self._seen.union(answer))
                metadata.repetition_penalty = params.repetition_penalty or 1.0
            for token_id, count in Counter(answer if self._counts else ()).items():
                penalty = params.presence_penalty + count * params.frequency_penalty
                bias[token_id] = bias.get(token_id, 0.0) - penalty
            banned = [*banned, *self._ending_phrases(context)]
            metadata.allowed = self._guide.mask(answer) if self._guide else None
            if banned and metadata.allowed and _bans_all(metadata.allowed, banned):
                banned = []  # the grammar wins, as where it ends before `min_tokens`
        metadata.bias_ids, metadata.bias_values = tuple(bias), tuple(bias.values())
        metadata.banned_ids = banned
        return metadata

    def _ending_phrases(self, context: list[int]) -> Iterator[int]:
        """The tokens that would complete a bad word, or an n-gram that the context has."""
        yield from (word[-1] for word in self._phrases if context[1 - len(word) :] == word[:-1])
        size = self._params.no_repeat_ngram_size
        if size == 1:
            yield from set(context)
        elif size:
            start, at = context[1 - size :], -1
            with suppress(ValueError):
                while (at := context.index(start[0], at + 1)) + size <= len(context):
                    if context[at : at + size - 1] == start:
                        yield context[at + size - 1]


def _bans_all(allowed: bytes, banned: Sequence[int]) -> bool:
    left = bytearray(allowed)
    for token in banned:
        left[token // 8] &= ~(1 << token % 8)
    return left.count(0) == len(left)
