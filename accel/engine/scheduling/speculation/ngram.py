"""Drafts what followed the last place where the newest tokens also stood."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence

from accel.engine.scheduling.request import Request
from accel.engine.scheduling.scheduler import Work
from accel.engine.step import ChunkResult

#: A guess's kind is the first of these that the length of its match does not pass.
_MATCH_LENGTHS = (2, 3, 4, 6, 11)
_PRIORS = (0.25, 0.4, 0.55, 0.7, 0.8, 0.92)


class NgramDrafter:
    """It looks for the longest match of `shortest` to `longest` tokens."""

    priors = _PRIORS
    reads_hidden = False
    pass_seconds = 0.0

    def __init__(self, shortest: int, longest: int) -> None:
        self._shortest, self._longest = shortest, longest
        #: A character for each token, so that `rfind` searches at C's speed and with no index.
        self._texts: dict[Request, str] = {}
        self._guesses: dict[Request, list[int]] = {}

    def observe(self, work: Work[Request], result: ChunkResult) -> None:
        """The request's tokens say it all."""

    def offer(self, request: Request, most: int) -> Sequence[int]:
        known = self._texts.get(request, "")
        text = self._texts[request] = known + "".join(map(chr, request.token_ids[len(known) :]))
        length, end = self._match(text)
        if not length or not most:
            return ()
        # A match near the end runs into its own guesses, which then repeat.
        following = request.token_ids[end : end + most]
        self._guesses[request] = (following * most)[:most]
        return [bisect.bisect_left(_MATCH_LENGTHS, length + index) for index in range(most)]

    def propose(self, lengths: Mapping[Request, int]) -> Mapping[Request, Sequence[int]]:
        guesses, self._guesses = self._guesses, {}
        return guesses

    def forget(self, request: Request) -> None:
        self._texts.pop(request, None)

    def reset(self) -> None:
        self._texts, self._guesses = {}, {}

    def _match(self, text: str) -> tuple[int, int]:
        """The length of the longest ending that also stands earlier, and where it last ends."""
        found, end, wanted = 0, len(text) - 1, self._shortest
        while wanted <= self._longest and wanted <= end:
            start = text.rfind(text[-wanted:], 0, end)
            if start < 0:
                break
            found, end = wanted, start + wanted
            wanted += 1
        return found, end
