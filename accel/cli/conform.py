"""`accel conform`."""

from __future__ import annotations

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from accel.cli.flags import DisabledPlugins, JsonFlag
from accel.cli.output import console, print_findings, print_json, printable
from accel.settings import AUTO, Settings
from accel.spi import AccelError, Finding, InputError
from accel.testing.conformance.report import Report
from accel.testing.conformance.subject import find_subject
from accel.testing.conformance.suite import list_checks, path_of
from accel.testing.supervisor import supervise

#: Long enough for a GPU's compiler to build every kernel of a model.
_CHECK_SECONDS = 300


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"--save-inputs cannot make the folder {path}: {error.strerror}."
        raise InputError(Finding.error("usage", message, "Name one that you can write.")) from None


def command(
    device: Annotated[
        str, typer.Option(metavar="NAME[:N]", envvar="ACCEL_DEVICE", help="The device to check.")
    ] = AUTO,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PARTS", help="Run these checks alone: collectives, linear/nf4."),
    ] = None,
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="OP=NAME", help="Use only this kernel for an op.")
    ] = None,
    disable_plugin: DisabledPlugins = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="CPU threads.")] = None,
    skip_checks: Annotated[
        bool, typer.Option("--skip-checks", help="Run even if a check of the machine fails.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, help="The limit on each check.")
    ] = _CHECK_SECONDS,
    traceback: Annotated[
        bool, typer.Option("--traceback", help="Show where a check raised.")
    ] = False,
    save_inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            writable=True,
            help="Save the tensors on which each kernel fails here.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a backend against the reference, and print what it supports.

    Checks run in a child process, so a kernel that crashes or hangs fails only its own.

    Example: accel conform --device cpu --only attention
    """
    settings = Settings(
        device=device,
        kernel=tuple(kernel or ()),
        disable_plugin=tuple(disable_plugin or ()),
        threads=threads,
        skip_checks=skip_checks,
    )
    subject = find_subject(settings)
    checks, results = list_checks(subject, only or (), save_inputs), []
    if save_inputs:
        _make_folder(save_inputs)
    with console(stderr=True).status("") as progress, closing(supervise(checks, timeout)) as ran:
        for index, check in enumerate(checks, 1):
            progress.update(printable(f"{index} of {len(checks)}: {path_of(check)}"))
            results.append((check, outcome := next(ran)))
            if traceback:
                sys.stderr.write(printable(outcome.traceback))

    report = Report(results)
    findings = [*report.findings(), *subject.findings]
    if as_json:
        print_json({"device": subject.device.label, **report.to_json()}, findings)
    else:
        title = f"{subject.device.label}  {subject.device.name}"
        counts = ", ".join(f"{count} {word}" for word, count in report.counts().items())
        blocks = ([title], report.matrix_lines(), report.other_lines(), [counts])
        print(printable("\n\n".join("\n".join(lines) for lines in blocks if lines)), flush=True)
    print_findings(findings)
    if report.counts()["failed"]:
        raise typer.Exit(AccelError.exit_status)
