"""A step that has been queued on a device, and what becomes of its outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from accel.engine.runner.readback import Later, Readback
from accel.engine.runner.sampler import SampledRows, ScoredRows
from accel.engine.step import Chunk, ChunkResult, Sampled


class QueuedStep:
    """A `StepHandle`. On a rank that does not sample, every chunk's result is empty."""

    def __init__(
        self, chunks: Sequence[Chunk], first_rows: Sequence[int], readback: Readback
    ) -> None:
        self._chunks, self._first_rows, self.readback = chunks, first_rows, readback
        self.sampled: SampledRows | None = None
        #: By chunk: some of its scored rows at a time, with the spread of each row's logits.
        self.scored: defaultdict[int, list[tuple[ScoredRows, Later]]] = defaultdict(list)
        self.hidden: dict[int, Later] = {}

    def ready(self) -> bool:
        return self.readback.ready()

    def result(self) -> list[ChunkResult]:
        self.readback.wait()
        rows = self.sampled.read() if self.sampled else []
        results = [
            _verified(chunk, rows[first : first + len(chunk.samples)])
            for chunk, first in zip(self._chunks, self._first_rows, strict=True)
        ]
        for index, parts in self.scored.items():
            if not all(np.isfinite(spreads()).all() for _, spreads in parts):
                results[index] = ChunkResult(finite=False)
                continue
            top = self._chunks[index].score_top
            results[index].scores = [
                scores.read(row, top) for scores, spreads in parts for row in range(len(spreads()))
            ]
        for index, states in self.hidden.items():
            # Where tokens are sampled, their logits decide: a rejected draft's row may be anything.
            if self._chunks[index].samples or np.isfinite(states()).all():
                results[index].hidden = [row.tobytes() for row in states()]
            else:
                results[index] = ChunkResult(finite=False)
        return results


def _verified(chunk: Chunk, rows: Sequence[Sampled | None]) -> ChunkResult:
    """A row counts only if every draft before it is the token that was sampled in its place."""
    if len(rows) == 1 and (only := rows[0]):
        return ChunkResult([only])
    tokens: list[Sampled] = []
    for remaining, sampled in zip(range(len(rows), 0, -1), rows, strict=True):
        if tokens and tokens[-1].token_id != chunk.token_ids[-remaining]:
            break
        if sampled is None:
            return ChunkResult(tokens, finite=False)
        tokens.append(sampled)
    return ChunkResult(tokens)
