"""Sockets of our own. They carry one JSON object a line, and nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import threading
from collections.abc import Mapping
from typing import Any

from accel.distributed.place import LOOPBACK, host_name
from accel.spi import AccelError, Finding, InputError, LaunchError

Message = dict[str, Any]

_ERRORS = {error.exit_status: error for error in (AccelError, InputError, LaunchError)}


class Channel:
    """One end of a connection. Any thread may send; one at a time receives."""

    def __init__(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Mapping[str, Any] | bytes) -> None:
        """A broken connection is left for the receiving side to notice."""
        line = message if isinstance(message, bytes) else encode(message)
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(line)

    def receive(self, most_bytes: int = -1) -> Message | None:
        """None once the connection has ended, or has carried anything but a message."""
        try:
            message = json.loads(self._lines.readline(most_bytes))
        except (OSError, ValueError, RecursionError):
            return None
        return message if isinstance(message, dict) else None

    def has_news(self) -> bool:
        """Whether a first message, or the end of the connection, has come."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def close(self) -> None:
        """Also wakes the threads that wait on it."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self._lines.close()
        self.connection.close()


def encode(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=_plain).encode() + b"\n"


def error_to_json(error: AccelError) -> Message:
    return {"status": error.exit_status, "findings": error.findings}


def error_from_json(data: Mapping[str, Any], findings: list[Finding] | None = None) -> AccelError:
    return _ERRORS[data["status"]](*(findings or findings_from_json(data)))


def findings_from_json(data: Mapping[str, Any]) -> list[Finding]:
    return [Finding.from_json(finding) for finding in data["findings"]]


def bound_socket(spans_hosts: bool, port: int = 0) -> socket.socket:
    """Not yet listening. It is on loopback unless other hosts have to reach it."""
    dual = spans_hosts and socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if dual else socket.AF_INET)
    if dual:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    if port:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind(("" if spans_hosts else LOOPBACK, port))
    except OSError as error:
        bound.close()
        raise LaunchError(
            Finding.error(
                "port-in-use",
                f"Rank 0 on {host_name()} cannot listen on port {port}: {error.strerror}.",
                f"Give every rank another MASTER_PORT, or end what `ss -ltnp sport {port}` shows.",
                port=port,
            )
        ) from None
    return bound


def _plain(value: object) -> object:
    if isinstance(value, Finding):
        return value.to_json()
    return sorted(value) if isinstance(value, set | frozenset) else str(value)
