import pytest

from accel_cpu import library


@pytest.fixture(params=library.load().usable)
def instruction_set(request, monkeypatch):
    """Runs a test once for each instruction set that this CPU has."""
    monkeypatch.setenv(library.CAP_VARIABLE, request.param)
    assert library.load().chosen() == request.param
    return request.param
