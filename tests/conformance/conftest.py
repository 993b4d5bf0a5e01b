import sys

import pytest

from accel.registry import plugins


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path, for `installing.install`."""
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load.cache_clear()
    yield tmp_path
    plugins._load.cache_clear()
    for path in tmp_path.glob("accel_*.py"):
        sys.modules.pop(path.stem, None)
