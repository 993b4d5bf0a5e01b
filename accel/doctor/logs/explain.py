"""From a log to its findings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from accel.doctor.logs import serving
from accel.doctor.logs.facts import Judged, LogFacts, gather_facts
from accel.doctor.logs.matching import Sighting, sightings
from accel.doctor.logs.ranking import Verdict, rank
from accel.doctor.logs.reader import LogReader, unreadable
from accel.doctor.logs.scanner import Scan, scan
from accel.doctor.logs.signatures import SignatureFile, load_signature_files
from accel.doctor.logs.vocabulary import Vocabulary
from accel.doctor.logs.wording import Wording, also_found, as_refusal
from accel.registry.plugins import Registry, load_registry
from accel.spi import Finding, Severity

#: Judges the machine that failed, for the launch that the log shows.
MachineJudge = Callable[[LogFacts], Judged]


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    #: The likeliest cause first.
    findings: tuple[Finding, ...]
    lines: int


def explain_file(
    path: str | os.PathLike[str],
    registry: Registry | None = None,
    machine: MachineJudge | None = None,
) -> Explanation:
    """Raises InputError if the file cannot be read."""
    try:
        # Without a name, the content says how it is compressed: browsers unpack a .gz as they save.
        with Path(path).open("rb") as file, open(file.fileno(), "rb", closefd=False) as stream:
            return explain_stream(stream, os.fspath(path), registry, machine)
    except OSError as error:
        fix = "Give the path of a log file, or - to read standard input."
        raise unreadable(f"Cannot read {path}: {error.strerror}.", fix) from error


def explain_stream(
    stream: BinaryIO,
    name: str = "the log",
    registry: Registry | None = None,
    machine: MachineJudge | None = None,
) -> Explanation:
    registry = registry or load_registry()
    files, refusals = load_signature_files(registry)
    reader = LogReader(stream, name)
    scanned, facts, seen = read_log(reader, files)
    ready = serving.ready_line(scanned)
    signatures = [signature for file in files for signature in file.signatures]
    vocabulary = Vocabulary(files, scanned, facts)
    verdict, findings = rank(seen, ready, vocabulary, Wording(signatures, facts.engine, Judged()))
    is_open = verdict in (Verdict.CANDIDATES, Verdict.CANNOT_TELL)
    if machine or (is_open and facts.shows_machine):
        from accel.doctor.logs.judging import judge_log  # most logs need no rule

        judged = machine(facts) if machine else judge_log(registry, facts)
        verdict, findings = rank(seen, ready, vocabulary, Wording(signatures, facts.engine, judged))
        findings += also_found(judged, findings)
    if serving.only_refused(findings[0].code, seen, scanned):
        findings = [as_refusal(f) if f.severity is Severity.ERROR else f for f in findings]
    if reader.damage:
        message = f"{name} breaks off at line {scanned.lines}: {reader.damage}."
        fix = "Copy or download it again: the cause may be in the missing part."
        findings.append(Finding.warning("log-damaged", message, fix))
    if not scanned.lines:
        fix = "Errors go to stderr: capture both streams, as in `COMMAND > launch.log 2>&1`."
        verdict = Verdict.CANNOT_TELL
        findings = [Finding.warning("log-empty", f"Nothing is in {name}.", fix)]
    return Explanation(verdict, (*findings, *registry.findings, *refusals), scanned.lines)


def read_log(
    blocks: Iterable[bytes], files: Sequence[SignatureFile]
) -> tuple[Scan, LogFacts, list[Sighting]]:
    signatures = [signature for file in files for signature in file.signatures]
    sources = (source for file in files for fact in file.facts.values() for source in fact)
    patterns = [*serving.PATTERNS, *(pattern for each in signatures for pattern in each.match)]
    patterns += (pattern for file in files for clue in file.clues.values() for pattern in clue)
    patterns += (pattern for source in sources for pattern in source.match)
    scanned = serving.without_clean_stop(scan(blocks, patterns))
    facts = gather_facts(files, scanned)
    return scanned, facts, sightings(signatures, scanned, facts)
