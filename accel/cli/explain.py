"""`accel explain`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from accel.cli.flags import DisabledPlugins, JsonFlag
from accel.cli.output import console, print_findings, print_json, printable
from accel.doctor.logs.explain import explain_file, explain_stream
from accel.doctor.logs.ranking import Verdict
from accel.registry.plugins import load_registry

_Log = Annotated[
    str, typer.Argument(metavar="LOG", help="A log, plain or compressed, or - for standard input.")
]
#: The last line, since the first finding may have left the screen.
_CLOSING = {
    Verdict.CAUSE: "The root cause is the first finding: {code}.",
    Verdict.CANDIDATES: "Several causes fit. The likeliest is the first: {code}.",
    Verdict.CANNOT_TELL: "Cannot tell the cause from this log.",
    Verdict.NO_FAILURE: "No failure found.",
}


def command(
    log: _Log,
    disable_plugin: DisabledPlugins = None,
    as_json: JsonFlag = False,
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
        closing = _CLOSING[explanation.verdict].format(code=explanation.findings[0].code)
        console().print(printable(closing), style="bold", soft_wrap=True)
