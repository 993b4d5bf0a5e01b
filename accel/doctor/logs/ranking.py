"""Puts what a log shows in order: the cause, then loose ends, then mere warnings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

from accel.doctor.logs.matching import Sighting
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind, Signature
from accel.spi import Finding, Severity

_MOST_QUOTES = 6
#: Two hits that start this near each other on a line are quoted as one.
_SAME_QUOTE_BYTES = 160


class Verdict(StrEnum):
    CAUSE = "cause"
    #: The failure's text fits several causes, and each is listed.
    CANDIDATES = "candidates"
    CANNOT_TELL = "cannot-tell"
    NO_FAILURE = "no-failure"


def rank(
    seen: Sequence[Sighting], signatures: Sequence[Signature], ready: Hit | None
) -> tuple[Verdict, list[Finding]]:
    """`ready` is the last line at which a server said that it had started."""

    def is_past(sighting: Sighting) -> bool:
        return ready is not None and sighting.last.offset < ready.offset

    in_order = sorted(seen, key=lambda sighting: (is_past(sighting), sighting.first.offset))
    all_causes, hints, all_symptoms, errors = (
        [s for s in in_order if s.signature.kind is kind] for kind in Kind
    )
    symptoms = [s for s in (*all_symptoms, *errors) if not is_past(s)]
    # A cause that the launch outlived counts only if it explains what went wrong afterwards.
    current = [s for s in (*all_causes, *symptoms) if not is_past(s)]
    roots = sorted(_roots(all_causes), key=lambda cause: not any(map(cause.explains, current)))
    causes = [c for c in roots if not is_past(c) or any(map(c.explains, current))]
    outlived = [cause for cause in roots if cause not in causes]
    outlived += filter(is_past, _unexplained(all_symptoms, all_causes))
    unexplained = _unexplained(symptoms, all_causes)
    for hint in hints:
        if any(map(hint.explains, unexplained)):
            causes.append(hint)
            unexplained = _unexplained(unexplained, [hint])
    asides = [_outlived(failure, ready) for failure in outlived if ready]
    asides += [_aside(hint) for hint in _unexplained(hints, causes) if hint not in causes]
    ambiguous = _roots([s for s in unexplained if s.signature.candidates])
    if causes:
        consequences = [s for s in seen if s.signature.kind is not Kind.HINT and not is_past(s)]
        findings = [_cause(cause, consequences) for cause in causes]
        return Verdict.CAUSE, [*findings, *map(_loose_end, ambiguous), *asides]
    if ambiguous:
        findings = list(_candidates(ambiguous[0], signatures))
        return Verdict.CANDIDATES, [*findings, *map(_loose_end, ambiguous[1:]), *asides]
    if symptoms:
        return Verdict.CANNOT_TELL, [_cannot_tell(symptoms), *asides]
    return Verdict.NO_FAILURE, [*asides, _no_failure(ready)]


def _unexplained(seen: Iterable[Sighting], causes: Sequence[Sighting]) -> list[Sighting]:
    return [s for s in seen if not any(cause.explains(s) for cause in causes)]


def _roots(seen: Sequence[Sighting]) -> list[Sighting]:
    """Those that follow from no other. Two that claim to explain each other both stay."""
    roots = [s for s in seen if not any(o.explains(s) and not s.explains(o) for o in seen)]
    return roots or list(seen)


def _quotes(hits: Iterable[Hit]) -> list[str]:
    kept: list[Hit] = []
    for hit in hits:
        if not any(
            hit.line == other.line and abs(hit.offset - other.offset) < _SAME_QUOTE_BYTES
            for other in kept
        ):
            kept.append(hit)
    return [hit.quote for hit in sorted(kept[:_MOST_QUOTES], key=lambda hit: hit.offset)]


def _sentences(*parts: str) -> str:
    """The parts joined, with a sentence that two signatures share said once."""
    sentences = (sentence for part in parts for sentence in re.split(r"(?<=\.) ", part))
    return " ".join(dict.fromkeys(filter(None, sentences)))


def _finding(sighting: Sighting, severity: Severity) -> Finding:
    signature, matches = sighting.signature, sighting.matches
    evidence: dict[str, Any] = {"lines": _quotes(sighting.evidence)}
    if sighting.occurrences != 1:
        evidence["occurrences"] = sighting.occurrences
    message = _sentences(signature.summary, *(match.detail for match in matches))
    fix = _sentences(*(match.advice for match in matches), signature.fix)
    return Finding(signature.code, severity, message, evidence, fix)


def _cause(cause: Sighting, failures: Sequence[Sighting]) -> Finding:
    finding = _finding(cause, Severity.ERROR)
    own_lines = {hit.line for hit in cause.evidence}
    followers = [s.first for s in failures if cause.explains(s) and s.first.line not in own_lines]
    if not followers:
        return finding
    return replace(finding, evidence={**finding.evidence, "led_to": _quotes(followers)})


def _with_note(finding: Finding, note: str, **evidence: Any) -> Finding:
    message = _sentences(finding.message, note)
    return replace(finding, message=message, evidence={**finding.evidence, **evidence})


def _aside(hint: Sighting) -> Finding:
    return _with_note(_finding(hint, Severity.WARNING), "No failure in this log is traced to it.")


def _outlived(failure: Sighting, ready: Hit) -> Finding:
    note = f"The server started all the same, at line {ready.line}."
    return _with_note(_finding(failure, Severity.WARNING), note)


def _loose_end(symptom: Sighting) -> Finding:
    note = "It may follow from the above, or have a cause of its own."
    candidates = list(symptom.signature.candidates)
    return _with_note(_finding(symptom, Severity.WARNING), note, candidates=candidates)


def _candidates(symptom: Sighting, signatures: Sequence[Signature]) -> Iterator[Finding]:
    """A finding for each possible cause. The first also says what the log does show."""
    shown = _finding(symptom, Severity.ERROR)
    codes = symptom.signature.candidates
    for place, code in enumerate(codes, start=1):
        cause = min(
            (signature for signature in signatures if signature.code == code),
            key=lambda signature: signature.backend not in ("", symptom.signature.backend),
        )
        message = f"Candidate {place} of {len(codes)}: {cause.summary}"
        if place > 1:
            yield Finding.warning(code, message, cause.fix, symptom=symptom.code)
            continue
        message = _sentences(shown.message, "Cannot tell why from this log.", message)
        evidence = {**shown.evidence, "symptom": symptom.code, "candidates": list(codes)}
        yield Finding.error(code, message, _sentences(cause.fix, shown.fix), **evidence)


def _cannot_tell(symptoms: Sequence[Sighting]) -> Finding:
    clearest = _finding(symptoms[0], Severity.ERROR)
    return Finding.error(
        "cause-unknown",
        _sentences("Cannot tell the cause from this log.", clearest.message),
        clearest.fix,
        lines=_quotes(hit for symptom in symptoms for hit in symptom.evidence),
        symptom=clearest.code,
    )


def _no_failure(ready: Hit | None) -> Finding:
    if ready:
        message = f"The server started at line {ready.line}, and no failure follows."
    else:
        message = "This log shows no failure that Accel knows, so it cannot tell of any cause."
    fix = (
        "If the launch hung or failed, run `accel doctor` on that machine with the launch's flags."
    )
    return Finding.info("no-failure-found", message, fix)
