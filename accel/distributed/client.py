"""A worker's connection to the coordinator. The worker never outlives it."""

from __future__ import annotations

import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from accel.distributed.coordinator import HEARTBEAT_SECONDS
from accel.distributed.place import host_name
from accel.distributed.wire import Channel, Envelope, pack_error
from accel.spi import AccelError, Finding, LaunchError

_CONNECT_SECONDS = 10.0
#: Told to stop, a worker has this long to end its transport in good order.
STOP_SECONDS = 2.0
#: The kernel gives up on a coordinator whose host has been silent for this long.
_SILENT_HOST_MS = 20_000


class CoordinatorClient:
    """Make it in the thread that will compute."""

    def __init__(self, address: str, ticket: Mapping[str, Any], rank: int) -> None:
        try:
            connection = socket.create_connection((address, ticket["port"]), _CONNECT_SECONDS)
        except OSError as error:
            message = (
                f"Rank {rank} on {host_name()} cannot reach the leader at "
                f"{address}:{ticket['port']}: {error.strerror or error}."
            )
            fix = "The hosts have to reach each other on every port. Check their firewalls."
            raise LaunchError(Finding.error("rendezvous-unreachable", message, fix)) from None
        connection.settimeout(None)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_HOST_MS)
        self._channel = Channel(connection)
        self._commands: queue.SimpleQueue[Envelope] = queue.SimpleQueue()
        self._cpu_seconds = _thread_clock()
        #: It has a step to compute.
        self.busy = False
        #: Whether it is inside a collective.
        self.is_waiting: Callable[[], bool] = lambda: False
        #: Whether its device has work that it has not finished, and how many steps it has.
        self.is_on_device: Callable[[], bool] = lambda: False
        self.finished_steps = 0
        self._channel.send({"token": ticket["token"], "rank": rank, "host": host_name()})
        for task in (self._receive_commands, self._send_heartbeats):
            threading.Thread(target=task, daemon=True).start()

    def send(self, kind: str, **fields: Any) -> None:
        self._channel.send({"kind": kind, **fields})

    def receive(self) -> Envelope:
        return self._commands.get()

    def poll(self, seconds: float) -> Envelope | None:
        """The next command, if it comes in this time."""
        try:
            return self._commands.get(timeout=seconds)
        except queue.Empty:
            return None

    def fail(
        self, error: AccelError, secondary: bool = False, names_ranks: bool = False
    ) -> NoReturn:
        """Report, and stay until the launch is ended: leaving would look like the cause.

        A `secondary` failure follows from another rank's.
        """
        self.send("failed", secondary=secondary, names_ranks=names_ranks, **pack_error(error))
        while True:
            self.receive()

    def _receive_commands(self) -> None:
        while command := self._channel.receive():
            self._commands.put(command)
            if command["kind"] == "stop":
                time.sleep(STOP_SECONDS)
                os._exit(0)
        # The main thread may be in a collective that will never end.
        os._exit(AccelError.exit_status)

    def _send_heartbeats(self) -> None:
        while True:
            self.send(
                "beat",
                busy=self.busy,
                waiting=self.is_waiting(),
                on_device=self.is_on_device(),
                finished_steps=self.finished_steps,
                cpu_seconds=self._cpu_seconds(),
            )
            time.sleep(HEARTBEAT_SECONDS)


def _thread_clock() -> Callable[[], float]:
    """Reads, from any thread, the processor time of the calling one, where the system can."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
