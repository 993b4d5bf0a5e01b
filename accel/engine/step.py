"""One step as plain data: all that passes between the scheduler's side and the device's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct


class SamplingMetadata(Struct, omit_defaults=True):
    """How to choose one token. The first four fields are those of `accel.spi.Sampling`."""

    temperature: float
    top_p: float
    top_k: int
    uniform: float
    #: Of the tokens that top-k and top-p keep, those under this share of the likeliest go too.
    min_p: float = 0.0
    keep_logits: bool = False
    #: How many of the likeliest tokens to report with the chosen one; None for no report.
    logprobs: int | None = None
    #: The logits of these tokens are divided by the penalty, or multiplied where negative.
    repeated_ids: Sequence[int] = ()
    repetition_penalty: float = 1.0
    #: Then these values are added to the logits of these tokens.
    bias_ids: Sequence[int] = ()
    bias_values: Sequence[float] = ()
    #: These tokens are never chosen.
    banned_ids: Sequence[int] = ()
    #: Nor is token `t`, if bit `t % 8` of byte `t // 8` is clear. It may be padded at its end.
    allowed: bytes | None = None


GREEDY = SamplingMetadata(temperature=0.0, top_p=1.0, top_k=1, uniform=0.0)


class Chunk(Struct, omit_defaults=True):
    """Consecutive tokens of one sequence, and what is wanted of their rows."""

    token_ids: Sequence[int]
    first_position: int
    #: For each cache group, the sequence's blocks. For a recurrent group, the slot to read, and
    #: then those that receive the states after the last few tokens.
    tables: Sequence[list[int]]
    #: How to sample after each of the last few tokens. All of those but the first are drafts.
    samples: Sequence[SamplingMetadata] = ()
    #: Added to the positions that the RoPE table is read at, and to nothing else.
    rotary_offset: int = 0
    #: The one token is the one that the step before sampled for its chunk of this index.
    source: int | None = None
    #: After each of the first few tokens, the token to score; and how many others to report.
    score_ids: Sequence[int] = ()
    score_top: int = 0
    #: The final hidden states of this many of the last tokens are wanted.
    hidden_rows: int = 0
    #: For a prediction head: a row of float32 for each token, put in `Model.hidden` beforehand.
    input_hidden: Sequence[bytes] = ()


class Score(Struct, array_like=True):
    """The model's own log-probabilities at one position, before any penalty."""

    logprob: float
    top_ids: Sequence[int]
    top_logprobs: Sequence[float]


class Sampled(Struct, array_like=True):
    token_id: int
    score: Score | None = None
    #: A row of float32.
    logits: bytes | None = None


class ChunkResult(Struct, omit_defaults=True):
    #: The drafts that sampling has confirmed, and the token after them.
    tokens: Sequence[Sampled] = ()
    scores: Sequence[Score] = ()
    #: Rows of float32.
    hidden: Sequence[bytes] = ()
    #: False where the output after these tokens, or a score or hidden state, is NaN or infinite.
    finite: bool = True


class StepHandle(Protocol):
    def result(self) -> Sequence[ChunkResult]:
        """Wait for the step. One for each chunk. Ask once, and in the order of submission."""


Submit = Callable[[Sequence[Chunk]], StepHandle]


class Executor(Protocol):
    """Computes steps in the order of their submission. One may read what earlier ones wrote."""

    @property
    def stages(self) -> int:
        """Of the pipeline, each of which can work on a step of its own."""

    @property
    def overlaps(self) -> bool:
        """Whether `submit` returns before the step has run, so that queueing ahead saves time."""

    def submit(self, chunks: Sequence[Chunk]) -> StepHandle:
        """A handle that is dropped, as after an interrupt, does not hold up later ones."""

    def check(self) -> None:
        """Raise AccelError if a worker has died. It does not wait for steps."""

    def close(self) -> None:
        """End the workers. Closing twice is harmless."""
