"""A real two-rank all-reduce on host memory, over the loopback interface, under a time limit."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from accel.spi import Facts
from accel_xpu.oneccl import rank as rank_program
from accel_xpu.oneccl.install import HOST_PLUG_IN, loaded_by_name
from accel_xpu.oneccl.settings import LOOPBACK

TIMEOUT_S = 15.0

_POLL_S = 0.02
#: Settings that could send a rank to another host.
_RENDEZVOUS_PREFIXES = ("CCL_KVS_", "CCL_OCCP_")
_ON_THIS_HOST = {
    **dict.fromkeys(
        ("CCL_KVS_IFACE", "FI_TCP_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE"), LOOPBACK
    ),
    "PSM3_DEVICES": "self,shm",
}
_ON_HOST_MEMORY = {"CCL_PLUGIN": "ONECCL_LEGACY_CPU", "CCL_ZE_ENABLE": "0"}
#: What follows the time, the process and the place in the source.
_ERROR_LINE = re.compile(r"\|(?:CCL_)?ERROR\| (?:\S+:[0-9]+ \w+: |\[\S+\] )*(.+)")
_QUOTED_LINES = 2


def probe(facts: Facts) -> dict[str, Any]:
    """Rehearse under the launch's settings."""
    oneccl = facts["oneccl"]
    environ = {
        name: value
        for name, value in {**os.environ, **facts["ccl_env"]}.items()
        if not name.startswith(_RENDEZVOUS_PREFIXES)
    }
    environ |= _ON_THIS_HOST | _ON_HOST_MEMORY
    return all_reduce([oneccl["c_api"], *loaded_by_name(oneccl, HOST_PLUG_IN)], environ)


def all_reduce(
    libraries: Sequence[str], environ: Mapping[str, str], timeout_s: float = TIMEOUT_S
) -> dict[str, Any]:
    """Whether it `passed`, in how many `seconds`, and otherwise the first `error` it gave.

    The first of the `libraries` is the C API.
    """
    started = time.monotonic()
    with tempfile.TemporaryFile() as output, contextlib.ExitStack() as cleanup:
        ranks = []
        for rank, pipe in enumerate(reversed(os.pipe())):
            ranks.append(_start(libraries, environ, rank, pipe, output))
            cleanup.callback(_stop, ranks[-1])
            os.close(pipe)
        # One rank's failure would leave the other waiting for minutes.
        while None in (statuses := [process.poll() for process in ranks]) and not any(statuses):
            if time.monotonic() - started > timeout_s:
                break
            time.sleep(_POLL_S)
        output.seek(0)
        printed = output.read().decode(errors="replace")
    passed = all(status == 0 for status in statuses)
    return {
        "passed": passed,
        "seconds": round(time.monotonic() - started, 1),
        "error": None if passed else _error(printed, statuses, timeout_s),
    }


def _start(
    libraries: Sequence[str], environ: Mapping[str, str], rank: int, pipe: int, output: IO[bytes]
) -> subprocess.Popen[bytes]:
    place = {
        "CCL_PROCESS_LAUNCHER": "none",
        "CCL_LOCAL_RANK": str(rank),
        "CCL_LOCAL_SIZE": str(rank_program.RANKS),
    }
    arguments = libraries[0], str(rank), str(pipe), *libraries[1:]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", rank_program.__file__, *arguments],
        env={**environ, **place},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[pipe],
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    # The shm provider names its regions after the process, and a rank that fails leaves them.
    for region in Path("/dev/shm").glob(f"{process.pid}:{os.getuid()}:*"):
        region.unlink(missing_ok=True)


def _error(printed: str, statuses: list[int | None], timeout_s: float) -> str:
    lines = list(dict.fromkeys(_ERROR_LINE.findall(printed)))[:_QUOTED_LINES]
    if lines:
        return "; ".join(line.strip() for line in lines)
    if not any(statuses):
        return f"no answer within {timeout_s:g} s"
    status = next(filter(None, statuses))
    ending = f"a rank ended with {f'signal {-status}' if status < 0 else f'status {status}'}"
    return ": ".join([ending, *printed.strip().splitlines()[-1:]])
