"""One clean environment, outside the checkout, with the built wheel in it."""

import shutil
import sys

import pytest

from tests.install.environment import ROOT, Environment


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("clean"))
    environment.run(sys.executable, "-m", "venv", "venv")
    yield environment
    shutil.rmtree(environment.folder / "venv")  # with torch it takes a gigabyte or more


@pytest.fixture(scope="session")
def wheel(clean):
    clean.run("pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (built,) = clean.folder.glob("dist/*.whl")
    return built


@pytest.fixture(scope="session")
def installed(clean, wheel):
    """The wheel and what it depends on, and so no pytest."""
    clean.install(wheel)
    return clean
