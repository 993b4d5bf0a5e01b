import pytest

from tests.gpu.cards import CUDA_OPS
from tests.support.interpreter import interpret_on
from tests.support.strict_device import StrictDevice


@pytest.fixture
def gpu():
    return StrictDevice(ops=CUDA_OPS)


@pytest.fixture
def launches(gpu, monkeypatch):
    """The name and grid of each Triton kernel that has run on `gpu`."""
    return interpret_on(gpu, monkeypatch)
