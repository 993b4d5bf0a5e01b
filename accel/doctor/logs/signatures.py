"""Log signatures, and the schema of the YAML files that hold them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import yaml

from accel.doctor.logs.patterns import Pattern, spellings
from accel.registry.plugins import Registry
from accel.spi import Finding
from accel.validation.expressions import Expression, Template, version_bounds
from accel.validation.schema import Reader, list_of, mapping_of, of_type, record, text_as

CORE_FILE = Path(__file__).with_name("signatures.yaml")
#: What a signature's expressions see of the matching line, beside the pattern's holes.
CONTEXT_NAMES = ("before", "text", "after", "in_warning")

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
#: A code's first signature gives these, and its later ones may leave them out.
_INHERITED = ("summary", "fix", "explains")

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


@dataclass(frozen=True, kw_only=True)
class Signature:
    code: str
    #: Empty for the core's own.
    backend: str
    kind: Kind = Kind.CAUSE
    summary: str
    fix: str
    source: str
    #: The versions of the source that print the message.
    versions: str
    #: Empty for a cause that no message names, which can only be a symptom's candidate.
    match: tuple[Pattern, ...] = ()
    when: Expression | None = None
    #: These follow the summary and precede the fix, if the log gives every value in them.
    detail: Template | None = None
    advice: Template | None = None
    #: The codes that follow from this one.
    explains: tuple[str, ...] = ()
    #: A symptom's possible causes, the likeliest first.
    candidates: tuple[str, ...] = ()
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
        data = _FILE(yaml.load(path.read_bytes(), _LOADER))
        clues = {**core.clues, **data.get("clues", {})}
        known = list(core.signatures)
        for entry in data["signatures"]:
            known.append(_signature(entry, backend, clues, known))
        own = known[len(core.signatures) :]
        _check_candidates(own, known)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    return SignatureFile(tuple(own), clues)


def _signature(
    entry: dict[str, Any], backend: str, clues: Clues, earlier: Sequence[Signature]
) -> Signature:
    code = entry["code"]
    if first := next((signature for signature in earlier if signature.code == code), None):
        explains = (*first.explains, *entry.get("explains", ()))
        entry = {key: getattr(first, key) for key in _INHERITED} | entry | {"explains": explains}
    for key in ("summary", "fix"):
        if key not in entry:
            raise ValueError(f"{code}: {key} is missing")
    if "candidates" in entry and entry.get("kind") is not Kind.SYMPTOM:
        raise ValueError(f"{code}: only a symptom has candidates")
    used = {
        name for key in ("when", "detail", "advice") if key in entry for name in entry[key].names
    }
    holes = {name for pattern in entry.get("match", ()) for name in pattern.names}
    used -= {*holes, *CONTEXT_NAMES}
    if strangers := sorted(used - clues.keys()):
        raise ValueError(f"{code}: {strangers[0]} is neither a hole in its patterns nor a clue")
    return Signature(backend=backend, clues={name: clues[name] for name in sorted(used)}, **entry)


def _check_candidates(own: Sequence[Signature], known: Sequence[Signature]) -> None:
    codes = {signature.code for signature in known}
    for signature in own:
        for code in signature.candidates:
            if code not in codes:
                raise ValueError(f"{signature.code}: the candidate {code} has no signature")


def _patterns(value: Any) -> tuple[Pattern, ...]:
    texts = list_of(_TEXT)(value if isinstance(value, list) else [value])
    return tuple(pattern for text in texts for pattern in spellings(text))


def _versions(text: str) -> str:
    if text != "any":
        version_bounds(text)
    return text


_TEXT = of_type(str)
_ENTRY: Reader[dict[str, Any]] = record(
    dict,
    required={"code": _TEXT, "source": _TEXT, "versions": text_as(_versions)},
    optional={
        "kind": text_as(Kind),
        "summary": _TEXT,
        "fix": _TEXT,
        "match": _patterns,
        "when": text_as(Expression),
        "detail": text_as(Template),
        "advice": text_as(Template),
        "explains": list_of(_TEXT),
        "candidates": list_of(_TEXT),
    },
)
_FILE: Reader[dict[str, Any]] = record(
    dict, {"signatures": list_of(_ENTRY)}, {"clues": mapping_of(_patterns)}
)
