"""Sockets of our own. They carry MessagePack, and nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from accel.distributed.place import LOOPBACK, host_name
from accel.spi import AccelError, Finding, InputError, LaunchError

#: What is sent: plain data and records. Records arrive as plain data, for `restore`.
Envelope = dict[str, Any]
_Record = TypeVar("_Record")

_ERRORS = {error.exit_status: error for error in (AccelError, InputError, LaunchError)}
#: Comes before each message on a socket.
_LENGTH = struct.Struct("!I")


class Channel:
    """One end of a connection. Any thread may send; one at a time receives."""

    def __init__(self, connection: socket.socket) -> None:
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self._reader = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Mapping[str, Any] | bytes) -> None:
        """A broken connection is left for the receiving side to notice."""
        data = message if isinstance(message, bytes) else encode(message)
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self, most_bytes: int | None = None) -> Envelope | None:
        """None once the connection has ended, or has carried anything but a message."""
        try:
            (size,) = _LENGTH.unpack(self._reader.read(_LENGTH.size))
            return None if size > (most_bytes or size) else decode(self._reader.read(size))
        except (OSError, ValueError, RecursionError, struct.error, msgspec.DecodeError):
            return None

    def is_readable(self) -> bool:
        """Whether a first message, or the end of the connection, has come."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def close(self) -> None:
        """Also wakes the threads that wait on it."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self.connection.close()


def encode(message: Mapping[str, Any]) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_plain)


def decode(data: bytes) -> Envelope:
    return msgspec.msgpack.decode(data, type=Envelope)


def restore(data: Any, kind: type[_Record]) -> _Record:
    """The records that have arrived as this plain data."""
    return msgspec.convert(data, kind, dec_hook=lambda kind, bounds: kind(*bounds))


def pack_error(error: AccelError) -> Envelope:
    return {"status": error.exit_status, "findings": error.findings}


def unpack_error(data: Mapping[str, Any], findings: list[Finding] | None = None) -> AccelError:
    return _ERRORS[data["status"]](*(findings or unpack_findings(data)))


def unpack_findings(data: Mapping[str, Any]) -> list[Finding]:
    return restore(data["findings"], list[Finding])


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
    """Besides a shard's layers, only a finding's evidence can hold what MessagePack cannot."""
    if isinstance(value, range):
        return value.start, value.stop
    return dict(value) if isinstance(value, Mapping) else str(value)
