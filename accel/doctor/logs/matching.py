"""Decides which signatures a scanned log shows, and gathers them by code."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel.doctor.logs.scanner import MOST_HITS, Hit, Scan
from accel.doctor.logs.signatures import CONTEXT_NAMES, Kind, Signature
from accel.validation.expressions import Template

#: How many different sets of values are tried for one clue, and how many combinations of clues.
_MOST_VARIANTS = 16
_MOST_COMBINATIONS = 64
_LINE = "line"


@dataclass(frozen=True)
class Match:
    """A signature that the log shows."""

    signature: Signature
    #: For each pattern that matches, its hits.
    hits: tuple[tuple[Hit, ...], ...]
    #: The lines that bear it out.
    clues: tuple[Hit, ...]
    detail: str
    advice: str


@dataclass(frozen=True)
class Sighting:
    """All the matches of one code, the most telling first."""

    matches: tuple[Match, ...]

    @property
    def signature(self) -> Signature:
        return self.matches[0].signature

    @property
    def code(self) -> str:
        return self.signature.code

    @property
    def _hits(self) -> list[tuple[Hit, ...]]:
        return [hits for match in self.matches for hits in match.hits]

    @property
    def first(self) -> Hit:
        return min((hits[0] for hits in self._hits), key=lambda hit: hit.offset)

    @property
    def last(self) -> Hit:
        return max((hits[-1] for hits in self._hits), key=lambda hit: hit.offset)

    @property
    def occurrences(self) -> int | str:
        count = max(map(len, self._hits))
        return count if count < MOST_HITS else f"{MOST_HITS} or more"

    @property
    def evidence(self) -> list[Hit]:
        """The first line of each message, however many ranks printed it."""
        return [hits[0] for hits in self._hits] + [hit for m in self.matches for hit in m.clues]

    def explains(self, other: Sighting) -> bool:
        return other is not self and (
            any(other.code in match.signature.explains for match in self.matches)
            or self.code in other.signature.candidates
        )


def sightings(signatures: Iterable[Signature], scan: Scan) -> list[Sighting]:
    by_code: dict[str, list[Match]] = {}
    for signature in signatures:
        if match := _match(signature, scan):
            by_code.setdefault(signature.code, []).append(match)
    kinds = list(Kind)
    return [
        Sighting(tuple(sorted(matches, key=lambda match: kinds.index(match.signature.kind))))
        for matches in by_code.values()
    ]


def _match(signature: Signature, scan: Scan) -> Match | None:
    if not any(scan.hits.get(pattern) for pattern in signature.match):
        return None
    blanks = dict.fromkeys(name for pattern in signature.match for name in pattern.names)
    combinations = list(itertools.islice(_combinations(signature, scan), _MOST_COMBINATIONS))
    groups, scopes = [], []
    for pattern in signature.match:
        accepted = []
        for hit in scan.hits.get(pattern, ()):
            own = blanks | hit.values | {name: getattr(hit, name) for name in CONTEXT_NAMES}
            for clues in combinations:
                scope = own | {name: _clue_values(clue) for name, clue in clues.items()}
                if not signature.when or signature.when(scope):
                    accepted.append(hit)
                    scopes.append((scope, clues))
                    break
        if accepted:
            groups.append(tuple(accepted))
    if not groups:
        return None
    clue_hits = tuple(clue for clue in scopes[0][1].values() if clue)
    detail, advice = (
        _filled(template, [scope for scope, _ in scopes])
        for template in (signature.detail, signature.advice)
    )
    return Match(signature, tuple(groups), clue_hits, detail, advice)


def _combinations(signature: Signature, scan: Scan) -> Iterator[dict[str, Hit | None]]:
    """Each way to pick one line for every clue. A clue that the log lacks is None."""
    choices: list[Sequence[Hit | None]] = []
    for patterns in signature.clues.values():
        distinct: dict[tuple[Any, ...], Hit] = {}
        for hit in scan.of(patterns):
            distinct.setdefault(tuple(hit.values.items()), hit)
        choices.append([*distinct.values()][:_MOST_VARIANTS] or [None])
    for chosen in itertools.product(*choices):
        yield dict(zip(signature.clues, chosen, strict=True))


def _clue_values(clue: Hit | None) -> dict[str, Any] | None:
    return {_LINE: clue.line, **clue.values} if clue else None


def _filled(template: Template | None, scopes: Iterable[Mapping[str, Any]]) -> str:
    for scope in scopes:
        if template and all(scope[name] is not None for name in template.names):
            return template(scope)
    return ""
