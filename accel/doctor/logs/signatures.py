"""Log signatures, and the schema of the YAML files that hold them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from accel.doctor.logs.patterns import Pattern, spellings
from accel.registry.plugins import Registry
from accel.spi import Finding
from accel.validation.expressions import version_bounds
from accel.validation.schema import (
    ExpressionField,
    Record,
    TemplateField,
    read_as,
    read_yaml_record,
)
from accel.values import Several

CORE_FILE = Path(__file__).with_name("signatures.yaml")
#: What a signature's expressions see of the matching line, beside the pattern's holes.
CONTEXT_NAMES = ("before", "text", "after", "in_warning")

Clues = Mapping[str, tuple[Pattern, ...]]


class Kind(StrEnum):
    """What a message says about a failure, from the most to the least."""

    CAUSE = "cause"
    #: Healthy logs have it too. It is the cause only of a failure that it explains.
    HINT = "hint"
    #: Something failed, but this is not why.
    SYMPTOM = "symptom"
    #: It has the form of an error, and no more is known.
    ERROR = "error"


def _patterns(texts: Sequence[str]) -> tuple[Pattern, ...]:
    return tuple(pattern for text in texts for pattern in spellings(text))


def _versions(text: str) -> str:
    if text != "any":
        version_bounds(text)
    return text


_Patterns = Annotated[tuple[Pattern, ...], read_as(Several[str], _patterns)]


@dataclass(frozen=True, kw_only=True)
class _Entry(Record):
    """A signature as its file has it."""

    code: str
    kind: Kind = Kind.CAUSE
    #: A code's first signature gives these two, and its later ones may leave them out.
    summary: str = ""
    fix: str = ""
    source: str
    #: The versions of the source that print the message.
    versions: Annotated[str, AfterValidator(_versions)]
    #: Empty for a cause that no message names, which can only be a symptom's candidate.
    match: _Patterns = ()
    when: ExpressionField | None = None
    #: These follow the summary and precede the fix, if the log gives every value in them.
    detail: TemplateField | None = None
    advice: TemplateField | None = None
    #: The codes that follow from this one.
    explains: tuple[str, ...] = ()
    #: A symptom's possible causes, the likeliest first.
    candidates: tuple[str, ...] = ()


@dataclass(frozen=True)
class _StoredSignatures(Record):
    signatures: tuple[_Entry, ...]
    clues: Mapping[str, _Patterns] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Signature(_Entry):
    #: Empty for the core's own.
    backend: str
    #: The other messages that its expressions look for, by name.
    clues: Clues = field(default_factory=dict)

    @property
    def patterns(self) -> Iterator[Pattern]:
        yield from self.match
        for patterns in self.clues.values():
            yield from patterns


@dataclass(frozen=True)
class SignatureFile:
    signatures: tuple[Signature, ...] = ()
    clues: Clues = field(default_factory=dict)


def load_signatures(registry: Registry) -> tuple[list[Signature], list[Finding]]:
    """The core's signatures and every plugin's, with a finding for each file that is left out."""
    signatures, findings = list(read_signatures(CORE_FILE).signatures), []
    for checks in registry.checks:
        for path in checks.signature_files:
            try:
                signatures += read_signatures(path, checks.backend).signatures
            except ValueError as error:
                message = f"The log signatures for {checks.backend} were left out: {error}"
                fix = "Correct the file, or upgrade the plugin that it came with."
                findings.append(Finding.warning("signatures-invalid", message, fix, file=str(path)))
    return signatures, findings


@functools.cache
def read_signatures(path: Path, backend: str = "") -> SignatureFile:
    """Raises ValueError, naming the place, where the file does not follow the schema."""
    core = SignatureFile() if path == CORE_FILE else read_signatures(CORE_FILE)
    try:
        stored = read_yaml_record(_StoredSignatures, path)
        clues = {**core.clues, **stored.clues}
        known = list(core.signatures)
        for entry in stored.signatures:
            known.append(_signature(entry, backend, clues, known))
        own = known[len(core.signatures) :]
        _check_candidates(own, known)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return SignatureFile(tuple(own), clues)


def _signature(
    entry: _Entry, backend: str, clues: Clues, earlier: Sequence[Signature]
) -> Signature:
    code = entry.code
    if first := next((signature for signature in earlier if signature.code == code), None):
        entry = replace(
            entry,
            summary=entry.summary or first.summary,
            fix=entry.fix or first.fix,
            explains=(*first.explains, *entry.explains),
        )
    if not entry.summary or not entry.fix:
        raise ValueError(f"{code}: {'fix' if entry.summary else 'summary'} is missing")
    if entry.candidates and entry.kind is not Kind.SYMPTOM:
        raise ValueError(f"{code}: only a symptom has candidates")
    used = {
        name for part in (entry.when, entry.detail, entry.advice) if part for name in part.names
    }
    holes = {name for pattern in entry.match for name in pattern.names}
    used -= {*holes, *CONTEXT_NAMES}
    if strangers := sorted(used - clues.keys()):
        raise ValueError(f"{code}: {strangers[0]} is neither a hole in its patterns nor a clue")
    own_clues = {name: clues[name] for name in sorted(used)}
    return Signature(backend=backend, clues=own_clues, **vars(entry))


def _check_candidates(own: Sequence[Signature], known: Sequence[Signature]) -> None:
    codes = {signature.code for signature in known}
    for signature in own:
        for code in signature.candidates:
            if code not in codes:
                raise ValueError(f"{signature.code}: the candidate {code} has no signature")
