import contextlib
import os
import signal

import pytest

from tests.distributed.processes import Descendants


@pytest.fixture
def descendants(monkeypatch):
    """The test fails if it leaves a process or a shared-memory file."""
    started = Descendants(monkeypatch)
    try:
        yield started
        started.assert_gone()
    finally:
        for pid in started.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
