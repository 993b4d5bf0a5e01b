"""Runs benchmark commands as child processes and measures their memory."""

from __future__ import annotations

import json
import resource
import subprocess
import sys
from typing import Any


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        sys.exit(f"Cannot run {words[0]}: {error.strerror}.")
    if done.returncode:
        sys.exit(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
    return done


def accel(*arguments: object) -> Any:
    """Run this environment's `accel` on the native CPU kernels, or not at all."""
    flags = ("--device", "cpu", "--strict", "--json")
    return json.loads(run(sys.executable, "-m", "accel", *arguments, *flags).stdout)


def peak_bytes(whose: int = resource.RUSAGE_SELF) -> int:
    """The kernel's high-water mark of resident memory."""
    return resident_bytes(resource.getrusage(whose))


def resident_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
