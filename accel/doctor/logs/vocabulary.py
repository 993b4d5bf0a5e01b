"""Reads a message that no signature knows by its words: its subject, and what is said of it."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel.doctor.logs.facts import LogFacts
from accel.doctor.logs.matching import Sighting, sightings
from accel.doctor.logs.scanner import Hit, Scan
from accel.doctor.logs.signatures import Reading, SignatureFile, Strength

#: A program that fails stops soon after. One that only warned of it stops at once.
_LAST_LINES = 60
_LAST_LINES_IF_WARNED = 15
_NEAR_LINES = 20
#: Later errors come from cleaning up.
_MOST_LINES_READ = 12

#: Each rewrite makes the same thing read the same, in prose, in a name or in a status.
_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        # prefixes
        (r"\(\w+ (rank=\d+ )?pid=[^)]*\)|\[?(?<![\w.])[\w.]+\.(py|go):\d+\]?|\[rank\d+\]", " "),
        (r"(?<![\w:/.])(?!/dev/)(?:[A-Z]:|[.~]*)(?:[/\\]+[\w.@+~-]+)+[/\\]+", "/"),  # folders
        (r"(?<![\w-])[\w-]+(?=\.(c|cpp)\b(?<!llama\.cpp))", "file"),  # names of source files
        (r"(?<=[a-z])(?=[A-Z][a-z])|_|(?<=\w)-(?=[A-Za-z])", " "),
        (r"(?i)\bcan(?:'?t|not)\b", "can not"),
        (r"n't\b", " not"),
        (r"[\s'\"`\\]+", " "),
    )
]
#: A traceback's frames and source say where it failed, and not what. CMake's probes may fail.
_IN_TRACEBACK = re.compile(
    r'", line \d+, in |Traceback \(most|\braise \w+\(?$|\bexcept \w+Error'
    r"|During handling|above exception|^-- (Looking|Performing)|\+0x\w+\) ?\[0x|^frame #\d"
)


@dataclass(frozen=True)
class Pointer:
    """A cause that one line's words point to."""

    code: str
    strength: Strength
    hit: Hit
    backend: str


class Vocabulary:
    def __init__(self, files: Sequence[SignatureFile], scan: Scan, facts: LogFacts) -> None:
        self._words = {name: w for f in files if not f.backend for name, w in f.words.items()}
        # A plugin knows its own stack best.
        self._files = sorted((f for f in files if f.readings), key=lambda f: not f.backend)
        self._signatures = [signature for file in files for signature in file.signatures]
        self._scan, self._facts, self._tail = scan, facts, scan.tail
        self._scope: dict[str, Any] = facts.tree | {
            name: bool(scan.of(clue)) for file in files for name, clue in file.clues.items()
        }

    def last_words(self, ready: Hit | None, hinted: Collection[int]) -> list[Hit]:
        """The complaints at the end of a log. The lines in `hinted` have a known warning."""
        recent = self._tail[-_LAST_LINES:]
        latest = [] if ready else recent[-_LAST_LINES_IF_WARNED:]
        found = self._complaints(recent, ready, hinted)
        return [hit for hit in found if hit in latest or not hit.in_warning]

    def known_among(self, last_words: Sequence[Hit]) -> list[Sighting]:
        """The known messages in these lines, which as warnings were passed over."""
        lines = {hit.line for hit in last_words}
        if not lines:
            return []
        seen = sightings(self._signatures, self._scan.with_last_words(lines), self._facts)
        return sorted((s for s in seen if s.last.line in lines), key=lambda s: s.first.offset)

    def around(self, error: Hit, ready: Hit | None) -> list[Hit]:
        """The complaints near an error, which have no error's form themselves."""
        near = [hit for hit in self._tail if abs(hit.line - error.line) <= _NEAR_LINES]
        return self._complaints(near, ready)

    def _complaints(
        self, lines: Sequence[Hit], ready: Hit | None, hinted: Collection[int] = ()
    ) -> list[Hit]:
        """The lines that speak of a failure, and have no sign of work after them."""
        found: list[Hit] = []
        for hit in lines:
            says = functools.partial(_says, self._words, _plain(hit))
            if hit.line in hinted or (says("failure") and not says("harmless")):
                found.append(hit)
            elif says("progress"):
                found.clear()
        return [hit for hit in found if not ready or hit.line > ready.line]

    def pointers(self, hits: Iterable[Hit]) -> list[Pointer]:
        """What the first of these lines point to: the strongest first, and then the earliest."""
        by_text: dict[str, Hit] = {}
        for hit in sorted(hits, key=lambda hit: (hit.line, not hit.text, hit.offset)):
            if hit.is_raised or not _IN_TRACEBACK.search(hit.whole):
                by_text.setdefault(_plain(hit), hit)
            if len(by_text) == _MOST_LINES_READ:
                break
        raised = min((hit.line for hit in by_text.values() if hit.is_raised), default=math.inf)
        has_error = not all(hit.in_warning for hit in by_text.values())
        strengths, found = list(Strength), []
        for text, hit in by_text.items():
            # Beside an error a warning says little, and so does what follows the first exception.
            doubts = 2 * (has_error and hit.in_warning) + (hit.line > raised)
            for backend, strength, reading in self._readings(text):
                if (place := strengths.index(strength) + doubts) < len(strengths):
                    found.append(Pointer(reading.code, strengths[place], hit, backend))
        # A line with the form of an error has matching text, and a mere complaint has none.
        return sorted(found, key=lambda each: (strengths.index(each.strength), not each.hit.text))

    def _readings(self, text: str) -> Iterator[tuple[str, Strength, Reading]]:
        for file in self._files:
            says = functools.partial(_says, self._words | dict(file.words), text)
            for strength, readings in file.readings.items():
                for reading in readings:
                    if reading.says.fits(says) and (not reading.when or reading.when(self._scope)):
                        yield file.backend, strength, reading


def _says(words: Mapping[str, str], text: str, name: str) -> bool:
    return bool(re.search(words[name], text))


def _plain(hit: Hit) -> str:
    text = hit.whole
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    return text.lower().strip()
