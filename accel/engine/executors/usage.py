"""What a rank's process has used."""

from __future__ import annotations

import resource
import sys
from pathlib import Path
from typing import NamedTuple

_KIB = 1024


class Usage(NamedTuple):
    """What one rank's process has used so far."""

    pid: int
    peak_host_bytes: int
    #: Inside collectives, waiting included. A GPU's return at once, so there it says little.
    collective_seconds: float


def peak_host_bytes() -> int:
    """Of this process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage starts from the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * _KIB
