"""Runs probes, each when its facts are first read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from accel.spi import Checks, lazy


class LiveFacts(Mapping[str, Any]):
    """This machine's facts."""

    def __init__(self, checks: Iterable[Checks]) -> None:
        self._probes = {probe.name: probe for entry in checks for probe in entry.probes}
        self._results: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._results:
            self._results[name] = lazy(self._probes[name].target)()
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._probes)

    def __len__(self) -> int:
        return len(self._probes)
