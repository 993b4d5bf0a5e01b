"""Decides which signatures a scanned log shows, and gathers them by code."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from accel.doctor.logs.facts import LogFacts, hit_scope
from accel.doctor.logs.scanner import MOST_HITS, Hit, Scan
from accel.doctor.logs.signatures import Kind, Signature, names_in
from accel.spi import Finding
from accel.validation.expressions import Expression, Template

#: How many different sets of values are tried for one clue, and how many combinations of clues.
_MOST_VARIANTS = 16
_MOST_COMBINATIONS = 64
_LINE = "line"
_NOT_IN_A_NAME = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"[^\w-]*(-?\d{1,18})\b")

_Clues = dict[str, Hit | None]


@dataclass(frozen=True)
class Lead:
    """A symptom's candidate, as the rest of the log bears on it."""

    code: str
    is_likely: bool = False
    is_sure: bool = False
    #: The lines that make it so.
    clues: tuple[Hit, ...] = ()
    #: Whose wording of the code suits, where it is not the symptom's.
    backend: str = ""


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
    leads: tuple[Lead, ...] = ()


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
    def hits(self) -> list[Hit]:
        return [hit for hits in self._hits for hit in hits]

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

    @property
    def leads(self) -> list[Lead]:
        """The candidates, the likeliest first. A plugin knows its own messages best."""
        matches = sorted(self.matches, key=lambda match: not match.signature.backend)
        leads = (lead for match in matches for lead in match.leads)
        return once_each(sorted(leads, key=lambda lead: (not lead.is_sure, not lead.is_likely)))

    @property
    def is_contested(self) -> bool:
        """Whether it is a cause, and other causes give each of the messages that show it."""
        named = [match for match in self.matches if match.signature.kind is Kind.CAUSE]
        return bool(named) and all(match.leads for match in named)

    def explains(self, other: Sighting) -> bool:
        if other is self or (other.signature.kind is Kind.CAUSE and self._is_raised_after(other)):
            return False
        is_offered = any(self.code == lead.code for lead in other.leads)
        return self._leads_to(other) or (is_offered and not other._leads_to(self))

    def _leads_to(self, other: Sighting) -> bool:
        return any(other.code in match.signature.explains for match in self.matches)

    def _is_raised_after(self, other: Sighting) -> bool:
        """An exception that comes after a failure is another run's, such as one in a comment."""
        return self.first.is_raised and self.first.line > other.last.line


_Coded = TypeVar("_Coded", Lead, Finding)


def once_each(items: Iterable[_Coded]) -> list[_Coded]:
    """The first of each code."""
    by_code: dict[str, _Coded] = {}
    for item in items:
        by_code.setdefault(item.code, item)
    return list(by_code.values())


def with_leads(seen: Iterable[Sighting]) -> list[Sighting]:
    """The symptoms that have candidates, and follow from no other."""
    return roots([s for s in seen if s.signature.kind is Kind.SYMPTOM and s.leads])


def roots(seen: Sequence[Sighting]) -> list[Sighting]:
    """Those that follow from no other. Two that claim to explain each other both stay."""
    found = [s for s in seen if not any(o.explains(s) and not s.explains(o) for o in seen)]
    return found or list(seen)


def sightings(signatures: Iterable[Signature], scan: Scan, facts: LogFacts) -> list[Sighting]:
    by_code: dict[str, list[Match]] = {}
    for signature in signatures:
        if match := _match(signature, scan, facts):
            by_code.setdefault(signature.code, []).append(match)
    kinds = list(Kind)
    return [
        Sighting(tuple(sorted(matches, key=lambda match: kinds.index(match.signature.kind))))
        for matches in by_code.values()
    ]


def _match(signature: Signature, scan: Scan, facts: LogFacts) -> Match | None:
    if not any(scan.hits.get(pattern) for pattern in signature.match):
        return None
    blanks = dict.fromkeys(name for pattern in signature.match for name in pattern.names)
    combinations = list(itertools.islice(_combinations(signature, scan), _MOST_COMBINATIONS))
    groups, scopes = [], []
    for pattern in signature.match:
        accepted = []
        for hit in _with_status(scan.hits.get(pattern, ()), signature.status):
            own = facts.tree | blanks | hit_scope(hit)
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
    shown = names_in([signature.when, signature.detail, signature.advice])
    detail, advice = (
        _filled(template, [scope for scope, _ in scopes])
        for template in (signature.detail, signature.advice)
    )
    leads = tuple(_leads(signature, scopes, facts))
    return Match(signature, tuple(groups), _lines(shown, scopes[0][1]), detail, advice, leads)


def _with_status(hits: Iterable[Hit], members: Sequence[int | str]) -> Iterator[Hit]:
    """IllegalAddress, ILLEGAL_ADDRESS and "illegal address" are one name."""
    names = tuple(_as_name(member) for member in members if isinstance(member, str))
    for hit in hits:
        number = _NUMBER.match(hit.after)
        is_numbered = number and int(number[1]) in members
        if not members or is_numbered or _as_name(hit.after).startswith(names):
            yield hit


def _as_name(text: str) -> str:
    return _NOT_IN_A_NAME.sub("", text).lower()


def _lines(names: set[str], clues: _Clues) -> tuple[Hit, ...]:
    return tuple(clue for name, clue in clues.items() if clue and name in names)


def _leads(
    signature: Signature, scopes: Sequence[tuple[Mapping[str, Any], _Clues]], facts: LogFacts
) -> Iterator[Lead]:
    def holds(condition: Expression | None) -> bool:
        return bool(condition and any(condition(scope) for scope, _ in scopes))

    for candidate in signature.candidates:
        if not candidate.when or holds(candidate.when):
            is_likely, is_sure = holds(candidate.likely), holds(candidate.sure)
            names = names_in([candidate.sure if is_sure else candidate.likely])
            clues = (*_lines(names, scopes[0][1]), *facts.lines_of(names))
            yield Lead(candidate.code, is_likely, is_sure, clues if is_likely or is_sure else ())


def _combinations(signature: Signature, scan: Scan) -> Iterator[_Clues]:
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
