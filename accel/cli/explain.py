"""`accel explain`."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Annotated

import typer

from accel.cli.flags import DisabledPlugins, JsonFlag
from accel.cli.output import console, print_findings, print_json, printable
from accel.doctor.logs.explain import MachineJudge, explain_file, explain_stream
from accel.doctor.logs.ranking import Verdict
from accel.registry.plugins import Registry, load_registry

_Log = Annotated[
    str, typer.Argument(metavar="LOG", help="A log, plain or compressed, or - for standard input.")
]
#: The last line, since the first finding may have left the screen.
_CLOSING = {
    Verdict.CAUSE: "The root cause is the first finding: {code}.",
    Verdict.CANDIDATES: "The log does not prove a cause. The likeliest is the first: {code}.",
    Verdict.CANNOT_TELL: "Cannot tell the cause from this log.",
    Verdict.NO_FAILURE: "No failure found.",
}


def command(
    log: _Log,
    snapshot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Let a saved machine's facts decide.")
    ] = None,
    here: Annotated[bool, typer.Option("--here", help="Let this machine's facts decide.")] = False,
    disable_plugin: DisabledPlugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the root cause in a failure log from any engine.

    Example: docker logs vllm 2>&1 | accel explain -
    """
    registry = load_registry(disable_plugin or ())
    if here and snapshot is not None:
        raise typer.BadParameter("give --here or --snapshot, not both.")
    machine = _machine(registry, snapshot) if here or snapshot is not None else None
    if log == "-":
        explanation = explain_stream(sys.stdin.buffer, "standard input", registry, machine)
    else:
        explanation = explain_file(log, registry, machine)
    if as_json:
        result = {"verdict": explanation.verdict.value, "lines": explanation.lines}
        print_json(result, explanation.findings)
    else:
        print_findings(explanation.findings, stderr=False)
        closing = _CLOSING[explanation.verdict].format(code=explanation.findings[0].code)
        console().print(printable(closing), style="bold", soft_wrap=True)


def _machine(registry: Registry, snapshot: str | None) -> MachineJudge:
    # A log alone needs no probe, and so starts without these.
    from accel.doctor.logs.machine import judge_machine
    from accel.validation.snapshot import load_snapshot

    saved = None if snapshot is None else load_snapshot(Path(snapshot))
    return functools.partial(judge_machine, registry, saved)
