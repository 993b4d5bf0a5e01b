from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.intel import stack


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker("intel")
            # With nothing cached yet, one test may compile for many minutes.
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session", autouse=True)
def unpacked():
    assert (stack.WHEELS / "installed").exists(), "run `make test-intel`, which unpacks the stack"


@pytest.fixture(scope="session")
def child():
    with stack.intel_child() as call:
        yield call


def pytest_terminal_summary(terminalreporter):
    """What the compiler said of the builds, for docs/xpu.md."""
    by_card = defaultdict(list)
    for outcome in ("passed", "failed"):
        for report in terminalreporter.stats.get(outcome, ()):
            for card, builds in (
                value for name, value in report.user_properties if name == "builds"
            ):
                by_card[card] += [(build, report.head_line) for build in builds]
    for card, builds in by_card.items():
        worst, test = max(builds, key=lambda each: each[0].spilled_bytes)
        local_bytes = max(build.local_bytes for build, _ in builds)
        terminalreporter.write_line(
            f"{card}: {len(builds)} builds, {sum(build.registers > 128 for build, _ in builds)} "
            f"with 256 registers; local memory up to {local_bytes} bytes; "
            f"spills up to {worst.spilled_bytes} bytes, in {worst.name} of {test}"
        )
