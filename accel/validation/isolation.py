"""Runs a probe in a child process, so that a crash or a hang there is only a result here."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accel.spi.validation import Probe, ProbeFailed

#: How the reason begins where a probe's process ended with no answer.
CRASHED = "it crashed"
EXITED = "it exited"

_CHILD = Path(__file__).with_name("child.py")
#: A process stuck inside a kernel driver survives SIGKILL, so the wait for it has a limit too.
_REAP_TIMEOUT_S = 1.0
_OUTPUT_CHARACTERS = 300


def run_isolated(
    probe: Probe, arguments: Sequence[Any], environ: Mapping[str, str], timeout_s: float
) -> Any:
    """The probe's result; or ProbeFailed, saying how it ended."""
    spec = importlib.util.find_spec(probe.target.partition(":")[0]) if probe.standalone else None
    request = {
        "target": probe.target,
        "file": spec.origin if spec else None,
        "arguments": arguments,
        "path": sys.path,
        "timeout_s": timeout_s,
    }
    child = subprocess.Popen(
        [sys.executable, "-P", str(_CHILD)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        start_new_session=True,
    )
    try:
        answer, output = child.communicate(json.dumps(request).encode(), timeout_s)
    except subprocess.TimeoutExpired:
        _stop(child)
        reason = f"it hung, and was stopped after {timeout_s:g} s."
        raise ProbeFailed(probe.name, reason, probe.advice) from None
    except BaseException:
        _stop(child)
        raise
    try:
        result = json.loads(answer)
    except ValueError:
        raise ProbeFailed(probe.name, _ending(child.returncode, output), probe.advice) from None
    if "error" in result:
        raise ProbeFailed(probe.name, f"it raised {result['error']}", probe.advice)
    return result["value"]


def _stop(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.communicate(timeout=_REAP_TIMEOUT_S)


def _ending(status: int, output: bytes) -> str:
    how = f"{EXITED} with status {status}"
    if status < 0:
        how = f"{CRASHED} with signal {-status} ({signal.strsignal(-status)})"
    last = " ".join(output.decode(errors="replace").split())[-_OUTPUT_CHARACTERS:]
    return f"{how}, after printing: {last}" if last else f"{how}."
