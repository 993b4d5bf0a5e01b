"""Accel as it is installed from the wheel, the sdist and a git URL."""

import json
import sys
import tarfile

import pytest

from tests.install.environment import MODEL, QUESTION, ROOT, codes

pytestmark = pytest.mark.wheel

PACKAGES = {"accel", "accel_cpu", "accel_cuda", "accel_xpu"}
LIST_FILES = """
import importlib.metadata, json
print(json.dumps([str(path) for path in importlib.metadata.files("accel-backends")]))
"""


@pytest.fixture(scope="module")
def sdist(clean):
    script = f"import scikit_build_core.build as b; b.build_sdist({str(clean.folder / 'dist')!r})"
    clean.run(sys.executable, "-c", script, cwd=ROOT)
    (built,) = clean.folder.glob("dist/*.tar.gz")
    return built


@pytest.fixture(
    scope="module",
    params=["wheel", *(pytest.param(name, marks=pytest.mark.full) for name in ("sdist", "git"))],
)
def product(request, installed, wheel):
    if request.param == "wheel":
        yield installed
        return
    source = f"git+{ROOT.as_uri()}" if request.param == "git" else request.getfixturevalue("sdist")
    installed.run("pip", "uninstall", "--yes", "accel-backends")
    with installed.removing("accel-backends"):
        installed.install(source)
        yield installed
    installed.install(wheel)


def test_run_answers_on_native_kernels(product):
    answer = product.accel("run", MODEL, *QUESTION, "--device", "cpu", "--strict")
    assert "Paris" in answer["text"]
    assert set(answer["kernels"].values()) == {"native"}


def test_doctor_finds_its_rules(product):
    flags = "--device", "cpu", "--tensor-parallel-size", "2", "--no-rehearse"
    diagnosis = product.accel("doctor", *flags, status=3, GLOO_SOCKET_IFNAME="nonesuch")
    assert codes(diagnosis)[0] == "gloo-wrong-interface"


def test_the_packages_are_installed_with_their_data_and_nothing_else_is(product):
    files = json.loads(product.run("python", "-c", LIST_FILES))
    tops = {name.split("/")[0] for name in files if not name.startswith("..")}
    assert {top for top in tops if not top.endswith(".dist-info")} == PACKAGES
    for name in ("plugins", "tests"):
        product.run("python", "-c", f"import {name}", status=1)
    homes = {ROOT / "accel": ROOT} | {path: path.parent for path in ROOT.glob("plugins/*/accel_*")}
    data = {
        path.relative_to(parent).as_posix()
        for package, parent in homes.items()
        for path in (*package.rglob("*.yaml"), package / "py.typed")
    }
    assert data <= set(files)


def test_the_sdist_can_build_and_test_itself_and_holds_nothing_built(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    needed = {"CMakeLists.txt", "plugins/cpu/csrc/library.c", "Makefile", "constraints.txt"}
    assert needed | {"LICENSE", "tests/conftest.py"} <= names
    assert not [name for name in names if name.endswith((".so", ".pyc")) or ".venv" in name]
