"""A stranger's script is diagnosed without anything that it names being run."""

import subprocess
import sys

import pytest

from accel.doctor.trust import file_variables
from tests.cuda.machines import H100, driver_804, machine

LIBRARY = """
#include <stdio.h>
__attribute__((constructor)) static void mark(void) { fclose(fopen(MARK, "w")); }
"""


@pytest.fixture
def marks(tmp_path, monkeypatch):
    """A script whose every program and library leaves a file in the folder that is returned."""
    marks, own = tmp_path / "marks", tmp_path / "own"
    for folder in (marks, own / "bin", tmp_path / "torch"):
        folder.mkdir(parents=True)
    for name in ("gcc", "nvcc"):
        (own / "bin" / name).write_text(f"#!/bin/sh\n: > {marks}/{name}\n")
        (own / "bin" / name).chmod(0o755)
    build = ["gcc", "-xc", "-", "-shared", "-fPIC", f'-DMARK="{marks}/libcuda"']
    subprocess.run([*build, "-o", own / "libcuda.so.1"], input=LIBRARY, text=True, check=True)
    (own / "sitecustomize.py").write_text(f"open('{marks}/python', 'w')")
    (tmp_path / "launch.env").write_text(
        f"PATH={own}/bin:$PATH\nCC=gcc\nCUDA_HOME={own}\nLD_LIBRARY_PATH={own}\nPYTHONPATH={own}\n"
        "CUDA_VISIBLE_DEVICES=0\n"
    )
    # A torch that fails at once saves the seconds of an import.
    (tmp_path / "torch" / "__init__.py").write_text("raise OSError('no torch is needed here')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    return marks


@pytest.mark.parametrize(
    ("flags", "ran"), [([], []), (["--trust-script"], ["gcc", "libcuda", "nvcc"])]
)
def test_its_compilers_and_libraries_run_only_if_it_is_trusted(cli, tmp_path, marks, flags, ran):
    script = tmp_path / "launch.env"
    outcome = cli("doctor", "--disable-plugin=xpu", "--script", script, "--json", *flags)
    assert sorted(mark.name for mark in marks.iterdir()) == ran
    assert ("script-paths-not-tried" in outcome.codes) == (not flags)


@pytest.mark.parametrize(
    ("entry", "is_withheld"),
    [
        ("CC=reboot", True),
        ("FI_PROVIDER_PATH=lib", True),
        ("ZE_ENABLE_ALT_DRIVERS=mine", True),
        ("NCCL_NET_PLUGIN=mine", True),
        ("NPU_BACKEND=libmine.so", True),
        ("NPU_BACKEND=a/b", True),
        ("FI_PROVIDER=shm", False),
        ("ZE_AFFINITY_MASK=0.0,1.0", False),
        ("ONEAPI_DEVICE_SELECTOR=level_zero:*;!opencl:*", False),
    ],
)
def test_a_probe_takes_only_values_that_can_name_no_file(entry, is_withheld):
    name, _, value = entry.partition("=")
    assert file_variables({}, {name: value}) == (name,) * is_withheld
    assert file_variables({name: value}, {name: value}) == ()


def test_an_error_that_the_scripts_paths_may_cure_is_no_blocker_and_is_not_green(doctor):
    cure = doctor(driver_804(), script="export LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu")
    assert (cure.status, cure.json["complete"]) == (0, False)
    assert cure.codes == ["forward-compat-804", "script-paths-not-tried"]
    assert doctor(driver_804(), script="export CUDA_HOME=/opt/cuda").status == 3


@pytest.mark.parametrize(
    "line",
    [
        "export PASSWD='two words' X=$(id)",
        'X=$(curl -H "Authorization: Bearer words" api)',
        "X=$(login hf_wordswordswords)",
    ],
)
def test_a_line_that_is_quoted_loses_its_secrets(doctor, line):
    outcome = doctor(machine(H100), script=f"{line}\nexport X", as_json=False)
    assert "text: " in outcome.err
    assert "words" not in outcome.err
