"""Keeps autotuning's timings on disk, so that the same kernels win in every load."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec

from accel.spi import Device, Finding, Problem

#: The time of a call, by shape class and kernel.
Seconds = dict[str, dict[str, float]]

_PACKAGES = ("accel-backends", "torch", "triton", "triton-xpu", "pytorch-triton-xpu")


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(base, "accel", "autotuning")


@functools.cache
def _versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def timing_key(device: Device, problem: Problem, candidates: Mapping[str, Sequence[str]]) -> str:
    """Equal for cards of one model, under the same driver and versions."""
    details = {name: value for name, value in device.details.items() if value != device.identity}
    facts = [device.backend, device.name, details, _versions(), repr(problem), candidates]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]


class TimingCache:
    """A file for each key. It is written whole or not at all, and the first writer wins."""

    def __init__(self) -> None:
        self._folder = cache_folder()
        #: What this load has used.
        self.used: dict[str, Seconds] = {}
        self.findings: list[Finding] = []

    def get(self, key: str) -> Seconds | None:
        if key not in self.used:
            # A file that is missing or damaged only means that the kernels are timed again.
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self.used[key] = msgspec.json.decode(self._path(key).read_bytes(), type=Seconds)
        return self.used.get(key)

    def add(self, key: str, seconds: Seconds) -> Seconds:
        """Returns what is kept, which is another process's if that has been quicker."""
        self.used.pop(key, None)
        return self.get(key) or self.replace(key, seconds)

    def replace(self, key: str, seconds: Seconds) -> Seconds:
        self.used[key] = seconds
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(msgspec.json.encode(seconds))
            Path(file.name).replace(self._path(key))
        except OSError as error:
            message = (
                f"Autotuning cannot be saved in {self._folder}: {error.strerror}. "
                "Each load times the kernels again, and may round differently."
            )
            fix = "Set XDG_CACHE_HOME to a folder that can be written."
            self.findings = [Finding.warning("autotuning-not-saved", message, fix)]
        return seconds

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"
