"""Prints results to stdout and findings to stderr. Text is never read as markup or control."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from accel.spi import Finding, Severity
from accel.spi.findings import unique

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {
    Severity.ERROR: "bold red",
    Severity.WARNING: "bold yellow",
    Severity.INFO: "cyan",
    Severity.SKIPPED: "magenta",
}
#: Terminal control other than tab and line feed, the marks that reorder text, and lone surrogates.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INDENT = "  "


def printable(text: object) -> str:
    """The text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(result: Mapping[str, Any], findings: Iterable[Finding]) -> None:
    """The one object that `--json` puts on stdout."""
    listed = [finding.to_json() for finding in unique(findings)]
    json.dump({**result, "findings": listed}, sys.stdout, indent=2, default=str)
    print(flush=True)


def print_findings(findings: Iterable[Finding], stderr: bool = True, indent: int = 0) -> None:
    """Each finding with its evidence and fix; an `info` finding without its evidence."""
    from rich.text import Text

    out = console(stderr)
    margin = _INDENT * indent

    def detail(label: str, value: object, style: str) -> None:
        # The terminal wraps these lines, so that a command in them can still be pasted.
        lines = printable(value).replace("\n", f"\n{margin}{_INDENT * 2}")
        label = f"{margin}{_INDENT}{printable(label)}: "
        out.print(Text.assemble((label, style), lines), soft_wrap=True)

    for finding in unique(findings):
        label = f"{margin}{finding.severity.value} [{printable(finding.code)}] "
        heading = Text.assemble((label, _STYLES[finding.severity]), printable(finding.message))
        out.print(heading, soft_wrap=True)
        if finding.severity is not Severity.INFO:
            for key, value in finding.evidence.items():
                detail(key, _evidence_text(value), "dim")
        if finding.fix:
            detail("fix", finding.fix, "green")
        if finding.evidence and finding.severity is not Severity.INFO and not indent:
            out.print()


def _evidence_text(value: object) -> str:
    if isinstance(value, list | tuple):
        items = [str(item) for item in value]
        if any(" " in item for item in items):
            return "".join(f"\n{item}" for item in items)
        return ", ".join(items)
    return str(value)
