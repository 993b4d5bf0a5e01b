"""Puts what a log shows in order: the cause, then loose ends, then mere warnings."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum

from accel.doctor.logs.candidates import of_failure, of_last_words, weighed
from accel.doctor.logs.matching import Lead, Match, Sighting, once_each, roots, with_leads
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind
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
    ranked = sorted(roots(all_causes), key=lambda cause: not _is_borne_out(cause, current))
    causes = [c for c in ranked if not is_past(c) or any(map(c.explains, current))]
    outlived = [cause for cause in ranked if cause not in causes]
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
    ambiguous = with_leads(unexplained)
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
        subject, leads = of_failure(symptoms, ambiguous, first, ready, vocabulary)
        if leads := weighed(leads, wording.judged):
            verdict = Verdict.CANDIDATES
            shown = wording.finding(subject, Severity.ERROR)
            findings = list(wording.candidates(subject, leads, shown))
            findings += (wording.loose_end(s) for s in (*causes, *ambiguous) if s is not subject)
        else:
            verdict, findings = Verdict.CANNOT_TELL, [wording.cannot_tell(symptoms)]
    if first:
        findings[0] = with_first_error(findings[0], first)
    return verdict, once_each([*findings, *asides])


def _without_errors(
    hints: Sequence[Sighting],
    asides: Sequence[Finding],
    ready: Hit | None,
    vocabulary: Vocabulary,
    wording: Wording,
) -> tuple[Verdict, list[Finding]]:
    """A log that ends on words of failure is not called healthy, and gets warnings alone."""
    last_words = vocabulary.last_words(ready, {hint.last.line for hint in hints})
    signature = wording.signature_of(_SUSPECTED, "")
    if not last_words or not signature:
        return Verdict.NO_FAILURE, [*asides, no_failure(ready)]
    suspected = Sighting((Match(signature, tuple((hit,) for hit in last_words), (), "", ""),))
    if leads := weighed(of_last_words(last_words, hints, vocabulary), wording.judged):
        shown = wording.finding(suspected, Severity.WARNING)
        verdict, findings = Verdict.CANDIDATES, list(wording.candidates(suspected, leads, shown))
    else:
        verdict, findings = Verdict.CANNOT_TELL, [wording.cannot_tell([suspected])]
    return verdict, [replace(f, severity=Severity.WARNING) for f in once_each([*findings, *asides])]


def _settled(seen: Sequence[Sighting], wording: Wording) -> Iterator[Sighting]:
    """The candidates that a second clue, or one of the doctor's rules, makes the cause."""
    causes = [sighting for sighting in seen if sighting.signature.kind is Kind.CAUSE]
    for symptom in with_leads(seen):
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
