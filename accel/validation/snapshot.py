"""A machine's facts as a versioned JSON file that is safe to post and can be diagnosed anywhere."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from accel.spi import Checks, Finding, InputError
from accel.spi.validation import Probe, ProbeFailed
from accel.validation.facts import MachineFacts
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts

FORMAT = "accel-snapshot"
VERSION = 1

#: Names that identify nobody, and that also occur as words in facts.
_COMMON_NAMES = frozenset({"root", "user", "localhost", "ubuntu", "debian", "docker", "accel"})
_SECRETS = re.compile(r"\b(hf_|ghp_|github_pat_|sk-)[\w-]{8,}|(?<=://)[^/@\s]+(?=@)")
_HOME_FOLDERS = re.compile(r"(?<=/home/)[^/:\s]+|(?<=/Users/)[^/:\s]+")


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """What the probes saw, with the environment and the launch that they saw it under."""

    launch: Launch = field(default_factory=Launch)
    env: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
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
    """Write it, without this machine's user name, host name or anything shaped like a token."""
    text = json.dumps(_map_text(snapshot.to_json(), _redactor()), indent=1)
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        message = f"Cannot write the snapshot {path}: {error.strerror}."
        fix = "Give a file in a folder that you can write to."
        raise InputError(Finding.error("snapshot-unwritable", message, fix)) from None


def _redactor() -> Callable[[str], str]:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with contextlib.suppress(KeyError, OSError):  # a container may run under a uid with no name
        names[getpass.getuser()] = "USER"
    home = os.environ.get("HOME", "").rstrip("/")
    if home:
        names[home] = "/home/USER"
    private = sorted((name for name in names if name and name not in _COMMON_NAMES), key=len)

    def redact(text: str) -> str:
        for name in reversed(private):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
        return _HOME_FOLDERS.sub("USER", _SECRETS.sub("REDACTED", text))

    return redact


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return value


def load_snapshot(path: Path) -> Snapshot:
    def refuse(
        problem: str, fix: str = "Make one with `accel doctor --save-snapshot FILE`."
    ) -> Any:
        raise InputError(Finding.error("snapshot-invalid", f"{path} {problem}.", fix))

    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        refuse(f"cannot be read: {error.strerror}")
    except (ValueError, RecursionError) as error:
        refuse(f"is not JSON: {error}")
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        refuse("is not an Accel snapshot")
    if data.get("version") != VERSION:
        refuse(
            f"has snapshot version {data.get('version')!r}, and this Accel reads {VERSION}",
            "Diagnose it with the version of Accel that saved it.",
        )
    parts = {name: data.get(name, {}) for name in ("launch", "env", "facts", "failures")}
    for name, part in parts.items():
        if not isinstance(part, dict):
            refuse(f"is damaged: {name} is not an object")
    if not all(
        isinstance(text, str) for text in (*parts["env"].values(), *parts["failures"].values())
    ):
        refuse("is damaged: env and failures hold only text")
    try:
        return Snapshot(**parts | {"launch": _launch(parts["launch"])})
    except ValueError as error:
        refuse(f"is damaged: {error}")
        raise


def _launch(saved: dict[str, Any]) -> Launch:
    kinds = {"low_bit": str, "local_world_size": int, "sourced": list}
    settings = {}
    for setting in fields(Launch):
        value = saved.get(setting.name)
        if value is None:
            continue
        kind = kinds.get(setting.name, type(setting.default))
        if type(value) is not kind or (kind is int and value < 1):
            raise ValueError(f"launch.{setting.name} cannot be {value!r}")
        settings[setting.name] = tuple(map(str, value)) if kind is list else value
    return Launch(**settings)  # type: ignore[arg-type]
