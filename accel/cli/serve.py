"""`accel serve`."""

from __future__ import annotations

import contextlib
import logging
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer

from accel.checkpoints.filenames import CONFIG, SENTENCE_MODULES
from accel.checkpoints.source import open_model
from accel.cli.flags import JsonFlag
from accel.cli.foreign_flags import PASSED_OVER, passed_over_notice
from accel.cli.loading import launch_json, launch_text, load_model
from accel.cli.options import ModelArgument, with_options
from accel.cli.output import console, print_findings, print_json, printable
from accel.serve.options import ServerOptions
from accel.settings import AUTO, Settings
from accel.spi import AccelError, Finding

if TYPE_CHECKING:
    from accel.api.async_llm import AsyncLLM
    from accel.api.embedding import Encoder
    from accel.serve.server import HttpServer

_POLL_SECONDS = 0.05
_WITH_HEAD = re.compile("ForCausalLM|LMHeadModel|ForConditionalGeneration")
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
    context: typer.Context,
    model_name: ModelArgument = None,
    settings: Settings,
    options: ServerOptions,
    as_json: JsonFlag = False,
) -> None:
    """Serve OpenAI's and Anthropic's APIs until SIGTERM or Ctrl-C.

    Example: accel serve HuggingFaceTB/SmolLM2-360M-Instruct --low-bit sym_int4 --port 8000
    """
    from accel.serve.app import Api
    from accel.serve.server import HttpServer

    names = options.served_model_name or (settings.model or "",)
    api = Api(options, names)
    with _access_log(options.access_log), HttpServer(api.app, options) as server:
        notices = [_NO_REMOTE_CODE] if options.trust_remote_code else []
        if passed_over := context.meta[PASSED_OVER]:
            notices.append(passed_over_notice(passed_over))
        if not server.is_local and options.api_key is None:
            notices.append(_OPEN_TO_ALL)
        print_findings(notices)
        with contextlib.ExitStack() as stack:
            with _handling([signal.SIGTERM], _leave):
                model, launch, summary, findings = _load(settings, options, stack)
                launch |= {"url": server.url, "served_model_names": names}
                api.open(model, launch, notices)
            signals: list[int] = []
            with _handling([signal.SIGTERM, signal.SIGINT], signals.append), stack.pop_all():
                _say(f"{summary}\nServing {', '.join(names)} at {server.url}/v1")
                if as_json:
                    print_json(launch, [*notices, *findings])
                _serve(server, signals, options.drain_timeout)
                try:
                    model.check()
                except AccelError as failure:  # it was printed when it happened
                    raise typer.Exit(failure.exit_status) from None


def _load(
    settings: Settings, options: ServerOptions, stack: contextlib.ExitStack
) -> tuple[AsyncLLM | Encoder, dict[str, Any], str, Sequence[Finding]]:
    """The model, its description as JSON and as a line, and its findings."""
    from accel.api.async_llm import AsyncLLM

    if is_encoder(settings, options):
        from accel.integrations.encoder import SentenceEncoder

        encoder = SentenceEncoder(settings, options.pooling, lambda f: print_findings([f]))
        summary = f"{encoder.device.label} | an encoder, for /v1/embeddings"
        return encoder, encoder.describe(), summary, encoder.findings
    engine = AsyncLLM(
        load_model(settings),
        max_queued=options.max_queued,
        on_failure=lambda failure: print_findings(failure.findings),
    )
    stack.callback(engine.close)
    return engine, launch_json(engine.llm), launch_text(engine.llm), engine.llm.findings


def is_encoder(settings: Settings, options: ServerOptions) -> bool:
    """Whether it embeds, and is no causal decoder with a head. The launch reports any error."""
    try:
        source = open_model(settings.model, settings.revision)
        config = source.read_json(CONFIG)
        has_head = _WITH_HEAD.search(str(config.get("architectures") or "ForCausalLM"))
        sees_ahead = config.get("use_bidirectional_attention") or config.get("is_causal") is False
        if has_head and not sees_ahead:
            return False
        return options.pooling != AUTO or source.find(SENTENCE_MODULES) is not None
    except AccelError:
        return False


@contextlib.contextmanager
def _access_log(wanted: bool) -> Iterator[None]:
    from accel.serve.guard import ACCESS_LOG

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    ACCESS_LOG.setLevel(logging.INFO if wanted else logging.WARNING)
    ACCESS_LOG.addHandler(handler)
    try:
        yield
    finally:
        ACCESS_LOG.removeHandler(handler)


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
