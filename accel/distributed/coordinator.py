"""The leader's connections to its workers, and the watch that it keeps on them.

Collectives cannot say which rank is at fault, and often just hang. So commands, results and a
heartbeat go over a plain socket to each worker, and a failure is named from what is seen there.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from accel.distributed.place import blamed, merge_findings, never_arrived
from accel.distributed.wire import (
    Channel,
    Envelope,
    bound_socket,
    encode,
    unpack_error,
    unpack_findings,
)
from accel.spi import AccelError, Finding, LaunchError

HEARTBEAT_SECONDS = 0.5
_WATCH_SECONDS = 0.05
#: Time for other ranks to report the same failure, so that it is said once for all.
_GATHER_SECONDS = 0.25
#: Time for the cause to show, when so far there are only failed collectives.
_SECONDARY_SECONDS = 2.0
#: What a connection may send, and for how long, before it has shown the token.
_HELLO_BYTES = 4096
_HELLO_SECONDS = 10.0


class Processes(Protocol):
    """The workers' processes, as far as their launcher can see them."""

    def ended(self) -> Mapping[int, Finding]:
        """How each rank ended, of those that have."""

    def stopped(self) -> list[int]:
        """The ranks that a signal has suspended."""

    def end(self, patience: float) -> None:
        """End them all, by force after this many seconds."""


@dataclass
class _Worker:
    channel: Channel
    host: str
    #: When its last heartbeat came. Until it has joined, imports may hold those up.
    heard_at: float = 0.0
    joined: bool = False
    connected: bool = True
    #: It has a step to compute.
    busy: bool = False
    #: It is inside a collective.
    waiting: bool = False
    #: Its device has unfinished work, which may be a collective: the host cannot see that.
    on_device: bool = False
    finished_steps: int = 0
    cpu_seconds: float = 0.0
    failure: Envelope | None = None


class Coordinator:
    """Any failure of a worker ends all of them, and is raised by every later call."""

    def __init__(
        self, world_size: int, spans_hosts: bool, join_timeout: float, stall_timeout: float
    ) -> None:
        self.world_size = world_size
        self._join_timeout, self._stall_timeout = join_timeout, stall_timeout
        self._listener = bound_socket(spans_hosts)
        self._listener.listen(world_size)
        #: What a worker needs, beside the address, to be let in.
        self.ticket = {"port": self._listener.getsockname()[1], "token": secrets.token_hex()}
        self._workers: dict[int, _Worker] = {}
        self._inbox: queue.SimpleQueue[tuple[int, Envelope] | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._processes: Processes | None = None
        self._failure: AccelError | None = None
        self._pid = os.getpid()
        self._closing = threading.Lock()
        self._closed = threading.Event()
        #: Seconds of watching. It stands still while this process is suspended.
        self._clock = 0.0
        self._progress_at = 0.0
        self._stopped_at: dict[int, float] = {}

    @property
    def hosts(self) -> dict[int, str]:
        return {rank: worker.host for rank, worker in list(self._workers.items())}

    def watch(self, processes: Processes) -> None:
        self._processes = processes
        for task in (self._accept, self._send, self._watch):
            _start(task)

    def broadcast(self, message: Envelope) -> None:
        """Never waits, and an interrupt cannot cut the message short."""
        self.check()
        self._outbox.put(encode(message))

    def receive(self) -> tuple[int, Envelope]:
        """The next message from any worker, with its rank."""
        self.check()
        while (received := self._inbox.get()) is None:
            self.check()
        return received

    def check(self) -> None:
        if self._failure:
            raise type(self._failure)(*self._failure.findings)
        if self._closed.is_set():
            raise AccelError(Finding.error("engine-closed", "The workers have been ended."))

    def close(self, failure: AccelError | None = None, patience: float = 0.0) -> None:
        """With `patience`, the workers are asked to leave and have that long to do so."""
        if os.getpid() != self._pid:  # a forked child runs its parent's finalizers as it exits
            return
        with self._closing:
            if self._closed.is_set():
                return
            self._failure = failure  # first, or `check` could find it closed for no reason
            self._closed.set()
            if patience:
                self._outbox.put(encode({"kind": "stop"}))
            self._outbox.put(None)
            try:
                if self._processes:
                    self._processes.end(patience)
            finally:
                with contextlib.suppress(OSError):
                    self._listener.shutdown(socket.SHUT_RDWR)
                self._listener.close()
                for worker in list(self._workers.values()):
                    worker.channel.close()
                self._inbox.put(None)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                _start(self._receive_from, Channel(connection))

    def _receive_from(self, channel: Channel) -> None:
        channel.connection.settimeout(_HELLO_SECONDS)
        hello = channel.receive(_HELLO_BYTES) or {}
        token, rank = ascii(hello.get("token")), hello.get("rank")
        worker = _Worker(channel, str(hello.get("host")))
        if (
            not hmac.compare_digest(token, ascii(self.ticket["token"]))
            or not isinstance(rank, int)
            or self._workers.setdefault(rank, worker) is not worker
        ):
            channel.close()
            return
        channel.connection.settimeout(None)
        while message := channel.receive():
            worker.heard_at = self._clock
            if message["kind"] == "beat":
                # A host that waits for its device spins, so its processor time says nothing then.
                computed = message["cpu_seconds"] != worker.cpu_seconds and not message["on_device"]
                if computed or message["finished_steps"] != worker.finished_steps:
                    self._progress_at = self._clock
                worker.busy, worker.waiting = message["busy"], message["waiting"]
                worker.on_device, worker.cpu_seconds = message["on_device"], message["cpu_seconds"]
                worker.finished_steps = message["finished_steps"]
            elif message["kind"] == "failed":
                worker.failure = message
            else:
                worker.joined = True
                self._inbox.put((rank, message))
        worker.connected = False

    def _send(self) -> None:
        while data := self._outbox.get():
            for worker in list(self._workers.values()):
                worker.channel.send(data)

    def _watch(self) -> None:
        noticed_at = None
        while not self._closed.wait(_WATCH_SECONDS):
            self._clock += _WATCH_SECONDS
            workers = dict(self._workers)
            cause = self._cause(workers)
            failure = cause or self._reported(workers, secondary=True)
            if failure is None:
                continue
            noticed_at = noticed_at or time.monotonic()
            if time.monotonic() - noticed_at >= (_GATHER_SECONDS if cause else _SECONDARY_SECONDS):
                self.close(failure)

    def _cause(self, workers: Mapping[int, _Worker]) -> AccelError | None:
        if reported := self._reported(workers, secondary=False):
            return reported
        if died := self._deaths(workers):
            return AccelError(*merge_findings(died, self.hosts))
        if stall := self._stall(workers):
            return AccelError(stall)
        missing = set(range(self.world_size)) - set(workers)
        if missing and self._clock > self._join_timeout:
            return LaunchError(never_arrived(missing, self._join_timeout))
        return None

    def _reported(self, workers: Mapping[int, _Worker], secondary: bool) -> AccelError | None:
        failures = {
            rank: worker.failure
            for rank, worker in workers.items()
            if worker.failure and worker.failure["secondary"] == secondary
        }
        if not failures:
            return None
        first = failures[min(failures)]
        if first["names_ranks"]:
            return unpack_error(first)
        findings = {rank: unpack_findings(failure) for rank, failure in failures.items()}
        return unpack_error(first, merge_findings(findings, self.hosts))

    def _deaths(self, workers: Mapping[int, _Worker]) -> dict[int, list[Finding]]:
        assert self._processes is not None
        lost = Finding.error(
            "worker-failed",
            "The worker's process has ended, or its host is cut off.",
            "Read its launcher's log, and `dmesg` on that host for a kill for lack of memory.",
        )
        causes = {rank: lost for rank, worker in workers.items() if not worker.connected}
        return {rank: [cause] for rank, cause in {**causes, **self._processes.ended()}.items()}

    def _stall(self, workers: Mapping[int, _Worker]) -> Finding | None:
        assert self._processes is not None
        since = self._clock - self._stall_timeout
        stopped = self._processes.stopped()
        self._stopped_at = {rank: self._stopped_at.get(rank, self._clock) for rank in stopped}
        silent = {rank for rank, at in self._stopped_at.items() if at < since}
        for rank, worker in workers.items():
            if worker.heard_at < (since if worker.joined else since - self._join_timeout):
                silent.add(rank)
        if silent:
            return self._stalled(silent, "has not answered", "is suspended, swapped out or cut off")

        busy = {rank for rank, worker in workers.items() if worker.busy}
        if busy and self._progress_at < since:
            # Those inside a collective only wait for the one that is not.
            waiting = {rank for rank in busy if workers[rank].waiting or workers[rank].on_device}
            if busy == waiting and len(busy) > 1:
                return self._stalled_together(busy)
            stuck = busy - waiting or busy
            return self._stalled(stuck, "has made no progress", "hangs in a kernel or a driver")
        return None

    def _stalled_together(self, ranks: set[int]) -> Finding:
        message = (
            f"No step has ended for {self._stall_timeout:g} s. Ranks "
            f"{', '.join(map(str, sorted(ranks)))} all wait for their devices or for each other, "
            "so which device or link hangs cannot be told from here."
        )
        fix = "Read `dmesg` on their hosts. If the step is only slow, raise --stall-timeout."
        hosts = sorted({self.hosts[rank] for rank in ranks})
        return Finding.error("worker-stalled", message, fix, hosts=hosts)

    def _stalled(self, ranks: set[int], symptom: str, why: str) -> Finding:
        message = f"The worker {symptom} for {self._stall_timeout:g} s. It most likely {why}."
        fix = "Read `dmesg` on that host. If the worker is only slow, raise --stall-timeout."
        return blamed(Finding.error("worker-stalled", message, fix), ranks, self.hosts)


def _start(task: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=task, args=arguments, name="accel-coordinator", daemon=True).start()
