"""Runs benchmark commands as child processes and reads their JSON."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"Cannot run {words[0]}: {error.strerror}.")
    if done.returncode:
        sys.exit(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout)


def accel(*arguments: object) -> Any:
    """Run this environment's `accel` on the native CPU kernels, or not at all."""
    program = Path(sys.executable).with_name("accel")
    return run_json(program, *arguments, "--device", "cpu", "--strict", "--json")
