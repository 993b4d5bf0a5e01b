"""The program behind `make gpu-check`, which runs here on the CPU backend."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from accel.kernels.reference import reference_kernel
from accel.settings import Settings
from accel.spi import NormProblem
from accel.testing.conformance.subject import find_subject
from accel.testing.gpu_check import __main__ as program
from accel.testing.gpu_check import kernels, speed
from accel.testing.supervisor import Check, Outcome, Status
from tests import plugins

ROOT = Path(__file__).parents[2]
FINE = Check("kernels", "fine", f"{Outcome.__module__}:Outcome", (Status.PASSED, "fine"))
NOT_NEEDED = ("fastapi", "starlette", "uvicorn", "prometheus", "gguf", "ray", "ahocorasick")
TOY_PLUGIN = """
from accel.kernels.portable import portable_kernels
from accel.spi import Backend, Device, Discovery, hookimpl

ACCEL_API_VERSION = 1
HOST = Device(backend="toy", name="toy", torch_device="cpu", total_memory=2**30, free_memory=2**30)
accel_backends = hookimpl(lambda: [Backend(name="toy", discover=lambda facts: Discovery((HOST,)))])
accel_kernels = hookimpl(lambda: portable_kernels("toy"))
"""
EACH_SECTION = """
from accel.testing.conformance.models import check_model
from accel.testing.gpu_check import __main__, kernels, speed

toy = __main__._choose("toy")
speed._LLAMA_8B.update(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=1)
speed._LLAMA_8B.update(num_attention_heads=1, num_key_value_heads=1)
print(kernels.check_op(toy, "gather", "float32").status)
print(check_model(toy, "float32", "sym_int4").status)
print(speed.time_model(toy, None, "float32", "sym_int4").status)
"""


@pytest.fixture(scope="module")
def cpu():
    return program._choose("cpu")


@pytest.mark.parametrize(("seconds", "status", "word"), [(60, 0, "passed"), (0, 1, "NOT RUN")])
def test_a_check_that_did_not_run_is_no_pass(monkeypatch, capsys, seconds, status, word):
    monkeypatch.setattr(program, "_checks", lambda subject, model: [FINE])
    assert program.main(["--device", "cpu", "--seconds", str(seconds)]) == status
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"kernels  fine  {word}")


def test_a_wrong_kernel_fails():
    sound = reference_kernel(NormProblem(dtype="float32", width=1, eps=1), "toy")

    def without_eps(problem, *rest):
        return sound.bind(replace(problem, eps=0), *rest)

    offered = [replace(sound, name="sound"), replace(sound, name="wrong", bind=without_eps)]
    registry = plugins.registry_of(backends=[plugins.toy_backend()], kernels=offered)
    outcome = kernels.check_op(find_subject(Settings(), lambda: registry), "norm", "float32")
    assert outcome.status is Status.FAILED
    assert outcome.detail.startswith("out differs") and "in wrong on" in outcome.detail
    assert "in sound on" not in outcome.detail


def test_a_model_too_large_for_the_device_is_skipped(cpu, monkeypatch):
    monkeypatch.setitem(speed._LLAMA_8B, "vocab_size", 2**30)
    assert speed.time_model(cpu, None, "float32", None).status is Status.SKIPPED


@pytest.fixture
def bare(tmp_path):
    """A checkout, and packages among which Accel and the extras that a GPU box lacks are absent."""
    checkout, packages = tmp_path / "checkout", tmp_path / "packages"
    for folder in ("accel", "plugins", "scripts"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", checkout)
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "accel" not in entry.name and not entry.name.startswith(NOT_NEEDED):
            (packages / entry.name).symlink_to(entry)
    return checkout, packages


def run_python(*arguments, path=()):
    command = [os.path.realpath(sys.executable), "-S", "-P", *arguments]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_it_finds_the_backends_of_a_bare_checkout(bare):
    checkout, packages = bare
    command = checkout / "scripts/gpu_check.py", "--device", "nonesuch"
    found, lacking = run_python(*command, path=[packages]), run_python(*command)
    assert found.returncode == 2 and "cuda, xpu" in found.stderr
    assert lacking.returncode == 3 and "lacks torch" in lacking.stderr


@pytest.mark.full
def test_a_check_of_each_section_runs_in_a_bare_checkout(bare):
    _, packages = bare
    record = packages / "toy-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[accel]\ntoy = toy\n")
    (packages / "toy.py").write_text(TOY_PLUGIN)
    result = run_python("-c", EACH_SECTION, path=bare)
    assert result.stdout.split() == ["passed", "passed", "measured"], result.stderr


@pytest.mark.full
def test_the_whole_program(tmp_path, capsys):
    from tests.tiny import save_llama

    model = save_llama(tmp_path, max_position_embeddings=1024)
    assert program.main(["--device", "cpu", "--model", str(model)]) == 0
    assert capsys.readouterr().out.count(" measured ") == 3
