"""Worker processes. Under every launcher a worker is a fresh interpreter, never a fork."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from accel.distributed.wire import Channel, Envelope
from accel.spi import Finding

_TAIL_BYTES = 4096
_TAIL_LINES = 12
#: Between SIGTERM, on which transports remove their shared-memory files, and SIGKILL.
_TERM_SECONDS = 1.0
_KILL_SECONDS = 5.0
_POLL_SECONDS = 0.01


class WorkerProcess:
    """Runs a module, which reads `config` from stdin and ends when that is closed.

    `bound` is a socket to hand over; the config gets its descriptor.
    """

    def __init__(
        self, module: str, config: Envelope, show_output: bool, bound: socket.socket | None = None
    ) -> None:
        ours, theirs = socket.socketpair()
        self._output = None if show_output else tempfile.TemporaryFile()  # noqa: SIM115
        self._releasing = threading.Lock()
        kept = [bound.fileno()] if bound else []
        import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=theirs.fileno(),
                stdout=self._output or sys.__stderr__,
                stderr=self._output,
                env={**os.environ, "PYTHONPATH": import_path, "PYTHONFAULTHANDLER": "1"},
                pass_fds=kept,
                # Ctrl-C then reaches the leader alone, which decides what becomes of its workers.
                process_group=0,
            )
        self.pid = self._process.pid
        self.channel = Channel(ours)
        self.channel.send({**config, "bound": kept[0] if kept else None})

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def ending(self) -> Finding | None:
        """How it ended, if it has."""
        if (status := self.status) is None:
            return None
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        fix = "Pass --show-worker-output to see all that it prints."
        if status == -signal.SIGKILL:
            fix = "Unless someone killed it, the host ran out of memory: `dmesg` says so."
        with self._releasing:
            output = output_evidence(self._output.fileno()) if self._output else {}
        return Finding.error("worker-failed", f"The worker {how}.", fix, **output)

    def is_stopped(self) -> bool:
        try:
            state = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        except (ChildProcessError, AttributeError):  # it has ended, or the system cannot tell
            return False
        return state is not None

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def release(self) -> None:
        self.channel.close()
        with self._releasing:
            if self._output:
                self._output.close()
            self._output = None


class Children(dict[int, WorkerProcess]):
    """The workers that this process has started, by rank."""

    def ended(self) -> Mapping[int, Finding]:
        return {rank: ending for rank, child in self.items() if (ending := child.ending())}

    def stopped(self) -> list[int]:
        return [rank for rank, child in self.items() if child.is_stopped()]

    def end(self, patience: float) -> None:
        try:
            self._wait(patience)
            for child in self.values():
                child.signal(signal.SIGTERM)
                child.signal(signal.SIGCONT)
            self._wait(_TERM_SECONDS)
        finally:
            for child in self.values():
                child.signal(signal.SIGKILL)
            self._wait(_KILL_SECONDS)
            for child in self.values():
                child.release()

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(c.status is None for c in self.values()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def output_evidence(descriptor: int) -> dict[str, list[str]]:
    """The last lines of a worker's output, where that goes to a file."""
    try:
        start = max(0, os.fstat(descriptor).st_size - _TAIL_BYTES)
        tail = os.pread(descriptor, _TAIL_BYTES, start).decode(errors="replace")
    except OSError:
        return {}
    lines = [line for line in tail.splitlines() if line.strip()][-_TAIL_LINES:]
    return {"output": lines} if lines else {}
