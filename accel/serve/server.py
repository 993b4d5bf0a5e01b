"""The listening socket, and the HTTP server's thread."""

from __future__ import annotations

import errno
import ipaddress
import socket
import ssl
import threading
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from accel.serve.options import ServerOptions
from accel.spi import Finding, InputError, LaunchError

_BACKLOG = 2048
#: Longer than clients and proxies keep a connection, so that it is never closed as they reuse it.
_KEEP_ALIVE_SECONDS = 75
#: For the last responses to be written, once their requests have been ended.
_FLUSH_SECONDS = 2.0


class HttpServer:
    """Takes its port when it is made, and serves from a thread while it is entered.

    That leaves the main thread free to load the model and to receive signals.
    """

    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        require_certificate(options)
        self._socket = listen(options.host, options.port)
        host, port = self._socket.getsockname()[:2]
        scheme = "https" if options.ssl_certfile else "http"
        self.url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
        self.is_local = ipaddress.ip_address(host).is_loopback
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # the guard's own has no URL, which can hold a key
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_certfile=options.ssl_certfile,
            ssl_keyfile=options.ssl_keyfile,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), name="accel-http", daemon=True
        )

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def drain(self) -> None:
        """Take no new connection, and stop running once the open requests are answered."""
        self._server.should_exit = True

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self.drain()
        self._thread.join(_FLUSH_SECONDS)
        self._socket.close()


def require_certificate(options: ServerOptions) -> None:
    """uvicorn would read it only in its thread, and ask the terminal for a key's password."""
    chain, key = options.ssl_certfile, options.ssl_keyfile
    if not chain and not key:
        return
    try:
        if chain is None:
            raise OSError("--ssl-certfile is missing")
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
    except OSError as error:
        files = " and ".join(filter(None, (chain, key)))
        message = f"Cannot serve HTTPS with {files}: {error.strerror or error}."
        fix = "Give a PEM certificate chain and its key, which has no password."
        raise InputError(Finding.error("setting-invalid", message, fix)) from None


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        # asyncio turns Nagle's delay off only for a socket that names TCP as its protocol.
        listener = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise _bad_host(host, error) from None
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} on {host} is in use."
            fix = f"Pass another --port, or end the program that `ss -ltnp 'sport = {port}'` shows."
            raise LaunchError(Finding.error("port-in-use", message, fix)) from None
        if error.errno == errno.EACCES:
            message = f"This user may not listen on port {port}."
            fix = "Pass a --port of 1024 or more."
            raise LaunchError(Finding.error("port-forbidden", message, fix)) from None
        raise _bad_host(host, error) from None
    return listener


def _bad_host(host: str, error: Exception) -> InputError:
    message = f"Cannot listen on {host!r}: {getattr(error, 'strerror', None) or error}."
    fix = "Pass --host with an address of this machine, or 0.0.0.0 for all of them."
    return InputError(Finding.error("host-invalid", message, fix))
