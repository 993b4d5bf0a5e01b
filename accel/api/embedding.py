"""What embedding needs beside a model: the inputs' token ids, batches, and the pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from accel.api.pooling import Floats, Pooling
from accel.engine.engine import Engine
from accel.engine.prompts import Prompt, encode_prompt
from accel.engine.scheduling.request import Outputs, Request
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.spi import Finding, InputError
from accel.text.tokenizer import Tokenizer

_BATCH_TOKENS = 4096
_BATCH_INPUTS = 64
#: A text that will be cut is encoded only this far, for each token that stays.
_CHARACTERS_A_TOKEN = 256


class Embedder:
    """`positions` is the most tokens that the model can take."""

    def __init__(
        self, tokenizer: Tokenizer, pooling: Pooling, positions: int, vocab_size: int
    ) -> None:
        self.tokenizer, self.pooling, self._vocab_size = tokenizer, pooling, vocab_size
        self.limit = min(positions, pooling.max_length or positions)
        whole, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        #: How many tokens the tokenizer puts after a text. They survive a cut.
        self._closing = whole[::-1].index(bare[-1])

    def token_ids(self, prompt: Prompt, cut: int | None = None) -> list[int]:
        """Cut to `cut` tokens if that is given. Otherwise one that is too long is refused."""
        cut = cut and max(min(cut, self.limit), self._closing + 1)
        try:
            if isinstance(prompt, str):
                text = self.pooling.prompt + (
                    prompt[: cut * _CHARACTERS_A_TOKEN] if cut else prompt
                )
                text = text.lower() if self.pooling.lower_case else text
                prompt = self.tokenizer.encode(text, None if cut else self.limit)
                if cut and len(prompt) > cut:
                    prompt = prompt[: cut - self._closing] + prompt[len(prompt) - self._closing :]
            return encode_prompt(prompt[:cut], None, self.limit + 1, self._vocab_size)
        except InputError as error:
            if error.findings[0].code != "prompt-too-long":
                raise
        message = f"The text has more than the {self.limit} tokens that this model embeds."
        fix = "Split it. The server cuts it instead, given `truncate_prompt_tokens: -1`."
        raise InputError(Finding.error("prompt-too-long", message, fix))

    def request(self, engine: Engine, token_ids: list[int], salt: str = "") -> Request:
        outputs = Outputs(tokens=False, hidden="all" if self.pooling.needs_all_rows else "last")
        return engine.prepare(token_ids, SamplingParams(), outputs, salt)

    def pool_request(self, request: Request) -> Floats:
        rows = np.frombuffer(b"".join(request.hidden), np.float32)
        return self.pooling.pool(rows.reshape(len(request.hidden), -1))


class Encoder(Protocol):
    """A model that only embeds."""

    embedder: Embedder
    findings: tuple[Finding, ...]

    def embed(self, inputs: Sequence[list[int]]) -> list[Floats]: ...

    def check(self) -> None:
        """Raise AccelError if it can embed no more."""


def batches(inputs: Sequence[list[int]], most: int = _BATCH_INPUTS) -> Iterator[list[list[int]]]:
    """In order. Padded to its longest, a batch of several has a bounded number of tokens."""
    batch: list[list[int]] = []
    for token_ids in inputs:
        padded = (len(batch) + 1) * max(map(len, [*batch, token_ids]))
        if batch and (padded > _BATCH_TOKENS or len(batch) == min(most, _BATCH_INPUTS)):
            yield batch
            batch = []
        batch.append(token_ids)
    if batch:
        yield batch
