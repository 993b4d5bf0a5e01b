"""Puts the possible causes of one failure in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from accel.doctor.logs.facts import Judged
from accel.doctor.logs.matching import Lead, Sighting
from accel.doctor.logs.signatures import Kind, Strength
from accel.doctor.logs.vocabulary import Pointer
from accel.spi import Severity

#: An exception of which only the place is known.
BY_FRAME = "exception-located"
#: Words that point to more causes than this say nothing of the rest.
_MOST_POINTED = 4


def with_pointers(
    failure: Sighting, pointers: Sequence[Pointer], warned: Sequence[Lead]
) -> list[Lead]:
    """A failure's candidates, and those that the words of the failing lines add.

    The less that is known of the failure's own message, the more the words count. `warned` has the
    causes of the known messages in the warnings near it, which count where it has no words at all.
    """
    own, offered = {hit.line for hit in failure.hits}, {lead.code for lead in failure.leads}

    def outweighs(pointer: Pointer) -> bool:
        is_own, is_named = pointer.hit.line in own, pointer.strength is Strength.NAMES
        if not offered or failure.code == BY_FRAME:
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
        *pointed(filter(outweighs, pointers), is_likely=True),
        *(replace(lead, is_likely=True) for lead in warned if is_mute),
        *failure.leads,
        *(pointed(pointers) if failure.signature.kind is Kind.ERROR else []),
    ]


def pointed(pointers: Iterable[Pointer], is_likely: bool = False) -> list[Lead]:
    leads = (Lead(p.code, is_likely, clues=(p.hit,), backend=p.backend) for p in pointers)
    return _once_each(leads)[:_MOST_POINTED]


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
    return _once_each(found)


def _once_each(leads: Iterable[Lead]) -> list[Lead]:
    by_code: dict[str, Lead] = {}
    for lead in leads:
        by_code.setdefault(lead.code, lead)
    return list(by_code.values())
