"""`accel serve`."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from accel.cli.loading import launch_json, launch_text, load_model
from accel.cli.options import JsonFlag, ModelArgument, with_options
from accel.cli.output import console, print_findings, print_json, printable
from accel.serve.options import ServerOptions
from accel.settings import Settings
from accel.spi import AccelError, Finding

if TYPE_CHECKING:
    from accel.serve.server import HttpServer

_POLL_SECONDS = 0.05
_NO_REMOTE_CODE = Finding.info(
    "remote-code-not-run",
    "--trust-remote-code has no effect: no code from a model's repository is ever run.",
)
_OPEN_TO_ALL = Finding.warning(
    "server-unprotected",
    "The server listens beyond this machine and has no API key, so all who reach it can use it.",
    "Set ACCEL_API_KEY, or pass --api-key.",
)


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    settings: Settings,
    options: ServerOptions,
    as_json: JsonFlag = False,
) -> None:
    """Serve OpenAI's API until SIGTERM or Ctrl-C.

    Example: accel serve HuggingFaceTB/SmolLM2-360M-Instruct --low-bit sym_int4 --port 8000
    """
    from accel.api.async_llm import AsyncLLM
    from accel.serve.app import Api
    from accel.serve.server import HttpServer

    names = options.served_model_name or (settings.model or "",)
    api = Api(options, names)
    with HttpServer(api.app, options) as server:
        notices = [_NO_REMOTE_CODE] if options.trust_remote_code else []
        if not server.is_local and options.api_key is None:
            notices.append(_OPEN_TO_ALL)
        print_findings(notices)
        with _handling([signal.SIGTERM], _leave):
            engine = AsyncLLM(
                load_model(settings),
                max_queued=options.max_queued,
                on_failure=lambda failure: print_findings(failure.findings),
            )
        signals: list[int] = []
        with (
            _handling([signal.SIGTERM, signal.SIGINT], signals.append),
            contextlib.closing(engine),
        ):
            launch = {**launch_json(engine.llm), "url": server.url, "served_model_names": names}
            api.open(engine, launch, notices)
            _say(f"{launch_text(engine.llm)}\nServing {', '.join(names)} at {server.url}/v1")
            if as_json:
                print_json(launch, [*notices, *engine.llm.findings])
            _serve(server, signals, options.drain_timeout)
            try:
                engine.check()
            except AccelError as failure:  # it was printed when it happened
                raise typer.Exit(failure.exit_status) from None


def _serve(server: HttpServer, signals: list[int], drain_seconds: float) -> None:
    """Returns after a signal, once the open requests are answered, time is up, or another comes."""
    while server.running and not signals:
        time.sleep(_POLL_SECONDS)
    if not signals:
        print_findings([Finding.error("unexpected-error", "The HTTP server has stopped.")])
        raise typer.Exit(AccelError.exit_status)
    server.drain()
    _say(f"Finishing open requests, for up to {drain_seconds:g} s. Another signal stops at once.")
    deadline = time.monotonic() + drain_seconds
    while server.running and len(signals) == 1 and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    before = [signal.signal(number, lambda caught, frame: handler(caught)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)


def _leave(number: int) -> None:
    """While loading there is nothing to drain. SystemExit passes every `except Exception`."""
    raise SystemExit(0)


def _say(text: str) -> None:
    console(stderr=True).print(printable(text), soft_wrap=True)
