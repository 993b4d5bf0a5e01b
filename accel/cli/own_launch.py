"""Checks one of Accel's own launches with the parser and the listener that the launch would use."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import typer

from accel.cli.main import CONTEXT_SETTINGS, command_class, explained
from accel.cli.options import VARIABLE_PREFIX, with_options
from accel.distributed.place import Place, launched_as_rank
from accel.doctor.scripts import Script
from accel.options import options_of
from accel.planning.launch import LaunchPlan
from accel.serve.options import ServerOptions
from accel.settings import AUTO, RAY, TORCHRUN, Settings
from accel.spi import AccelError, Finding, Severity
from accel.validation.snapshot import Snapshot

_Group = TypeVar("_Group", Settings, ServerOptions)


def parsed_options(arguments: Sequence[str], environ: Mapping[str, str]) -> list[Any]:
    """What `accel run` or `accel serve` would be called with. Raises the AccelError that it would.

    The command itself is not called.
    """
    name, *flags = arguments
    command = importlib.import_module(f"accel.cli.{name}").command.__wrapped__
    given: list[Any] = []

    @functools.wraps(command)
    def record(**options: Any) -> None:
        given.extend(options.values())

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    settings = {**CONTEXT_SETTINGS, "help_option_names": []}
    app.command(name, cls=command_class(name), context_settings=settings)(with_options(record))
    flags = [flag for flag in flags if flag != "--debug"]
    try:
        with _own_variables(environ):
            app(flags, "accel", standalone_mode=False)
    except Exception as error:
        raise explained(error, name) from None
    return given


def overlaid(own: _Group, scripted: Sequence[Any], given: Collection[str]) -> _Group:
    """The script's options of the same group, under those that the doctor was given itself."""
    base = next((group for group in scripted if isinstance(group, type(own))), own)
    kind: Any = type(own)
    options = options_of(kind)
    return replace(
        base,
        **{
            name: getattr(own, name)
            for name, option in options.items()
            if name in given or getattr(own, name) != option.default
        },
    )


def as_parsed(script: Script, settings: Settings) -> Script:
    """The script, with what the command's own parser makes of the flags that it names."""
    names = (script.settings.keys() & options_of(Settings).keys()) - {"model"}
    parsed = {name: getattr(settings, name) for name in names}
    others = {name: script.settings[name] for name in script.settings.keys() - {"quantization"}}
    return replace(script, settings=others | parsed)


@contextlib.contextmanager
def _own_variables(environ: Mapping[str, str]) -> Iterator[None]:
    def install(variables: Mapping[str, str]) -> None:
        for name in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
            del os.environ[name]
        os.environ.update({n: v for n, v in variables.items() if n.startswith(VARIABLE_PREFIX)})

    before = dict(os.environ)
    install(environ)
    try:
        yield
    finally:
        install(before)


def server_findings(options: ServerOptions, is_server: bool) -> tuple[Finding, ...]:
    """Load the certificate, and take the port and give it back.

    A failure is a blocker only if the launch is known to serve.
    """
    from accel.serve.server import listen, require_certificate

    try:
        require_certificate(options)
        listen(options.host, options.port).close()
    except AccelError as error:
        if is_server:
            return error.findings
        return tuple(
            replace(found, severity=Severity.WARNING, message=f"For `serve`: {found.message}")
            for found in error.findings
        )
    return ()


def rank_findings(settings: Settings, script: Script | None) -> tuple[Finding, ...]:
    """What a rank finds wrong with the place that an outside launcher gives it."""
    from accel.engine.executors.launchers import size_mismatch

    chosen = settings.distributed_executor_backend
    environ = script.environment(os.environ) if script else os.environ
    if chosen not in (AUTO, TORCHRUN) or (script and (script.unknown or script.hosts_unknown)):
        return ()
    if script and script.launcher:
        if script.launcher != TORCHRUN or "processes" not in script.settings:
            return ()
        started = int(script.settings["processes"]) * int(script.settings.get("nodes", 1))
        if started == 1 and chosen == AUTO:
            return ()
    elif chosen == TORCHRUN or launched_as_rank(environ):
        try:
            started = Place.from_environ(environ).world_size
        except AccelError as error:
            return error.findings
    else:
        return ()
    mismatch = size_mismatch(started, settings)
    return mismatch.findings if mismatch else ()


def ray_findings(
    settings: Settings, script: Script | None, snapshot: Snapshot
) -> tuple[Finding, ...]:
    """ipex-llm's scripts ask for Ray even on one card."""
    chosen = settings.distributed_executor_backend
    if chosen == AUTO and script:
        chosen = str(script.settings.get("distributed_executor_backend", AUTO))
    packages = snapshot.facts.get("packages")
    if chosen != RAY or not isinstance(packages, dict) or packages.get("ray"):
        return ()
    from accel.engine.executors.launchers import RAY_MISSING

    return (RAY_MISSING,)


def chat_findings(plan: LaunchPlan) -> tuple[Finding, ...]:
    """Load the tokenizer, the chat template and the parsers, as a launch does at its start."""
    from accel.text.chat import ChatFormat
    from accel.text.tokenizer_files import load_tokenizer

    try:
        if tokenizer := load_tokenizer(plan.source, plan.settings.chat_template):
            ChatFormat(tokenizer, plan.settings)
    except AccelError as error:
        return error.findings
    return ()
