"""What every source of drafts can do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from accel.engine.scheduling.request import Request
from accel.engine.scheduling.scheduler import Work
from accel.engine.step import ChunkResult


class Drafter(Protocol):
    @property
    def priors(self) -> Sequence[float]:
        """For each kind of guess, the chance that it is right if those before it are."""

    @property
    def reads_hidden(self) -> bool:
        """It needs the model's hidden state of every token."""

    @property
    def pass_seconds(self) -> float:
        """What it takes to make every draft one token longer."""

    def observe(self, work: Work[Request], result: ChunkResult) -> None:
        """The request has just taken this result."""

    def offer(self, request: Request, most: int) -> Sequence[int]:
        """The kind of each guess that it could make now, up to `most`."""

    def propose(self, lengths: Mapping[Request, int]) -> Mapping[Request, Sequence[int]]:
        """Guesses for the requests that were just asked about, where it has any. Any beyond a
        length are not checked by a step, and only show how good they would have been."""

    def forget(self, request: Request) -> None: ...

    def reset(self) -> None:
        """After an interrupt, forget everything."""
