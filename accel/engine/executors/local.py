"""Runs steps in the caller's thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from accel.engine.step import Chunk, StepHandle


class LocalExecutor:
    stages = 1

    def __init__(self, submit: Callable[[Sequence[Chunk]], StepHandle], overlaps: bool) -> None:
        self._submit: Callable[[Sequence[Chunk]], StepHandle] | None = submit
        self.overlaps = overlaps

    def submit(self, chunks: Sequence[Chunk]) -> StepHandle:
        assert self._submit is not None
        return self._submit(chunks)

    def check(self) -> None:
        """There is no worker that could die."""

    def close(self) -> None:
        """Let go of the weights and the cache."""
        self._submit = None
