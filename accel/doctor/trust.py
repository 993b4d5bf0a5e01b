"""Keeps a stranger's script from choosing what the probes run.

Probes start compilers and load drivers, and variables such as PATH, CC and LD_LIBRARY_PATH say
which. Unless the script is trusted, probes take only those of its values that can name no file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from accel.spi import Finding, Severity

#: Under such a name even a bare word is a program or a folder, as in CC=reboot.
_FILE_VARIABLE = re.compile(
    r"PATH|DIR|HOME|ROOT|PREFIX|FILE|LIB|PLUGIN|DRIVERS|ADAPTER|LAYERS|COMPILER|VENDORS"
    r"|^(CC|CXX|VIRTUAL_ENV)$"
)
#: Words, numbers and lists of them, with no slash, and no dot but a number's.
_SETTING = re.compile(r"(?:[\w,:;=^*!+ -]|(?<=\d)\.(?=\d))*", re.ASCII)


def file_variables(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[str, ...]:
    """The variables that differ, and that could name a program, a library or a folder."""
    return tuple(
        name
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
        and (_FILE_VARIABLE.search(name) or not _SETTING.fullmatch(after.get(name, "")))
    )


def qualified(findings: Iterable[Finding], withheld: Sequence[str]) -> Iterator[Finding]:
    """The findings, and what is in doubt because the probes ran without some of the variables."""
    for finding in findings:
        # A fix names the variables that bear on it. A bad value is a fact that needs no probe.
        cures = [name for name in withheld if re.search(rf"\b{name}\b", str(finding))]
        if cures and finding.severity is Severity.ERROR and finding.code != "env-value-invalid":
            doubt = f"The script's {', '.join(cures)} was not tried, and may cure it."
            message = f"{finding.message.removesuffix('.')}. {doubt}"
            yield replace(finding, severity=Severity.WARNING, message=message)
        else:
            yield finding
    if withheld:
        yield Finding(
            "script-paths-not-tried",
            Severity.SKIPPED,
            f"The probes ran without the script's {', '.join(withheld)}, "
            "which could make them run code of its choosing.",
            {"variables": list(withheld)},
            "If you trust the script, add --trust-script on the machine that will run it.",
        )
