"""Turns what a log shows into findings, with the fix for the engine that wrote it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accel.doctor.logs.facts import Judged, Judgement
from accel.doctor.logs.matching import Lead, Sighting
from accel.doctor.logs.scanner import Hit
from accel.doctor.logs.signatures import Kind, Signature
from accel.spi import Finding, Severity

_MOST_QUOTES = 6
#: Two hits that start this near each other on a line are quoted as one.
_SAME_QUOTE_BYTES = 240
_CONTESTED = "Other causes give the same message."


@dataclass(frozen=True)
class Wording:
    signatures: Sequence[Signature]
    engine: str | None
    judged: Judged

    def signature_of(self, code: str, backend: str) -> Signature | None:
        """The code's first signature: the backend's own or the core's, if there is one."""
        own = (signature for signature in self.signatures if signature.code == code)
        return min(own, key=lambda signature: signature.backend not in ("", backend), default=None)

    def _fix(self, signature: Signature) -> str:
        return signature.fix_for.get(self.engine or "", signature.fix)

    def finding(self, sighting: Sighting, severity: Severity, note: str = "") -> Finding:
        signature, matches = sighting.signature, sighting.matches
        evidence: dict[str, Any] = {"lines": _quotes(sighting.evidence)}
        if sighting.occurrences != 1:
            evidence["occurrences"] = sighting.occurrences
        message = _sentences(signature.summary, *(match.detail for match in matches), note)
        fix = _sentences(*(match.advice for match in matches), self._fix(signature))
        return Finding(signature.code, severity, message, evidence, fix)

    def cause(self, cause: Sighting, failures: Sequence[Sighting]) -> Finding:
        finding = self.finding(cause, Severity.ERROR)
        judgement = self.judged.found.get(cause.code)
        if judgement and judgement.of_machine:
            finding = _with_evidence(finding, machine=judgement.finding.message)
            finding = replace(finding, fix=judgement.finding.fix)
        own = {hit.line for hit in cause.evidence}
        followers = [s.first for s in failures if cause.explains(s) and s.first.line not in own]
        return _with_evidence(finding, led_to=_quotes(followers)) if followers else finding

    def loose_end(self, symptom: Sighting) -> Finding:
        note = "It may follow from the above, or have a cause of its own."
        finding = self.finding(symptom, Severity.WARNING, note)
        codes = [lead.code for lead in symptom.leads]
        return _with_evidence(finding, candidates=codes) if codes else finding

    def candidates(
        self, symptom: Sighting, leads: Sequence[Lead], shown: Finding
    ) -> Iterator[Finding]:
        """A finding for each possible cause. The first also has what the log does show."""
        for place, lead in enumerate(leads, start=1):
            cause = self._candidate(lead.code, lead.backend or symptom.signature.backend)
            message = f"Candidate {place} of {len(leads)}: {cause.message}"
            if place > 1:
                evidence = {"symptom": symptom.code, **cause.evidence}
                yield Finding.warning(lead.code, message, cause.fix, **evidence)
                continue
            if lead.code == symptom.code:
                message = f"Candidate 1 of {len(leads)}: {shown.message} {_CONTESTED}"
                fix = shown.fix
            elif symptom.signature.kind in (Kind.CAUSE, Kind.HINT):
                message, fix = f"{message} {_CONTESTED}", cause.fix
            else:
                message = _sentences(shown.message, "Cannot tell why from this log.", message)
                fix = _sentences(cause.fix, shown.fix)
            evidence = {
                **shown.evidence,
                "lines": _quotes([*symptom.evidence, *lead.clues]),
                "symptom": symptom.code,
                "candidates": [each.code for each in leads],
                **cause.evidence,
            }
            yield Finding.error(lead.code, message, fix, **evidence)

    def _candidate(self, code: str, backend: str) -> Finding:
        signature = self.signature_of(code, backend)
        judgement: Judgement | None = self.judged.found.get(code)
        if judgement and (judgement.of_machine or not signature):
            check = "Apply its fix, and launch again."
            return _with_evidence(judgement.finding, check=check)
        assert signature
        checks = {"check": signature.check} if signature.check else {}
        return Finding(code, Severity.WARNING, signature.summary, checks, self._fix(signature))

    def cannot_tell(self, symptoms: Sequence[Sighting]) -> Finding:
        clearest = self.finding(symptoms[0], Severity.ERROR)
        return Finding.error(
            "cause-unknown",
            _sentences("Cannot tell the cause from this log.", clearest.message),
            clearest.fix,
            lines=_quotes(hit for symptom in symptoms for hit in symptom.evidence),
            symptom=clearest.code,
        )


def also_found(judged: Judged, shown: Sequence[Finding]) -> list[Finding]:
    """What else the doctor finds on the machine. A hang's log points to none of it."""
    codes = {finding.code for finding in shown}
    note = "The doctor found this on the machine, and the log does not point to it."
    return [
        replace(found, severity=Severity.WARNING, message=_sentences(found.message, note))
        for found in (each.finding for each in judged.found.values() if each.of_machine)
        if found.code not in codes
    ]


def as_refusal(finding: Finding) -> Finding:
    message = _sentences(finding.message, "The server refused the request, and went on.")
    return replace(finding, severity=Severity.WARNING, message=message)


def with_first_error(finding: Finding, first: Hit) -> Finding:
    """The finding, with the log's first error if it does not quote that line yet."""
    quoted = [*finding.evidence["lines"], *finding.evidence.get("led_to", ())]
    is_quoted = any(quote.startswith(f"{first.line}: ") for quote in quoted)
    return finding if is_quoted else _with_evidence(finding, first_error=first.quote)


def _with_evidence(finding: Finding, **evidence: Any) -> Finding:
    return replace(finding, evidence={**finding.evidence, **evidence})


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


def no_failure(ready: Hit | None) -> Finding:
    if ready:
        message = f"The server started at line {ready.line}, and no failure follows."
    else:
        message = "This log shows no failure that Accel knows, so it cannot tell of any cause."
    fix = (
        "If the launch hung or failed, run `accel doctor` on that machine with the launch's flags."
    )
    return Finding.info("no-failure-found", message, fix)
