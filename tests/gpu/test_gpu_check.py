"""The program behind `make gpu-check`, which runs here on the CPU backend."""

from dataclasses import replace

import pytest
import torch
import transformers

from accel.kernels.ops.paged import llama_heads
from accel.kernels.reference import reference_kernel
from accel.settings import Settings
from accel.spi import AttentionProblem, CacheLayout, Finding, NormProblem
from accel.testing.conformance.subject import Subject, find_subject
from accel.testing.gpu_check import __main__ as program
from accel.testing.gpu_check import kernels, shapes, speed
from accel.testing.supervisor import Check, Outcome, Status
from accel_cuda.kernels import kernels as cuda_kernels
from tests import plugins
from tests.gpu.cards import card, registry_of

FINE = Check("kernels", "fine", f"{Outcome.__module__}:Outcome", (Status.PASSED, "fine"))


@pytest.fixture(scope="module")
def cpu():
    return program._choose("cpu")


@pytest.mark.parametrize(("seconds", "status", "word"), [(60, 0, "passed"), (0, 1, "NOT RUN")])
def test_a_check_that_did_not_run_is_no_pass(monkeypatch, capsys, seconds, status, word):
    monkeypatch.setattr(program, "_checks", lambda *arguments: [FINE])
    assert program.main(["--device", "cpu", "--seconds", str(seconds)]) == status
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"kernels  fine  {word}")


def test_the_report_names_the_card_and_nobody(cpu, monkeypatch, tmp_path):
    serial, model = "8680a056-0800-0000-0300", "models/merger-plan"
    device = replace(
        cpu.device, name="Arc A770", identity=serial, details={"uuid": serial, "id": "56a0"}
    )
    detail = f"jdoe on jdoe-desk at 10.1.2.3 cannot read /mnt/acme/weights.bin of {model}"
    trace = 'File "/srv/Jane Doe/env/linear.py", line 3'
    monkeypatch.setenv("USER", "jdoe")
    monkeypatch.setattr("socket.gethostname", lambda: "jdoe-desk")
    monkeypatch.setattr(program, "_choose", lambda name: replace(cpu, device=device))
    monkeypatch.setattr(program, "_checks", lambda *arguments: [FINE])
    failure = Outcome(Status.FAILED, detail, traceback=trace)
    monkeypatch.setattr(program, "_outcomes", lambda *arguments: [failure])
    assert program.main(["--model", model, "--output", str(tmp_path / "report")]) == 1
    report = (tmp_path / "report").read_text()
    assert all(each in report for each in ("Arc A770", "id: 56a0", "FAILED", '"linear.py", line 3'))
    assert not [
        each for each in (serial, "merger", "jdoe", "Jane", "acme", "10.1.") if each in report
    ]


def test_a_report_is_written_where_no_device_works_too(tmp_path):
    assert program.main(["--device", "xpu", "--output", str(tmp_path / "report")]) != 0
    assert "No Intel GPU was found" in (tmp_path / "report").read_text()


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


def test_a_kernel_with_its_own_block_size_is_checked_and_timed(monkeypatch):
    problem = AttentionProblem(**llama_heads("float32") | {"heads": 2, "kv_heads": 1}, scale=0.1)
    layout = CacheLayout(name="own", block_size=64)
    own = replace(reference_kernel(problem, "toy"), name="own", cache=layout)
    registry = plugins.registry_of(backends=[plugins.toy_backend()], kernels=[own])
    subject = find_subject(Settings(), lambda: registry)
    assert kernels.able_kernels(problem, subject) == [(own, replace(problem, block_size=64))]
    monkeypatch.setattr(speed, "_ATTENTION_SHAPES", [(1, 8)])
    assert speed.time_attention(subject, "float32").detail.startswith("own: 1 x 8 tokens")


def test_a_model_too_large_for_the_device_is_skipped(cpu):
    huge = {**shapes.LLAMA_8B, "vocab_size": 2**30}
    assert speed.time_model(cpu, huge, "float32", None).status is Status.SKIPPED


def test_a_machine_that_blocks_triton_fails(gpu):
    blocker = Finding.error("c-compiler-missing", "Triton needs a C compiler.", "Install gcc.")
    outcomes = []
    for device in (card(), card(triton_blocker=blocker.to_json())):
        registry = registry_of(gpu, device, cuda_kernels())
        outcomes.append(
            kernels.check_unblocked(Subject(Settings(), device, lambda r=registry: r), "bfloat16")
        )
    assert [outcome.status for outcome in outcomes] == [Status.PASSED, Status.FAILED]
    assert outcomes[1].detail == str(blocker)


@pytest.mark.parametrize(
    ("shape", "billions"), [(shapes.LLAMA_8B, 8.03), (shapes.QWEN_35B_A3B, 34.66)]
)
def test_the_timed_shapes_have_the_sizes_of_their_models(shape, billions):
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**shape)
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert model.num_parameters() / 1e9 == pytest.approx(billions, abs=0.01)


@pytest.mark.full
def test_the_whole_program(tmp_path, capsys):
    from tests.tiny import save_llama

    model = save_llama(tmp_path, max_position_embeddings=1024)
    assert program.main(["--device", "cpu", "--model", str(model)]) == 0
    assert capsys.readouterr().out.count(" measured ") == 4
