"""The entry point: picks the command, and turns every failure into findings and an exit status."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from accel.cli.foreign_flags import VllmCommand
from accel.cli.help import Command, Group, summary
from accel.cli.output import print_findings, print_json
from accel.spi import AccelError, Finding, InputError
from accel.spi.text import exception_text

#: Each is the function `command` in the module of that name.
COMMANDS = (
    "devices",
    "run",
    "serve",
    "bench",
    "plan",
    "doctor",
    "explain",
    "convert",
    "verify",
    "conform",
)
CONTEXT_SETTINGS = {
    "help_option_names": ["-h", "--help"],
    # vLLM takes `--max_model_len` too, so launch lines are copied with it.
    "token_normalize_func": lambda name: name.replace("_", "-"),
}
#: These load a model, which several ranks can share.
_PARALLEL_COMMANDS = ("run", "serve", "bench")

#: At Python's default of 700, imports spend a tenth of their time looking for cycles in vain.
_OBJECTS_A_COLLECTION = 100_000
_INTERRUPTED = 130
_BROKEN_PIPE = 141
#: click's UsageError, which typer does not export and, in its newer releases, has its own copy of.
_UsageError: type[Exception] = typer.BadParameter.__mro__[1]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"accel {version('accel-backends')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One LLM engine on any accelerator. Add --debug to any command to see tracebacks.

    Example: accel run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?"
    """


def build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        cls=Group,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=CONTEXT_SETTINGS,
    )
    app.callback()(_root)
    # Only the command that was asked for is imported, which keeps the quick ones quick.
    for name in arguments[:1] if arguments[0] in COMMANDS else COMMANDS:
        command = importlib.import_module(f"accel.cli.{name}").command
        if _is_rank(name):
            from accel.cli.ranks import as_rank

            command = as_rank(command)
        app.command(name, cls=command_class(name), short_help=summary(command.__doc__))(command)
    return app


def command_class(name: str) -> type[Command]:
    return VllmCommand if name in ("serve", "doctor") else Command


def _is_rank(command: str) -> bool:
    if command not in _PARALLEL_COMMANDS:
        return False
    from accel.distributed.place import launched_as_rank

    return launched_as_rank()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character shows its code, and the answer is not lost.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone. Python flushes stdout once more on exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    if argv is None and sys.argv[1:2] == ["explain"]:
        gc.freeze()  # it holds nothing to close, and collecting at exit is a tenth of its time
    return status


def _run(arguments: list[str]) -> int:
    end_of_flags = arguments.index("--") if "--" in arguments else len(arguments)
    flags = arguments[:end_of_flags]
    arguments = [flag for flag in flags if flag != "--debug"] + arguments[end_of_flags:]
    arguments = arguments or ["--help"]
    try:
        return int(build_app(arguments)(arguments, prog_name="accel", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as error:
        if "--debug" in flags:
            traceback.print_exc()
        failure = explained(error, arguments[0])
    if _is_rank(arguments[0]) and isinstance(failure, InputError):
        from accel.cli.ranks import tell_leader

        tell_leader(failure)
    print_findings(failure.findings)
    if "--json" in flags:
        print_json({}, failure.findings)
    return failure.exit_status


def explained(error: Exception, command: str) -> AccelError:
    if isinstance(error, AccelError):
        return error
    if isinstance(error, _UsageError):
        message = error.format_message()  # type: ignore[attr-defined]
        usage = f"accel {command} --help" if command in COMMANDS else "accel --help"
        return InputError(Finding.error("usage", message, f"See `{usage}`."))
    fix = "Run it again with --debug for the traceback."
    return AccelError(Finding.error("unexpected-error", exception_text(error), fix))
