"""Puts what a log shows in order: the cause, then loose ends, then mere warnings."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum

from accel.doctor.logs.facts import Judged
from accel.doctor.logs.matching import Lead, Match, Sighting
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind
from accel.doctor.logs.wording import Wording, no_failure, with_first_error
from accel.spi import Finding, Severity

#: A symptom with this candidate may be printed before its cause, which another rank prints.
_ELSEWHERE = "rank-failed-elsewhere"
#: An exception of which only the place is known.
_BY_FRAME = "exception-located"
_TRACEBACK = "Traceback"


class Verdict(StrEnum):
    CAUSE = "cause"
    #: The failure's text fits several causes, and each is listed.
    CANDIDATES = "candidates"
    CANNOT_TELL = "cannot-tell"
    NO_FAILURE = "no-failure"


def rank(
    seen: Sequence[Sighting], ready: Hit | None, wording: Wording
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
    for hint in hints:
        if any(map(hint.explains, unexplained)):
            causes.append(hint)
            unexplained = _unexplained(unexplained, [hint])
    started = f"The server started all the same, at line {ready and ready.line}."
    asides = [wording.finding(failure, Severity.WARNING, started) for failure in outlived]
    asides += [
        wording.finding(hint, Severity.WARNING, "No failure in this log is traced to it.")
        for hint in _unexplained(hints, causes)
        if hint not in causes
    ]
    ambiguous = _with_leads(unexplained)
    subjects = ambiguous or _first_exception(symptoms) or [s for s in symptoms if not s.leads]
    if causes and not (ambiguous and _is_another_failure(ambiguous[0], causes)):
        consequences = [s for s in seen if s.signature.kind is not Kind.HINT and not is_past(s)]
        verdict = Verdict.CAUSE
        findings = [wording.cause(cause, consequences) for cause in causes]
        if causes[0].is_contested and causes[0].code not in wording.judged.found:
            verdict = Verdict.CANDIDATES
            findings[:1] = wording.candidates(
                causes[0], _weighed(causes[0], wording.judged), findings[0]
            )
        findings += map(wording.loose_end, ambiguous)
    elif not symptoms:
        return Verdict.NO_FAILURE, [*asides, no_failure(ready)]
    elif leads := _weighed(subjects[0], wording.judged):
        verdict = Verdict.CANDIDATES
        shown = wording.finding(subjects[0], Severity.ERROR)
        findings = list(wording.candidates(subjects[0], leads, shown))
        findings += map(wording.loose_end, (*causes, *ambiguous[1:]))
    else:
        verdict, findings = Verdict.CANNOT_TELL, [wording.cannot_tell(symptoms)]
    if first := _first_error(current, ready):
        findings[0] = with_first_error(findings[0], first)
    return verdict, [*findings, *asides]


def _with_leads(seen: Iterable[Sighting]) -> list[Sighting]:
    """The symptoms that have candidates, and follow from no other."""
    return _roots([s for s in seen if s.signature.kind is Kind.SYMPTOM and s.leads])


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


def _settled(seen: Sequence[Sighting], wording: Wording) -> Iterator[Sighting]:
    """The candidates that a second clue, or one of the doctor's rules, makes the cause."""
    causes = [sighting for sighting in seen if sighting.signature.kind is Kind.CAUSE]
    for symptom in _with_leads(seen):
        if any(cause.explains(symptom) for cause in causes):
            continue
        for lead in _weighed(symptom, wording.judged):
            signature = wording.signature_of(lead.code, symptom.signature.backend)
            if lead.is_sure and signature:
                signature = copy.copy(signature)
                signature.kind = Kind.CAUSE
                hits = tuple(hits for match in symptom.matches for hits in match.hits)
                detail = symptom.matches[0].detail
                causes.append(Sighting((Match(signature, hits, lead.clues, detail, ""),)))
                yield causes[-1]
                break


def _weighed(symptom: Sighting, judged: Judged) -> list[Lead]:
    """The symptom's candidates, in the light of the doctor's rules, with any that those add."""
    own = [Lead(symptom.code)] if symptom.is_contested else []
    leads = []
    for lead in (*own, *symptom.leads):
        if judgement := judged.found.get(lead.code):
            lead = replace(lead, is_sure=True, clues=(*lead.clues, *judgement.lines))
        leads.append(lead)
    offered = {lead.code for lead in leads}
    for code, judgement in judged.found.items():
        severity = judgement.finding.severity
        if code not in offered and severity is Severity.ERROR:
            leads.append(Lead(code, is_likely=judgement.of_machine, clues=judgement.lines))
    return sorted(
        leads, key=lambda lead: (not lead.is_sure, lead.code in judged.cleared, not lead.is_likely)
    )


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
