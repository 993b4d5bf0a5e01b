"""The program behind `make gpu-check`, which runs here on the CPU backend."""

from dataclasses import replace

import pytest

from accel.kernels.reference import reference_kernel
from accel.settings import Settings
from accel.spi import NormProblem
from accel.testing.conformance.subject import find_subject
from accel.testing.gpu_check import __main__ as program
from accel.testing.gpu_check import kernels, speed
from accel.testing.supervisor import Check, Outcome, Status
from tests import plugins

FINE = Check("kernels", "fine", f"{Outcome.__module__}:Outcome", (Status.PASSED, "fine"))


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


@pytest.mark.full
def test_the_whole_program(tmp_path, capsys):
    from tests.tiny import save_llama

    model = save_llama(tmp_path, max_position_embeddings=1024)
    assert program.main(["--device", "cpu", "--model", str(model)]) == 0
    assert capsys.readouterr().out.count(" measured ") == 3
