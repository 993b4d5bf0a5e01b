"""Environment validation: probes gather facts as plain data, and rules are evaluated over them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Each probe's result under the probe's name.
Facts = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A function that looks at the machine and returns JSON values. It changes nothing."""

    name: str
    #: `"module:function"`.
    target: str
    #: Run it in a child process, because it loads a driver that may crash or hang.
    isolated: bool = True
    timeout_s: float = 10.0


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Probes, YAML rules and YAML log signatures for one backend, which may be another plugin's."""

    backend: str
    probes: tuple[Probe, ...] = ()
    rule_files: tuple[Path, ...] = ()
    signature_files: tuple[Path, ...] = ()
