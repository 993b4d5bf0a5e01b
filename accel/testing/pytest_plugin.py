"""The conformance kit as pytest tests: `pytest --accel-device NAME`.

pytest imports this wherever Accel is installed, so it loads nothing more until it is asked to.
"""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("accel").addoption(
        "--accel-device",
        action="append",
        metavar="NAME[:N]",
        help="Add Accel's conformance checks of this device to the tests.",
    )
    parser.addini("accel_devices", "The default of --accel-device.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    if devices := config.getoption("accel_device") or config.getini("accel_devices"):
        from accel.testing.conformance.as_tests import MARKER, Conformance

        config.addinivalue_line("markers", f"{MARKER}: one of Accel's conformance checks")
        config.pluginmanager.register(Conformance(devices))
