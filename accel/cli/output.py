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
#: With the blanks before it. A command in backticks is one word, so that it can still be pasted.
_WORD = re.compile(r"\s*(?:`[^`]*`|\S)+")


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


def print_wrapped(out: Console, label: str, text: str, indent: str, style: str = "") -> None:
    """One line, which a terminal gets broken between words. `style` is the label's."""
    from rich.text import Text

    text = printable(text)
    if out.is_terminal:
        text = _wrapped(text, len(label), indent, out.width)
    out.print(Text.assemble((label, style), text.replace("\n", f"\n{indent}")), soft_wrap=True)


def _wrapped(text: str, column: int, indent: str, width: int) -> str:
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for word in _WORD.findall(paragraph):
            if lines[-1] and column + len(lines[-1]) + len(word) > width:
                lines.append(word.lstrip())
                column = len(indent)
            else:
                lines[-1] += word
        column = len(indent)
    return "\n".join(lines)


def print_findings(findings: Iterable[Finding], stderr: bool = True, indent: int = 0) -> None:
    """Each finding with its evidence and fix; an `info` finding without its evidence."""
    out = console(stderr)
    margin = _INDENT * indent
    inner = margin + _INDENT
    for finding in unique(findings):
        label = f"{margin}{finding.severity.value} [{printable(finding.code)}] "
        print_wrapped(out, label, finding.message, inner + _INDENT, _STYLES[finding.severity])
        if finding.severity is not Severity.INFO:
            for key, value in finding.evidence.items():
                _print_evidence(out, inner, key, value)
        if finding.fix:
            label = f"{inner}fix: "
            print_wrapped(out, label, finding.fix, " " * len(label), "green")
        if finding.fix and not indent:
            out.print()


def _print_evidence(out: Console, margin: str, key: str, value: object) -> None:
    label = f"{margin}{printable(key).replace('_', ' ')}:"
    items = list(map(str, value)) if isinstance(value, list | tuple) else None
    if items and any(" " in item for item in items):
        out.print(label, style="dim")
        for item in items:
            print_wrapped(out, margin + _INDENT, item, margin + _INDENT * 3)
    else:
        text = str(value) if items is None else ", ".join(items)
        print_wrapped(out, f"{label} ", text, margin + _INDENT * 2, "dim")
