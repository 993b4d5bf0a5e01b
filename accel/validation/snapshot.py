"""A machine's facts as a versioned JSON file that is safe to post and can be diagnosed anywhere."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr
from typing_extensions import TypeAliasType

from accel.spi import Checks, Finding, InputError
from accel.spi.validation import Probe, ProbeFailed
from accel.validation.facts import MachineFacts
from accel.validation.launch import Launch
from accel.validation.privacy import redactor, without_tokens
from accel.validation.probes import LiveFacts
from accel.validation.schema import Record, read_as, read_record

FORMAT = "accel-snapshot"
VERSION = 1

_HEAD_BYTES = 64
_SAVED_HEAD = re.compile(rf'\{{\s*"format":\s*"{FORMAT}"'.encode())
_TERM = re.compile(r"[\w.+-]*")
#: JSON has one kind of number, so 2.0 is read as a whole one, as in every typed field.
_Fact = TypeAliasType(
    "_Fact",
    Annotated[
        "StrictBool | StrictStr | int | list[_Fact] | dict[str, _Fact] | Any",
        Field(union_mode="left_to_right"),
    ],
)


@dataclass(frozen=True, kw_only=True)
class Snapshot(Record):
    """What the probes saw, with the environment and the launch that they saw it under."""

    launch: Launch = field(default_factory=Launch)
    env: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, Annotated[Any, read_as(_Fact)]] = field(default_factory=dict)
    #: Why each probe that failed did so.
    failures: Mapping[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, **asdict(self)}


class SavedFacts(MachineFacts):
    """A snapshot's facts. Nothing is read from the machine at hand."""

    def __init__(self, checks: Iterable[Checks], snapshot: Snapshot) -> None:
        super().__init__(checks, snapshot.env, snapshot.launch)
        self._snapshot = snapshot

    def _probe_result(self, probe: Probe) -> Any:
        if probe.name in self._snapshot.facts:
            return self._snapshot.facts[probe.name]
        if probe.name in self._snapshot.failures:
            raise ProbeFailed(probe.name, self._snapshot.failures[probe.name], probe.advice)
        raise ProbeFailed(probe.name, "the snapshot does not hold its result.")


def take_snapshot(live: LiveFacts) -> Snapshot:
    """Run every probe that has a bearing, of every backend."""
    for entry in live.checks:
        live.start(entry.backend)
    for name in live.probes:
        live.gather(name)
    outcomes = sorted(live.outcomes.items())
    return Snapshot(
        launch=live.launch,
        env=live["env"],
        facts={name: value for name, value in outcomes if not isinstance(value, ProbeFailed)},
        failures={name: value.reason for name, value in outcomes if isinstance(value, ProbeFailed)},
    )


def save_snapshot(snapshot: Snapshot, path: Path) -> None:
    """Write it, without addresses, tokens or the names of users, hosts and a container's image."""
    redact = redactor()

    def redact_unless_a_term(text: str) -> str:
        # A user may well be called nvidia or vllm, and a version may look like an address.
        # Rules compare such words.
        return without_tokens(text) if _TERM.fullmatch(text) else redact(text)

    data = _map_text(snapshot.to_json(), redact_unless_a_term)
    data["env"] = _map_text(snapshot.env, redact)
    data["launch"]["sourced"] = _map_text(snapshot.launch.sourced, redact)
    if container := data["launch"]["container"]:
        container["image"] = "IMAGE"  # nothing tells a private image from a public one
    text = json.dumps(data, indent=1)
    try:
        _require_replaceable(path)
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        message = f"Cannot write the snapshot {path}: {error.strerror}."
        fix = "Give a file in a folder that you can write to."
        raise InputError(Finding.error("snapshot-unwritable", message, fix)) from None


def _require_replaceable(path: Path) -> None:
    """Only an earlier snapshot is written over, and so never a script, a config or a model."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head and not _SAVED_HEAD.match(head):
        message = f"{path} exists, and is not a snapshot."
        raise InputError(Finding.error("output-exists", message, "Name another file."))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {
            key if _TERM.fullmatch(str(key)) else change(key): _map_text(item, change)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return value


def load_snapshot(path: Path) -> Snapshot:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise _invalid(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{path} is not JSON: {error}.") from None
    if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
        raise _invalid(f"{path} is not an Accel snapshot.")
    if isinstance(version := data.pop("version", None), str):
        raise _invalid(f"{path} is damaged: its version, {version!r}, is text and not a number.")
    if version != VERSION:
        raise _invalid(
            f"{path} has snapshot version {version!r}, and this Accel reads {VERSION}.",
            "Diagnose it with the version of Accel that saved it.",
        )
    if "facts" not in data:
        raise _invalid(f"{path} is damaged: facts is missing.")
    try:
        return read_record(Snapshot, data)
    except ValueError as error:
        raise _invalid(f"{path} is damaged: {error}.") from None


def _invalid(
    message: str, fix: str = "Make one with `accel doctor --save-snapshot FILE`."
) -> InputError:
    return InputError(Finding.error("snapshot-invalid", message, fix))
