import pytest

from tests.support.interpreter import interpret_on
from tests.support.strict_device import StrictDevice


@pytest.fixture
def gpu():
    return StrictDevice()


@pytest.fixture
def launches(gpu, monkeypatch):
    """The name and grid of each Triton kernel that has run on `gpu`."""
    return interpret_on(gpu, monkeypatch)
