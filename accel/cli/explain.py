"""`accel explain`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from accel.cli.output import print_findings, print_json
from accel.doctor.logs.explain import explain_file, explain_stream
from accel.registry.plugins import load_registry

_Log = Annotated[
    str, typer.Argument(metavar="LOG", help="A log, plain or compressed, or - for standard input.")
]
#: Importing `cli.options` for this would load every launch setting, and slow the start.
_JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def command(
    log: _Log,
    disable_plugin: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Do not load this plugin.")
    ] = None,
    as_json: _JsonFlag = False,
) -> None:
    """Find the root cause in a failure log from any engine.

    Example: docker logs vllm 2>&1 | accel explain -
    """
    registry = load_registry(disable_plugin or ())
    if log == "-":
        explanation = explain_stream(sys.stdin.buffer, "standard input", registry)
    else:
        explanation = explain_file(log, registry)
    if as_json:
        result = {"verdict": explanation.verdict.value, "lines": explanation.lines}
        print_json(result, explanation.findings)
    else:
        print_findings(explanation.findings, stderr=False)
