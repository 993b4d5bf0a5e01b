"""One step as plain data: all that passes between the scheduler's side and the device's.

The records are flat, so that `SamplingMetadata(*values)` restores one that has been through JSON.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class SamplingMetadata(NamedTuple):
    """How to choose one token, in the terms of `accel.spi.Sampling`."""

    temperature: float
    top_p: float
    top_k: int
    uniform: float
    keep_logits: bool = False
    #: How many of the likeliest tokens to report with the chosen one; None for no report.
    logprobs: int | None = None
    #: The logits of these tokens are divided by the penalty, or multiplied where negative.
    repeated_ids: Sequence[int] = ()
    repetition_penalty: float = 1.0
    #: Then these values are added to the logits of these tokens.
    bias_ids: Sequence[int] = ()
    bias_values: Sequence[float] = ()


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence."""

    token_ids: Sequence[int]
    first_position: int
    blocks: Sequence[int]
    #: None where more of the prompt follows, so that no token is chosen yet.
    draw: SamplingMetadata | None
    #: Added to the positions that the rotary table is read at, and to nothing else.
    rotary_offset: int = 0


class Sampled(NamedTuple):
    token_id: int
    #: float32 on the host, if the draw asked for them.
    logits: Tensor | None = None
    #: The model's own log-probabilities, before any penalty, if the draw asked for them.
    logprob: float | None = None
    top_ids: Sequence[int] = ()
    top_logprobs: Sequence[float] = ()


class Executor(Protocol):
    """Computes steps in the order of their submission. One may read what earlier ones wrote."""

    @property
    def depth(self) -> int:
        """How many steps may be in flight, that is, submitted and not yet collected."""

    def submit(self, chunks: Sequence[Chunk]) -> None: ...

    def collect(self) -> list[Sampled]:
        """Wait for the oldest step in flight: one result for each of its chunks with a draw."""

    def discard(self) -> None:
        """Forget the steps in flight, after a failure or an interrupt."""

    def check(self) -> None:
        """Raise AccelError if a worker has died. It does not wait for steps."""

    def close(self) -> None:
        """End the workers. Closing twice is harmless."""


class LocalExecutor:
    """Computes each step in the caller's thread."""

    depth = 1

    def __init__(self, execute: Callable[[Sequence[Chunk]], list[Sampled]]) -> None:
        self._execute = execute
        self._results: list[Sampled] = []

    def submit(self, chunks: Sequence[Chunk]) -> None:
        self._results = self._execute(chunks)

    def collect(self) -> list[Sampled]:
        return self._results

    def discard(self) -> None:
        self._results = []

    def check(self) -> None:
        """There is no worker that could die."""

    def close(self) -> None:
        """Let go of the weights and the cache."""
        self._execute = lambda chunks: []
