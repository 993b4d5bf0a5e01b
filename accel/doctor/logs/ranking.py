"""Puts what a log shows in order: the cause, then loose ends, then mere warnings."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum

from accel.doctor.logs.candidates import BY_FRAME, pointed, weighed, with_pointers
from accel.doctor.logs.matching import Lead, Match, Sighting
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind, Strength
from accel.doctor.logs.vocabulary import Vocabulary
from accel.doctor.logs.wording import Wording, no_failure, with_first_error
from accel.spi import Finding, Severity

#: A symptom with this candidate may be printed before its cause, which another rank prints.
_ELSEWHERE = "rank-failed-elsewhere"
#: Words of failure, in a log that has no error.
_SUSPECTED = "failure-suspected"
_TRACEBACK = "Traceback"


class Verdict(StrEnum):
    CAUSE = "cause"
    #: The failure's text fits several causes, and each is listed.
    CANDIDATES = "candidates"
    CANNOT_TELL = "cannot-tell"
    NO_FAILURE = "no-failure"


def rank(
    seen: Sequence[Sighting], ready: Hit | None, vocabulary: Vocabulary, wording: Wording
) -> tuple[Verdict, list[Finding]]:
    """`ready` is the last line at which a server said that it had started."""

    def is_past(sighting: Sighting) -> bool:
        return ready is not None and sighting.last.offset < ready.offset

    seen = [*seen, *_settled(seen, wording)]
    in_order = sorted(seen, key=lambda sighting: (is_past(sighting), sighting.first.offset))
    all_causes, hints, all_symptoms, errors = (
        [s for s in in_order if s.signature.kind is kind] for kind in Kind
    )
    symptoms = [s for s in (*all_symptoms, *errors) if not is_past(s)]
    # A cause that the launch outlived counts only if it explains what went wrong afterwards.
    current = [s for s in (*all_causes, *symptoms) if not is_past(s)]
    roots = sorted(_roots(all_causes), key=lambda cause: not _is_borne_out(cause, current))
    causes = [c for c in roots if not is_past(c) or any(map(c.explains, current))]
    outlived = [cause for cause in roots if cause not in causes]
    outlived += filter(is_past, _unexplained(all_symptoms, all_causes))
    unexplained = _unexplained(symptoms, all_causes)
    hinted: list[Lead] = []
    for hint in hints:
        if any(map(hint.explains, unexplained)):
            causes.append(hint)
            hinted += (lead for s in unexplained if hint.explains(s) for lead in s.leads)
            unexplained = _unexplained(unexplained, [hint])
    started = f"The server started all the same, at line {ready and ready.line}."
    asides = [wording.finding(failure, Severity.WARNING, started) for failure in outlived]
    asides += [
        wording.finding(hint, Severity.WARNING, "No failure in this log is traced to it.")
        for hint in _unexplained(hints, causes)
        if hint not in causes
    ]
    ambiguous = _with_leads(unexplained)
    first = _first_error(current, ready)
    if causes and not (ambiguous and _is_another_failure(ambiguous[0], causes)):
        consequences = [s for s in seen if s.signature.kind is not Kind.HINT and not is_past(s)]
        verdict, cause = Verdict.CAUSE, causes[0]
        findings = [wording.cause(each, consequences) for each in causes]
        # Healthy launches print a hint too, so it does not rule out the failure's other causes.
        rivals = hinted if cause in hints else cause.leads if cause.is_contested else []
        if rivals and cause.code not in wording.judged.found:
            verdict = Verdict.CANDIDATES
            leads = weighed([Lead(cause.code, is_likely=cause in hints), *rivals], wording.judged)
            findings[:1] = wording.candidates(cause, leads, findings[0])
        findings += map(wording.loose_end, ambiguous)
    elif not symptoms:
        return _without_errors(hints, asides, ready, vocabulary, wording)
    else:
        hits = [hit for s in symptoms for hit in s.hits if not ready or hit.offset > ready.offset]
        near = vocabulary.around(first or hits[0], ready)
        warned = vocabulary.known_among([hit for hit in near if hit.in_warning])
        subject = _subject(symptoms, ambiguous)
        leads = with_pointers(subject, vocabulary.pointers([*hits, *near]), _causes_of(warned))
        if leads := weighed(leads, wording.judged):
            verdict = Verdict.CANDIDATES
            shown = wording.finding(subject, Severity.ERROR)
            findings = list(wording.candidates(subject, leads, shown))
            findings += map(
                wording.loose_end, (s for s in (*causes, *ambiguous) if s is not subject)
            )
        else:
            verdict, findings = Verdict.CANNOT_TELL, [wording.cannot_tell(symptoms)]
    if first:
        findings[0] = with_first_error(findings[0], first)
    return verdict, [*findings, *asides]


def _without_errors(
    hints: Sequence[Sighting],
    asides: Sequence[Finding],
    ready: Hit | None,
    vocabulary: Vocabulary,
    wording: Wording,
) -> tuple[Verdict, list[Finding]]:
    """A log that ends on words of failure is not called healthy, and gets warnings alone."""
    hinted = {hint.last.line for hint in hints}
    last_words = vocabulary.last_words(ready, hinted)
    signature = wording.signature_of(_SUSPECTED, "")
    if not last_words or not signature:
        return Verdict.NO_FAILURE, [*asides, no_failure(ready)]
    suspected = Sighting((Match(signature, tuple((hit,) for hit in last_words), (), "", ""),))
    pointers = vocabulary.pointers(hit for hit in last_words if hit.line not in hinted)
    known = vocabulary.known_among(last_words)
    leads = [
        *_causes_of([s for s in known if s.signature.kind is Kind.CAUSE]),
        *pointed(pointer for pointer in pointers if pointer.strength is Strength.NAMES),
        *_causes_of(known),
        *(Lead(hint.code, clues=(hint.first,)) for hint in _roots(hints)),
        *pointed(pointers),
    ]
    if leads := weighed(leads, wording.judged):
        shown = wording.finding(suspected, Severity.WARNING)
        verdict, findings = Verdict.CANDIDATES, list(wording.candidates(suspected, leads, shown))
    else:
        verdict, findings = Verdict.CANNOT_TELL, [wording.cannot_tell([suspected])]
    findings += (aside for aside in asides if all(aside.code != lead.code for lead in leads))
    return verdict, [replace(finding, severity=Severity.WARNING) for finding in findings]


def _causes_of(warned: Sequence[Sighting]) -> list[Lead]:
    """What known messages stand for, where they were printed as mere warnings."""
    causes = _roots([s for s in warned if s.signature.kind is Kind.CAUSE])
    named = [Lead(cause.code, clues=(cause.first,)) for cause in causes]
    symptoms = _with_leads(warned)
    return named + [Lead(lead.code, clues=(s.first,)) for s in symptoms for lead in s.leads]


def _with_leads(seen: Iterable[Sighting]) -> list[Sighting]:
    """The symptoms that have candidates, and follow from no other."""
    return _roots([s for s in seen if s.signature.kind is Kind.SYMPTOM and s.leads])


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
        known = [s for s in known if s.code != BY_FRAME]
    return sorted(known, key=lambda s: (s.first.line, s.code == BY_FRAME, -s.first.offset))


def _settled(seen: Sequence[Sighting], wording: Wording) -> Iterator[Sighting]:
    """The candidates that a second clue, or one of the doctor's rules, makes the cause."""
    causes = [sighting for sighting in seen if sighting.signature.kind is Kind.CAUSE]
    for symptom in _with_leads(seen):
        if any(cause.explains(symptom) for cause in causes):
            continue
        for lead in weighed(symptom.leads, wording.judged):
            signature = wording.signature_of(lead.code, symptom.signature.backend)
            if lead.is_sure and signature:
                signature = copy.copy(signature)
                signature.kind = Kind.CAUSE
                hits = tuple(hits for match in symptom.matches for hits in match.hits)
                detail = symptom.matches[0].detail
                causes.append(Sighting((Match(signature, hits, lead.clues, detail, ""),)))
                yield causes[-1]
                break


def _is_borne_out(cause: Sighting, failures: Sequence[Sighting]) -> bool:
    """An error's class or wording fits too many causes to bear one out."""
    return any(cause.explains(s) for s in failures if s.signature.kind is not Kind.ERROR)


def _is_another_failure(symptom: Sighting, causes: Sequence[Sighting]) -> bool:
    """Whether a symptom that none of the causes explains had ended before they began."""
    if any(lead.code == _ELSEWHERE for lead in symptom.leads):
        return False
    return all(symptom.last.line < cause.first.line for cause in causes)


def _first_error(failures: Sequence[Sighting], ready: Hit | None) -> Hit | None:
    """A traceback's heading says nothing, so the exception at its end is taken."""
    hits = [hit for failure in failures for hit in failure.hits if not hit.in_warning]
    current = [hit for hit in hits if not ready or hit.offset > ready.offset]
    return min(current, key=lambda hit: (hit.text.startswith(_TRACEBACK), hit.offset), default=None)


def _unexplained(seen: Iterable[Sighting], causes: Sequence[Sighting]) -> list[Sighting]:
    return [s for s in seen if not any(cause.explains(s) for cause in causes)]


def _roots(seen: Sequence[Sighting]) -> list[Sighting]:
    """Those that follow from no other. Two that claim to explain each other both stay."""
    roots = [s for s in seen if not any(o.explains(s) and not s.explains(o) for o in seen)]
    return roots or list(seen)
