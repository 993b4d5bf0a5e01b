"""One step as plain data: all that passes between the scheduler's side and the device's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Draw(NamedTuple):
    """How to choose one token, in the terms of `accel.spi.Sampling`."""

    temperature: float
    top_p: float
    top_k: int
    uniform: float
    keep_logits: bool = False


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence."""

    token_ids: Sequence[int]
    first_position: int
    blocks: Sequence[int]
    #: None where more of the prompt follows, so that no token is chosen yet.
    draw: Draw | None


class Sampled(NamedTuple):
    token_id: int
    #: float32 on the host, if the draw asked for them.
    logits: Tensor | None


class Executor(Protocol):
    def execute(self, chunks: Sequence[Chunk]) -> list[Sampled]:
        """Compute a step. Returns one result for each chunk that has a draw, in their order."""
