"""Turns each check into a pytest item. They run in pytest's process, where --pdb reaches them."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from accel.settings import Settings
from accel.spi import AccelError
from accel.testing.conformance.subject import find_subject
from accel.testing.conformance.suite import list_checks, path_of
from accel.testing.supervisor import Check, Status

MARKER = "accel_conformance"


class Conformance:
    """The plugin that adds a collector for each device to the session."""

    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = list(dict.fromkeys(devices))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        # Before the other plugins' turn, so that -k, -m and --deselect apply to these too.
        for device in self._devices:
            name = f"accel-conformance[{device}]"
            collector = DeviceChecks.from_parent(session, name=name, nodeid=name, device=device)
            items.extend(session.genitems(collector))
        return (yield)


class DeviceChecks(pytest.Collector):
    def __init__(self, *, device: str, **node: Any) -> None:
        super().__init__(**node)
        self._device = device

    def collect(self) -> Iterator[pytest.Item]:
        try:
            subject = find_subject(Settings(device=self._device))
        except AccelError as error:
            raise self.CollectError(str(error)) from None
        for check in list_checks(subject):
            yield CheckItem.from_parent(self, name=path_of(check), check=check)


class CheckItem(pytest.Item):
    def __init__(self, *, check: Check, **node: Any) -> None:
        super().__init__(**node)
        self._check = check
        self.add_marker(MARKER)

    def runtest(self) -> None:
        outcome = self._check.run()
        if outcome.status is Status.SKIPPED:
            pytest.skip(outcome.detail)
        if outcome.status is not Status.PASSED:
            pytest.fail(outcome.detail, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
