"""Ranks meet at torch's key-value store, where it shows who has come and who has not."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from accel.distributed.place import Place, host_name
from accel.distributed.wire import Envelope, bound_socket, decode, encode
from accel.spi import Finding, LaunchError

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.02
#: What accepts a connection and then stays silent for this long is not a store.
_HANDSHAKE_SECONDS = 10.0
#: After one rank has failed, the others get this long to add what they found.
_GRACE_SECONDS = 10.0
#: The rank that serves the store waits this long for the others to read a failure from it.
_LINGER_SECONDS = 2.0


class Rendezvous:
    """`bound` is a socket at the place's port that a launcher has kept for rank 0."""

    def __init__(self, place: Place, timeout: float, bound: socket.socket | None = None) -> None:
        self.place, self.timeout = place, timeout
        self._address = place.address if place.store_is_served else place.leader_address
        self._server = None
        if place.rank == 0 and not place.store_is_served:
            self._server = self._serve(bound or bound_socket(place.spans_hosts, place.port))
        self._wait_for_port()
        self._store = self.connect("rendezvous")

    def connect(self, name: str) -> distributed.Store:
        """A connection of its own, since one that waits holds up all who share it."""

        def open_store() -> distributed.Store:
            timeout = timedelta(seconds=self.timeout)
            return distributed.TCPStore(self._address, self.place.port, timeout=timeout)

        try:
            store = in_background(open_store).result(_HANDSHAKE_SECONDS)
        except (TimeoutError, RuntimeError):
            message = f"What listens at {self._where} is not rank 0: it does not answer as a store."
            fix = "Give every rank another MASTER_PORT."
            raise LaunchError(Finding.error("port-in-use", message, fix)) from None
        # torchrun's store outlives a restart of the ranks.
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return distributed.PrefixStore(f"accel/{restarts}/{name}", store)

    def post(self, topic: str, message: Envelope) -> bool:
        """Returns False, and changes nothing, if this rank's message has been posted before."""
        key = f"{topic}/{self.place.rank}"
        if self._store.add(f"{key}/posts", 1) > 1:
            return False
        self._store.set(key, encode(message))  # type: ignore[arg-type]
        if message.get("failed"):
            self._store.set(f"{topic}/failed", "1")
        return True

    def read(self, topic: str, ranks: range, seconds: float | None = None) -> dict[int, Envelope]:
        """The messages of those ranks that post one in time."""
        keys = {rank: f"{topic}/{rank}" for rank in ranks}
        deadline = time.monotonic() + (self.timeout if seconds is None else seconds)
        try:
            while not self._store.check(list(keys.values())) and time.monotonic() < deadline:
                if self._store.check([f"{topic}/failed"]):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
                time.sleep(_POLL_SECONDS)
            present = {rank: key for rank, key in keys.items() if self._store.check([key])}
            return {rank: decode(self._store.get(key)) for rank, key in present.items()}
        except RuntimeError:
            message = f"The store at {self._where} went away while the ranks were meeting."
            fix = "Rank 0 or its launcher has ended. Its log has the cause."
            raise LaunchError(Finding.error("rank-failed-elsewhere", message, fix)) from None

    def leave(self, arrived: int) -> None:
        """After a failure, keep the store up until the ranks that came have read of it."""
        deadline = time.monotonic() + _LINGER_SECONDS
        with contextlib.suppress(RuntimeError):
            left = self._store.add("left", 1)
            while self._server and left < arrived and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                left = self._store.add("left", 0)
        self.close()

    def close(self) -> None:
        self._server = None

    @property
    def _where(self) -> str:
        return f"{self._address}:{self.place.port}"

    def _serve(self, bound: socket.socket) -> Any:
        # Left to itself, the store would listen on every interface.
        bound.listen(self.place.world_size * 2)
        return distributed.TCPStore(
            self._address,
            self.place.port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=bound.detach(),
        )

    def _wait_for_port(self) -> None:
        """torch would retry too, but with a stack trace for each attempt."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                patience = min(self.timeout, _HANDSHAKE_SECONDS)
                socket.create_connection((self._address, self.place.port), patience).close()
                return
            except OSError as error:
                if time.monotonic() > deadline:
                    raise LaunchError(self._unreachable(error)) from None
            time.sleep(_POLL_SECONDS)

    def _unreachable(self, error: OSError) -> Finding:
        return Finding.error(
            "rendezvous-unreachable",
            f"After {self.timeout:g} s, rank {self.place.rank} on {host_name()} had not reached "
            f"rank 0 at {self._where}: {error.strerror or error}.",
            "Check that rank 0 was started, that MASTER_ADDR and MASTER_PORT name it, and that no "
            "firewall is in between.",
        )


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """For calls that may hang and cannot be interrupted. The thread does not hold up an exit."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
