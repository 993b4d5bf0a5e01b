"""From a log to its findings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from accel.doctor.logs.matching import sightings
from accel.doctor.logs.patterns import spellings
from accel.doctor.logs.ranking import Verdict, rank
from accel.doctor.logs.reader import LogReader, unreadable
from accel.doctor.logs.scanner import scan
from accel.doctor.logs.signatures import load_signatures
from accel.registry.plugins import Registry, load_registry
from accel.spi import Finding

#: What vLLM, SGLang, TGI, llama.cpp and ollama say once the model is loaded.
_READY = tuple(
    spellings(
        "<Application startup complete|fired up and ready to roll|: Connected$"
        "|server is listening on|srv {}: listening on http|llama runner started in"
        "|llama-server started in>"
    )
)


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    #: The likeliest cause first.
    findings: tuple[Finding, ...]
    lines: int


def explain_file(path: str | os.PathLike[str], registry: Registry | None = None) -> Explanation:
    """Raises InputError if the file cannot be read."""
    try:
        # Without a name, the content says how it is compressed: browsers unpack a .gz as they save.
        with Path(path).open("rb") as file, open(file.fileno(), "rb", closefd=False) as stream:
            return explain_stream(stream, os.fspath(path), registry)
    except OSError as error:
        fix = "Give the path of a log file, or - to read standard input."
        raise unreadable(f"Cannot read {path}: {error.strerror}.", fix) from error


def explain_stream(
    stream: BinaryIO, name: str = "the log", registry: Registry | None = None
) -> Explanation:
    registry = registry or load_registry()
    signatures, refusals = load_signatures(registry)
    reader = LogReader(stream, name)
    scanned = scan(reader, [*_READY, *(p for signature in signatures for p in signature.patterns)])
    starts = scanned.of(_READY)
    seen = sightings(signatures, scanned)
    verdict, findings = rank(seen, signatures, starts[-1] if starts else None)
    if reader.damage:
        message = f"{name} breaks off at line {scanned.lines}: {reader.damage}."
        fix = "Copy or download it again: the cause may be in the missing part."
        findings.append(Finding.warning("log-damaged", message, fix))
    if not scanned.lines:
        fix = "Errors go to stderr: capture both streams, as in `COMMAND > launch.log 2>&1`."
        verdict = Verdict.CANNOT_TELL
        findings = [Finding.warning("log-empty", f"Nothing is in {name}.", fix)]
    return Explanation(verdict, (*findings, *registry.findings, *refusals), scanned.lines)
