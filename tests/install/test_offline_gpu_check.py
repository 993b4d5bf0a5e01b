"""scripts/gpu_check.py from a bare checkout, on a Python that has only part of what Accel needs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.install.environment import ROOT

#: Some releases of transformers' dependencies bring pydantic. A GPU machine need not have it.
NEVER_THERE = {"pydantic"}
TOY_PLUGIN = """
from accel.kernels.portable import portable_kernels
from accel.spi import Backend, Device, Discovery, hookimpl

ACCEL_API_VERSION = 1
HOST = Device(backend="toy", name="toy", torch_device="cpu", total_memory=2**30, free_memory=2**30)
accel_backends = hookimpl(lambda: [Backend(name="toy", discover=lambda facts: Discovery((HOST,)))])
accel_kernels = hookimpl(lambda: portable_kernels("toy"))
"""


def with_requirements(names, but=()):
    """The installed distributions of these names, and all that they require."""
    found, waiting = {}, list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found and name not in but:
            try:
                found[name] = distribution(name)
            except PackageNotFoundError:  # a CUDA build's libraries may have been left out
                continue
            needs = map(Requirement, found[name].requires or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found.values()


class Machine:
    """A checkout, and a Python that sees only the packages that it is given."""

    def __init__(self, folder):
        self.checkout, self.packages = folder / "checkout", folder / "packages"
        for part in ("accel", "plugins", "scripts"):
            built = shutil.ignore_patterns("*.pyc", "*.so")
            shutil.copytree(ROOT / part, self.checkout / part, ignore=built)
        for name in ("pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, self.checkout)
        self.packages.mkdir()

    def give(self, distributions):
        tops = {Path(d.locate_file(file.parts[0])) for d in distributions for file in d.files}
        for top in tops:
            if top.name != "..":
                (self.packages / top.name).symlink_to(top)

    def gpu_check(self, *arguments):
        # A new environment, because the check's children would find this one's packages.
        python = self.checkout.parent / "venv/bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]])
        command = [python, self.checkout / "scripts/gpu_check.py", *arguments]
        variables = {"PYTHONPATH": str(self.packages), "PATH": os.defpath, "OMP_NUM_THREADS": "1"}
        return subprocess.run(
            command, env=variables, cwd=self.checkout, capture_output=True, text=True
        )


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_it_says_what_is_missing_and_how_to_get_it(machine):
    done = machine.gpu_check()
    assert done.returncode == 3 and "Use a Python that has torch" in done.stderr
    machine.give(with_requirements(["torch", "transformers"], but=NEVER_THERE))
    done = machine.gpu_check()
    assert done.returncode == 3
    assert all(word in done.stderr for word in ("msgspec", "pydantic", "scripts/fetch_wheels.py"))


def test_it_finds_the_backends_with_no_wheels_where_nothing_is_missing(machine):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    machine.give(with_requirements(Requirement(each).name for each in project["dependencies"]))
    done = machine.gpu_check("--device", "nonesuch")
    assert done.returncode == 2 and "cuda, xpu" in done.stderr


@pytest.mark.wheel
def test_with_the_wheels_its_children_run_the_engine(machine):
    fetch = machine.checkout / "scripts/fetch_wheels.py"
    version = sysconfig.get_python_version()
    subprocess.run([sys.executable, fetch, "--python-version", version], check=True)
    wheels = list(machine.checkout.glob(f".wheels/{version}/*.whl"))
    assert sum(wheel.stat().st_size for wheel in wheels) < 30e6

    machine.give(with_requirements(["torch", "transformers"], but=NEVER_THERE))
    record = machine.packages / "toy-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[accel]\ntoy = toy\n")
    (machine.packages / "toy.py").write_text(TOY_PLUGIN)
    before = set(machine.packages.iterdir())

    done = machine.gpu_check("--device", "toy", "--only", "models")
    assert done.returncode == 0, done.stderr
    assert any("sym_int4" in row and "passed" in row for row in done.stdout.splitlines())
    assert {path.name for path in set(machine.packages.iterdir()) - before} <= {"__pycache__"}
