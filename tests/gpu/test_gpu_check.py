"""The program behind `make gpu-check`, which runs here on the CPU backend."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import replace
from pathlib import Path

import pytest

from accel.kernels.reference import reference_kernel
from accel.spi import NormProblem
from accel.testing.gpu_check import __main__ as program
from accel.testing.gpu_check import kernels, models, speed
from accel.testing.gpu_check.supervisor import Check, Outcome, Status, supervise
from tests import plugins

ROOT = Path(__file__).parents[2]
FINE = Check("kernels", "fine", f"{Outcome.__module__}:Outcome", (Status.PASSED, "fine"))


@pytest.fixture(scope="module")
def cpu():
    return program._choose("cpu")


def test_it_carries_on_past_an_error_a_crash_and_a_hang():
    broken = [("builtins:int", "x"), ("os:_exit", 7), ("time:sleep", 600)]
    checks = [*(Check("kernels", "", target, (value,)) for target, value in broken), FINE]
    error, crash, hang, fine = supervise(checks, time.monotonic() + 60, each_s=4, workers=2)
    assert {error.status, crash.status, hang.status} == {Status.FAILED}
    assert error.detail.startswith("ValueError") and crash.detail.endswith("status 7")
    assert (hang.detail, fine.status) == ("no result after 4 s", Status.PASSED)


@pytest.mark.parametrize(("seconds", "status", "word"), [(60, 0, "passed"), (0, 1, "NOT RUN")])
def test_a_check_that_did_not_run_is_no_pass(monkeypatch, capsys, seconds, status, word):
    monkeypatch.setattr(program, "_checks", lambda device, model: [FINE])
    assert program.main(["--device", "cpu", "--seconds", str(seconds)]) == status
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"kernels  fine  {word}")


def test_a_wrong_kernel_fails(monkeypatch):
    sound = reference_kernel(NormProblem(dtype="float32", width=1, eps=1), "toy")

    def without_eps(problem, *rest):
        return sound.bind(replace(problem, eps=0), *rest)

    offered = [replace(sound, name="sound"), replace(sound, name="wrong", bind=without_eps)]
    registry = plugins.registry_of(backends=[plugins.toy_backend()], kernels=offered)
    monkeypatch.setattr(kernels, "load_registry", lambda: registry)
    outcome = kernels.check_op(plugins.toy_device(), "norm", "float32")
    assert outcome.status is Status.FAILED
    assert outcome.detail.startswith("2 of 4 cases: wrong: out differs")


def test_models_and_replay_pass_on_a_sound_backend(cpu):
    assert models.check_model(cpu, "float32", "sym_int4").status is Status.PASSED
    assert models.check_model(cpu, "float32", None, "gemma2").status is Status.PASSED
    assert models.check_replay(cpu, "float32").status is Status.PASSED


def test_a_model_that_drifts_fails(cpu, monkeypatch):
    load = models._load
    monkeypatch.setattr(models, "_load", lambda *at, **_: load(*at, low_bit="sym_int8"))
    assert models.check_model(cpu, "float32", None).status is Status.FAILED


def test_a_model_too_large_for_the_device_is_skipped(cpu, monkeypatch):
    monkeypatch.setitem(speed._LLAMA_8B, "vocab_size", 2**30)
    assert speed.time_model(cpu, None, "float32", None).status is Status.SKIPPED


def test_it_finds_the_backends_of_a_bare_checkout(tmp_path):
    """With a Python that has the dependencies and has never heard of Accel."""
    checkout, packages = tmp_path / "checkout", tmp_path / "packages"
    for folder in ("accel", "plugins", "scripts"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", checkout)
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "accel" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    python = os.path.realpath(sys.executable)

    def run(**environment):
        command = [python, "-S", checkout / "scripts/gpu_check.py", "--device", "nonesuch"]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    found, lacking = run(PYTHONPATH=str(packages)), run()
    assert found.returncode == 2 and "cuda, xpu" in found.stderr
    assert lacking.returncode == 3 and "lacks torch" in lacking.stderr


@pytest.mark.full
def test_the_whole_program(tmp_path, capsys):
    from tests.tiny import save_llama

    model = save_llama(tmp_path, max_position_embeddings=1024)
    assert program.main(["--device", "cpu", "--model", str(model)]) == 0
    assert capsys.readouterr().out.count(" measured ") == 3
