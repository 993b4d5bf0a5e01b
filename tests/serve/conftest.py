import pytest

from tests.serve.servers import serving


def pytest_itemcollected(item):
    """The client marks `completions.create` as deprecated."""
    item.add_marker(pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning"))


@pytest.fixture(scope="module")
def server(tiny_llama):
    with serving(tiny_llama) as endpoint:
        yield endpoint
