"""Runs steps in the caller's thread."""

from __future__ import annotations

from collections.abc import Sequence

from accel.engine.step import Chunk, StepHandle, Submit


class LocalExecutor:
    stages = 1

    def __init__(self, submit: Submit, overlaps: bool, submit_draft: Submit | None = None) -> None:
        self._submit: Submit | None = submit
        self._submit_draft, self.overlaps = submit_draft, overlaps

    def submit(self, chunks: Sequence[Chunk]) -> StepHandle:
        assert self._submit is not None
        return self._submit(chunks)

    def submit_draft(self, chunks: Sequence[Chunk]) -> StepHandle:
        assert self._submit_draft is not None
        return self._submit_draft(chunks)

    def check(self) -> None:
        """There is no worker that could die."""

    def close(self) -> None:
        """Let go of the weights and the cache."""
        self._submit = self._submit_draft = None
