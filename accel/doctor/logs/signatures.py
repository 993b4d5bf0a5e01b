"""Log signatures and facts, and the schema of the YAML files that hold them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from accel.doctor.logs.patterns import Pattern, spellings
from accel.registry.plugins import Registry
from accel.spi import Finding
from accel.validation.expressions import Expression, Template, version_bounds
from accel.validation.schema import (
    ExpressionField,
    Record,
    TemplateField,
    read_as,
    read_yaml_record,
)
from accel.values import Several

#: Each file builds on those before it.
CORE_FILES = tuple(
    Path(__file__).with_name("tables") / f"{name}.yaml"
    for name in (
        *("facts", "memory", "model", "software", "installs", "cluster", "containers"),
        *("hip", "failures", "exceptions", "frames", "vulkan", "words", "readings"),
    )
)
#: What a signature's expressions see of the matching line, beside the pattern's holes.
CONTEXT_NAMES = ("before", "text", "after", "in_warning", "frame")

Clues = Mapping[str, tuple[Pattern, ...]]


class Kind(StrEnum):
    """What a message says about a failure, from the most to the least."""

    CAUSE = "cause"
    #: Healthy logs have it too. It is the cause only of a failure that it explains.
    HINT = "hint"
    #: Something failed, but this is not why.
    SYMPTOM = "symptom"
    #: It has the form or the class of an error. Its candidates count where nothing else is known.
    ERROR = "error"


class Strength(StrEnum):
    """How firmly a line's words point to a cause, from the most to the least."""

    NAMES = "names"
    SUGGESTS = "suggests"
    HINTS = "hints"


class Phrase:
    """Words that a line has to have, as in `library missing|unloadable -driver`."""

    def __init__(self, text: str) -> None:
        terms = text.split()
        self._needed = [set(term.split("|")) for term in terms if not term.startswith("-")]
        self._barred = {term[1:] for term in terms if term.startswith("-")}
        self.words = self._barred.union(*self._needed)

    def fits(self, says: Callable[[str], bool]) -> bool:
        has_all = all(any(map(says, either)) for either in self._needed)
        return has_all and not any(map(says, self._barred))


def _word(text: str) -> str:
    """It starts where a word does. Line breaks in it count for nothing."""
    return f"(?<![a-z])(?:{''.join(text.splitlines())})"


def _patterns(texts: Sequence[str]) -> tuple[Pattern, ...]:
    return tuple(pattern for text in texts for pattern in spellings(text))


def _versions(text: str) -> str:
    if text != "any":
        version_bounds(text)
    return text


def _as_candidate(value: Any) -> Any:
    return {"code": value} if isinstance(value, str) else value


_Patterns = Annotated[tuple[Pattern, ...], read_as(Several[str], _patterns)]


@dataclass(kw_only=True, eq=False, repr=False)
class PossibleCause(Record):
    """One of a symptom's candidates."""

    code: str
    #: It is offered only where this holds.
    when: ExpressionField | None = None
    #: Where this holds it goes before the others.
    likely: ExpressionField | None = None
    #: The second clue, which makes it the cause.
    sure: ExpressionField | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class FactSource(Record):
    """One way to learn a fact: from a message, or from the facts before it."""

    match: _Patterns = ()
    when: ExpressionField | None = None
    value: ExpressionField


@dataclass(kw_only=True, eq=False, repr=False)
class Reading(Record):
    """A cause that a failing line points to by its words."""

    code: str
    says: Annotated[Phrase, read_as(str, Phrase)]
    when: ExpressionField | None = None


@dataclass(kw_only=True, eq=False)
class Signature(Record):
    code: str
    kind: Kind = Kind.CAUSE
    #: A code's first signature gives these four, and its later ones may leave them out.
    summary: str = ""
    fix: str = ""
    #: In the place of `fix`, by the engine that wrote the log.
    fix_for: Mapping[str, str] = field(default_factory=dict)
    #: What tells this cause from a symptom's other candidates.
    check: str = ""
    source: str
    #: The versions of the source that print the message.
    versions: Annotated[str, AfterValidator(_versions)] = "any"
    #: Empty for a cause that no message names, which can only be a symptom's candidate.
    match: _Patterns = ()
    #: Members of an error enumeration, by number, name or text. One has to follow the match.
    status: tuple[int | str, ...] = ()
    when: ExpressionField | None = None
    #: These follow the summary and precede the fix, if the log gives every value in them.
    detail: TemplateField | None = None
    advice: TemplateField | None = None
    #: A symptom that only passes on another failure, whose words count before its candidates.
    relays: bool = False
    #: The codes that follow from this one.
    explains: tuple[str, ...] = ()
    #: A symptom's possible causes, the likeliest first; or others that give a cause's message.
    candidates: tuple[Annotated[PossibleCause, BeforeValidator(_as_candidate)], ...] = ()

    def __post_init__(self) -> None:
        #: Empty for the core's own.
        self.backend = ""
        #: The other messages that its expressions look for, by name.
        self.clues: Clues = {}


@dataclass(eq=False, repr=False)
class SignatureFile(Record):
    signatures: tuple[Signature, ...] = ()
    clues: Mapping[str, _Patterns] = field(default_factory=dict)
    #: By the path under which rules read the fact, such as `torch.cuda`.
    facts: Mapping[str, tuple[FactSource, ...]] = field(default_factory=dict)
    #: Regular expressions, which are compiled only for a log that needs them.
    words: Mapping[str, Annotated[str, AfterValidator(_word)]] = field(default_factory=dict)
    readings: Mapping[Strength, tuple[Reading, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        #: Empty for the core's own.
        self.backend = ""


def load_signature_files(registry: Registry) -> tuple[list[SignatureFile], list[Finding]]:
    """The core's files and every plugin's, with a finding for each one that is left out."""
    core: tuple[SignatureFile, ...] = ()
    for path in CORE_FILES:
        core += (_read(path, "", core),)
    files, findings = list(core), []
    for checks in registry.checks:
        earlier = core
        for path in checks.signature_files:
            try:
                earlier += (_read(path, checks.backend, earlier),)
            except ValueError as error:
                message = f"The log signatures for {checks.backend} were left out: {error}"
                fix = "Correct the file, or upgrade the plugin that it came with."
                findings.append(Finding.warning("signatures-invalid", message, fix, file=str(path)))
        files += earlier[len(core) :]
    return files, findings


def load_signatures(registry: Registry) -> tuple[list[Signature], list[Finding]]:
    files, findings = load_signature_files(registry)
    return [signature for file in files for signature in file.signatures], findings


def names_in(parts: Iterable[Expression | Template | None]) -> set[str]:
    return {name for part in parts if part for name in part.names}


@functools.cache
def _read(path: Path, backend: str, earlier: tuple[SignatureFile, ...]) -> SignatureFile:
    """Raises ValueError, naming the place, where the file does not follow the schema."""
    try:
        own = read_yaml_record(SignatureFile, path)
        own.backend = backend
        files = (*earlier, own)
        clues = {name: clue for file in files for name, clue in file.clues.items()}
        facts = {name.partition(".")[0] for file in files for name in file.facts}
        first = {s.code: s for file in reversed(files) for s in reversed(file.signatures)}
        for signature in own.signatures:
            signature.backend = backend
            _inherit(signature, first[signature.code])
            signature.clues = {name: clues[name] for name in _clue_names(signature, clues, facts)}
            # The core's files name each other's codes in both directions, which a test checks.
            for candidate in signature.candidates if backend else ():
                if candidate.code not in first:
                    fault = f"the candidate {candidate.code} has no signature"
                    raise ValueError(f"{signature.code}: {fault}")
        for name, sources in own.facts.items():
            for source in sources:
                used = names_in([source.when, source.value]) - _own_names(source.match)
                if strangers := sorted(used - facts):
                    raise ValueError(f"{name}: {strangers[0]} is neither a hole nor a fact")
        _check_readings(own, files, first.keys(), facts | clues.keys())
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return own


def _check_readings(
    own: SignatureFile, files: Sequence[SignatureFile], codes: Collection[str], names: set[str]
) -> None:
    # The core's words are left to a test, as compiling them all would slow each start.
    for name, word in own.words.items() if own.backend else ():
        try:
            re.compile(word)
        except re.error as error:
            raise ValueError(f"{name}: {error}") from None
    words = {name for file in files if file is own or not file.backend for name in file.words}
    for reading in (reading for readings in own.readings.values() for reading in readings):
        if reading.code not in codes:
            raise ValueError(f"the reading {reading.code} has no signature")
        if strangers := sorted(reading.says.words - words | names_in([reading.when]) - names):
            raise ValueError(f"{reading.code}: {strangers[0]} is neither a word, a clue nor a fact")


def _inherit(signature: Signature, first: Signature) -> None:
    if signature is not first:
        signature.fix_for = signature.fix_for or ({} if signature.fix else first.fix_for)
        signature.summary = signature.summary or first.summary
        signature.fix = signature.fix or first.fix
        signature.check = signature.check or first.check
        signature.relays = signature.relays or first.relays
        signature.explains = (*first.explains, *signature.explains)
        if signature.kind is Kind.SYMPTOM:
            signature.candidates = signature.candidates or first.candidates
    if not signature.summary or not signature.fix:
        missing = "fix" if signature.summary else "summary"
        raise ValueError(f"{signature.code}: {missing} is missing")
    if signature.candidates and signature.kind is Kind.HINT:
        raise ValueError(f"{signature.code}: a hint has no candidates")


def _own_names(patterns: Iterable[Pattern]) -> set[str]:
    return {*CONTEXT_NAMES, *(name for pattern in patterns for name in pattern.names)}


def _clue_names(signature: Signature, clues: Clues, facts: set[str]) -> list[str]:
    used = names_in([signature.when, signature.detail, signature.advice])
    used |= names_in(part for c in signature.candidates for part in (c.when, c.likely, c.sure))
    if used:
        used -= _own_names(signature.match)
    if strangers := sorted(used - clues.keys() - facts):
        fault = f"{strangers[0]} is neither a hole in its patterns, a clue nor a fact"
        raise ValueError(f"{signature.code}: {fault}")
    return sorted(used & clues.keys())
