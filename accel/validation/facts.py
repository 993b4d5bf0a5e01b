"""The mapping that backends and rules read, whether the machine is at hand or was saved."""

from __future__ import annotations

import copy
import fnmatch
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from accel.spi import Checks, Finding, Rank
from accel.spi.validation import Probe, Stage
from accel.validation.core import CORE_CHECKS
from accel.validation.launch import Launch, world_fact

_PRIVATE_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(?<![A-Z])KEY|APIKEY"
    r"|_ADDR(?!_FAMILY)|HOST_?(ID|NAME)|COMM_ID",
    re.IGNORECASE,
)


def allowed_variables(checks: Iterable[Checks], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that some check asks for, less any whose name suggests a secret or a host."""
    patterns = [pattern for entry in (CORE_CHECKS, *checks) for pattern in entry.variables]
    allowed = re.compile("|".join(map(fnmatch.translate, patterns)))
    return {
        name: value
        for name, value in sorted(environ.items())
        if allowed.match(name) and not _PRIVATE_NAME.search(name)
    }


class MachineFacts(Mapping[str, Any]):
    """`env`, `launch`, each probe's result and each derived fact, all worked out when read."""

    def __init__(self, checks: Iterable[Checks], environ: Mapping[str, str], launch: Launch):
        self.checks = (CORE_CHECKS, *checks)
        self.launch = launch
        self.probes = {probe.name: probe for entry in self.checks for probe in entry.probes}
        self._derived = {fact.name: fact for entry in self.checks for fact in entry.derived}
        self._given: dict[str, Any] = {
            "env": allowed_variables(self.checks, environ),
            "launch": launch.to_fact(),
            "package_patterns": [pattern for entry in self.checks for pattern in entry.packages],
        }
        self._computed: dict[str, Any] = {}

    @abstractmethod
    def _probe_result(self, probe: Probe) -> Any:
        """What the probe returned. Raises ProbeFailed."""

    def start(self, backend: str) -> None:
        """A hint that this backend's facts are about to be read."""

    def __getitem__(self, name: str) -> Any:
        if name in self._given:
            return self._given[name]
        if name in self._derived:
            if name not in self._computed:
                self._computed[name] = self._derived[name].compute(self)
            return self._computed[name]
        probe = self.probes[name]
        return self._probe_result(probe) if probe.when(self) else None

    def __contains__(self, name: object) -> bool:
        return name in self._given or name in self._derived or name in self.probes

    def __iter__(self) -> Iterator[str]:
        return iter((*self._given, *self.probes, *self._derived))

    def __len__(self) -> int:
        return len(self._given) + len(self.probes) + len(self._derived)

    def findings(
        self, backend: str, stages: Collection[Stage] = tuple(Stage), rank: Rank | None = None
    ) -> tuple[Finding, ...]:
        """What the backend's rules at these stages find, root causes first."""
        from accel.validation.evaluation import evaluate  # an absent vendor needs no YAML

        self.start(backend)
        return evaluate(self._seen_by(rank) if rank else self, self.checks, [backend], stages)

    def _seen_by(self, rank: Rank) -> MachineFacts:
        view = copy.copy(self)
        view._computed = {}
        view._given = {
            **self._given,
            "env": allowed_variables(self.checks, rank.environ),
            "launch": self["launch"]
            | world_fact(rank.world_size, rank.local_world_size)
            | {"rank": rank.rank},
        }
        return view
