import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from accel_xpu import cards
from tests.xpu.hosts import Host, build_driver

_INTEL_PREFIXES = ("CCL_", "FI_", "ZE_", "ONEAPI_", "SYCL_", "UR_", "I_MPI_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "stand_in_driver" in getattr(item, "fixturenames", ()):
            item.add_marker("system")


@pytest.fixture(autouse=True)
def no_intel_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith(_INTEL_PREFIXES)]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def stand_in_driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("level-zero"))


@pytest.fixture
def host(stand_in_driver, monkeypatch):
    """A host with a torch for XPU and no GPU yet."""
    # Not under tmp_path, which other users may not enter: one test looks as another user.
    root = Path(tempfile.mkdtemp(prefix="accel-xpu-"))
    root.chmod(0o755)
    host = Host(root, stand_in_driver, monkeypatch)
    host.install_torch()
    monkeypatch.setattr(cards, "ROOT", root)
    monkeypatch.syspath_prepend(host.site)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    yield host
    shutil.rmtree(root)
