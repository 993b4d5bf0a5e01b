"""Starts ranks for the tests, and checks what they leave behind."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Within this time a fault has to end a launch.
FAULT_SECONDS = 30
_MARK = "TEST_LAUNCH_MARK"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rank_variables(rank, world_size, port):
    names = {
        "RANK": rank,
        "WORLD_SIZE": world_size,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }
    return {name: str(value) for name, value in names.items()}


def python(*arguments, **variables):
    """A child in a process group of its own, as a shell would start it."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **variables},
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )


class Descendants:
    """Every process that is started from now on, wherever it is moved, by a mark it inherits."""

    def __init__(self, monkeypatch):
        self._mark = f"{os.getpid()}-{time.monotonic_ns()}"
        monkeypatch.setenv(_MARK, self._mark)
        self._shared_files = set(Path("/dev/shm").iterdir())

    def pids(self, command=""):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (
                    self._descends(process)
                    and command.encode() in (process / "cmdline").read_bytes()
                ):
                    found.append(int(process.name))
        return sorted(found)

    def workers(self):
        """In the order of their start, which on one machine is that of their ranks."""
        return self.pids("accel.engine.executors.worker")

    def assert_gone(self):
        deadline = time.monotonic() + FAULT_SECONDS
        # A test that runs beside this one may have a file there for a moment.
        while (self.pids() or self._new_shared_files()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert self.pids() == []
        assert not self._new_shared_files()

    def _new_shared_files(self):
        return set(Path("/dev/shm").iterdir()) - self._shared_files

    def _descends(self, process):
        return f"{_MARK}={self._mark}".encode() in (process / "environ").read_bytes().split(b"\0")


def listening_addresses(pid):
    """The local addresses, in the kernel's hexadecimal, of a process's listening TCP sockets."""
    inodes = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            inodes.add(str(descriptor.readlink()))
    tables = (Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()[1:]]
    return [
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in inodes
    ]
