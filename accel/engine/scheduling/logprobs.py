"""The log-probabilities of an answer's tokens."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import NamedTuple


class Logprobs(NamedTuple):
    """What the model made of one position, before penalties, bias and temperature."""

    #: Of the token that was chosen.
    logprob: float
    #: Token ids with theirs, the likeliest first.
    top: dict[int, float]


class PackedLogprobs:
    """A list of `Logprobs` in a sixth of the memory. One thread appends, and any may read."""

    def __init__(self) -> None:
        #: For each position, float64s: the chosen token's value, the top ids, and their values.
        self._rows: list[bytes] = []

    def append(self, logprobs: Logprobs) -> None:
        logprob, top = logprobs
        self._rows.append(array("d", [logprob, *top, *top.values()]).tobytes())

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Logprobs:
        return _unpacked(self._rows[position])

    def __delitem__(self, positions: slice) -> None:
        del self._rows[positions]

    def __iter__(self) -> Iterator[Logprobs]:
        return map(_unpacked, self._rows)


def _unpacked(row: bytes) -> Logprobs:
    logprob, *top = array("d", row)
    count = len(top) // 2
    return Logprobs(logprob, dict(zip(map(int, top[:count]), top[count:], strict=True)))
