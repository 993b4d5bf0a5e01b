import pytest

from tests.support.compiling import compiling_child


@pytest.fixture(scope="session")
def compiled():
    with compiling_child() as call:
        yield call
