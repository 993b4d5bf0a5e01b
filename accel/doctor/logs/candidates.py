"""Puts the possible causes of one failure in order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accel.doctor.logs.facts import Judged
from accel.doctor.logs.matching import Lead, Sighting, once_each, roots, with_leads
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind, Strength
from accel.doctor.logs.vocabulary import Pointer, Vocabulary
from accel.spi import Severity

#: An exception of which only the place is known.
_BY_FRAME = "exception-located"
#: Words that point to more causes than this say nothing of the rest.
_MOST_POINTED = 4


def of_failure(
    symptoms: Sequence[Sighting],
    ambiguous: Sequence[Sighting],
    first: Hit | None,
    ready: Hit | None,
    vocabulary: Vocabulary,
) -> tuple[Sighting, list[Lead]]:
    """The failure that matters in a log with no known cause, and its candidates."""
    hits = [hit for s in symptoms for hit in s.hits if not ready or hit.offset >= ready.offset]
    near = vocabulary.around(first or hits[0], ready)
    warned = vocabulary.known_among([hit for hit in near if hit.in_warning])
    subject = _subject(symptoms, ambiguous)
    return subject, _with_pointers(subject, vocabulary.pointers([*hits, *near]), _causes_of(warned))


def of_last_words(
    last_words: Sequence[Hit], hints: Sequence[Sighting], vocabulary: Vocabulary
) -> list[Lead]:
    """The candidates for a log that has no error, and ends on these complaints."""
    hinted = {hint.last.line for hint in hints}
    pointers = vocabulary.pointers(hit for hit in last_words if hit.line not in hinted)
    known = vocabulary.known_among(last_words)
    return [
        *_causes_of([s for s in known if s.signature.kind is Kind.CAUSE]),
        *_pointed(pointer for pointer in pointers if pointer.strength is Strength.NAMES),
        *_causes_of(known),
        *(Lead(hint.code, clues=(hint.first,)) for hint in roots(hints)),
        *_pointed(pointers),
    ]


def _subject(symptoms: Sequence[Sighting], ambiguous: Sequence[Sighting]) -> Sighting:
    """The failure whose causes are sought. One that relays another gives way to an earlier one."""
    known = [s for s in _first_exception(symptoms) if s.signature.kind is Kind.ERROR]
    if known and ambiguous and ambiguous[0].signature.relays:
        return known[0] if known[0].first.line < ambiguous[0].first.line else ambiguous[0]
    return (ambiguous or known or [s for s in symptoms if not s.leads] or symptoms)[0]


def _first_exception(failures: Sequence[Sighting]) -> list[Sighting]:
    """What is known of its class and wording. Later ones come from cleaning up, or from comments.

    Its wording stands further along the line than its class, and says more.
    """
    raised = (hit.line for failure in failures for hit in failure.hits if hit.is_raised)
    line = min(raised, default=math.inf)
    known = [s for s in failures if s.leads and s.first.line <= line]
    # A launcher's exception only passes on a failure, and its frames say nothing of the cause.
    if any(s.signature.kind is Kind.SYMPTOM and s.first.line == line for s in failures):
        known = [s for s in known if s.code != _BY_FRAME]
    return sorted(known, key=lambda s: (s.first.line, s.code == _BY_FRAME, -s.first.offset))


def _causes_of(warned: Sequence[Sighting]) -> list[Lead]:
    """What known messages stand for, where they were printed as mere warnings."""
    causes = roots([s for s in warned if s.signature.kind is Kind.CAUSE])
    named = [Lead(cause.code, clues=(cause.first,)) for cause in causes]
    symptoms = with_leads(warned)
    return named + [Lead(lead.code, clues=(s.first,)) for s in symptoms for lead in s.leads]


def _with_pointers(
    failure: Sighting, pointers: Sequence[Pointer], warned: Sequence[Lead]
) -> list[Lead]:
    """A failure's candidates, and those that the words of the failing lines add.

    The less that is known of the failure's own message, the more the words count. `warned` has the
    causes of the known messages in the warnings near it, which count where it has no words at all.
    """
    own, offered = {hit.line for hit in failure.hits}, {lead.code for lead in failure.leads}

    def outweighs(pointer: Pointer) -> bool:
        is_own, is_named = pointer.hit.line in own, pointer.strength is Strength.NAMES
        if not offered or failure.code == _BY_FRAME:
            return True
        if not failure.signature.relays:
            # What follows a known message is mostly its own advice, unless it is another error.
            is_apart = pointer.hit.line < min(own) or bool(pointer.hit.text)
            return is_named and not is_own and (pointer.code in offered or is_apart)
        if is_own and failure.signature.kind is Kind.SYMPTOM:
            return is_named
        return pointer.strength is not Strength.HINTS

    is_mute = (failure.signature.relays or not offered) and not failure.first.is_raised
    return [
        *_pointed(filter(outweighs, pointers), is_likely=True),
        *(replace(lead, is_likely=True) for lead in warned if is_mute),
        *failure.leads,
        *(_pointed(pointers) if failure.signature.kind is Kind.ERROR else []),
    ]


def _pointed(pointers: Iterable[Pointer], is_likely: bool = False) -> list[Lead]:
    leads = (Lead(p.code, is_likely, clues=(p.hit,), backend=p.backend) for p in pointers)
    return once_each(leads)[:_MOST_POINTED]


def weighed(leads: Iterable[Lead], judged: Judged) -> list[Lead]:
    """The candidates in the light of the doctor's rules, with any that those add."""
    found = []
    for lead in leads:
        if judgement := judged.found.get(lead.code):
            lead = replace(lead, is_sure=True, clues=(*lead.clues, *judgement.lines))
        found.append(lead)
    for code, judgement in judged.found.items():
        if judgement.finding.severity is Severity.ERROR:
            found.append(Lead(code, is_likely=judgement.of_machine, clues=judgement.lines))
    found.sort(key=lambda lead: (not lead.is_sure, lead.code in judged.cleared, not lead.is_likely))
    return once_each(found)
