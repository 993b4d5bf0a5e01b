"""Messages that no signature knows, all made up for the test, are read by their words."""

import re

import pytest

from accel.doctor.logs.signatures import load_signature_files
from accel.registry.plugins import load_registry
from tests.explain.support import codes, explain, readings, seen_in

READY = "INFO:     Application startup complete.\n"
COMPLAINT = "loader: couldn't bind the socket, port 8080\n"
NO_XPU = "a.py:3: UserWarning: XPU device count is zero!\n"


@pytest.mark.parametrize(
    ("message", "first"),
    [
        ("this mode is not supported", "feature-unsupported"),
        ("no adapter found for /data/adapter", "model-not-found"),
        ("model.bin is incomplete", "model-file-damaged"),
        ("no place for model.layers.0.gate", "checkpoint-layout-unknown"),
        ("Insufficient VRAM for the model", "weights-do-not-fit"),
        ("Insufficient VRAM for the KV cache", "kv-cache-too-small"),
        ("Insufficient host memory", "host-memory-exhausted"),
        ("not enough room in /dev/shm", "shm-too-small"),
        ("query is not correctly aligned", "engine-bug"),
        ("top_k must be at least 1", "setting-invalid"),
        ("make sure you have einops installed", "package-missing"),
        ("peft version 0.3.0 is too old", "package-version-conflict"),
        ("invalid model type 4", "architecture-unknown"),
        ("7 heads can't be split evenly", "heads-not-divisible-by-tp"),
        ("could not reach huggingface.co", "hub-unreachable"),
        ("could not reach localhost", "server-not-listening"),
        ("could not reach the master", "peer-unreachable"),
        ("this kernel needs sm_80", "gpu-arch-too-old-for-kernel"),
        ("please update your NVIDIA driver", "driver-too-old"),
        ("the NVIDIA driver's version differs from NVML's", "driver-library-mismatch"),
        ("ptxas wasn't found", "cuda-toolkit-missing"),
        ("no ROCm support for gfx803", "hip-target-not-built"),
        ("LevelZeroLoaderNotFound", "level-zero-missing"),
        ("this build wants AVX512", "cpu-instruction-missing"),
        ("listen tcp 127.0.0.1:80: bind: Adresse wird schon benutzt", "port-in-use"),
        ("the context is lost\nlibstdc++.so.6(_ZSt10unexpectedv+0x0) [0x75]", "gpu-job-timed-out"),
        ("端口 8000 已被占用", "port-in-use"),
    ],
)
def test_subject_and_predicate_give_candidates_and_never_a_cause(message, first):
    log = f"RuntimeError: {message}"
    assert {sighting.code for sighting in seen_in(log)} == {"error-unrecognised"}
    explanation = explain(log)
    assert (explanation.verdict, explanation.findings[0].code) == ("candidates", first)


def test_every_word_compiles_and_is_used():
    files, _ = load_signature_files(load_registry())
    used = {word for _, reading in readings() for word in reading.says.words}
    words = {name: re.compile(word) for file in files for name, word in file.words.items()}
    assert words.keys() - used == {"failure", "harmless", "progress"}
    assert len(words) == sum(len(file.words) for file in files)


def test_folders_and_prefixes_are_not_read():
    log = "(Worker pid=3) [proxy.py:9] ValueError: /data/proxy/awq/certificate/a.txt: it broke"
    assert codes(log) == ["cause-unknown"]


@pytest.mark.parametrize(
    "log",
    [
        COMPLAINT,
        READY + COMPLAINT,
        "INFO loading\nWARNING the handle is invalid\n",
        "worker: exited with status 7\nbye\n",
        "模型加载失败\n",
        "a healthy line\n" * 20_000 + COMPLAINT,
    ],
    ids=lambda log: log[-20:],
)
def test_a_log_that_ends_on_a_complaint_is_not_called_healthy(log):
    assert explain(log).verdict in ("candidates", "cannot-tell")


def test_a_complaint_alone_is_quoted_in_a_warning():
    (finding,) = explain("starting\n" + COMPLAINT).findings
    assert (finding.code, finding.severity) == ("port-in-use", "warning")
    assert finding.evidence["lines"] == [f"2: {COMPLAINT.strip()}"]


@pytest.mark.parametrize(
    "log",
    [
        COMPLAINT + READY,
        COMPLAINT + "decoded 64 tokens, 41.2 tokens/s\n",
        COMPLAINT + "a healthy line\n" * 100,
        READY + "WARNING:  Invalid HTTP request received.\n",
        "cannot use the pinned buffer, using pageable memory instead\n",
        "INFO request 1, prompt: 'why is my driver missing?'\n",
        "12 passed, 0 failed\n",
        "E0000 00:00:17 cuda_dnn.cc:83] Unable to register cuDNN factory: it has one already\n",
    ],
    ids=lambda log: log[-20:],
)
def test_a_complaint_that_the_program_outlived_is_no_failure(log):
    assert explain(log).verdict == "no-failure"


@pytest.mark.parametrize("ending", ["", "Segmentation fault (core dumped)\n"])
def test_a_known_warning_counts_where_the_log_ends_or_crashes_after_it(ending):
    explanation = explain(NO_XPU + ending)
    assert (explanation.verdict, codes(NO_XPU + ending)[0]) == (
        "candidates",
        "render-group-missing",
    )


def test_a_known_warning_does_not_outweigh_an_exception():
    assert codes(NO_XPU + "TypeError: 'NoneType' object is not callable")[0] == "engine-bug"


def test_the_line_behind_a_relayed_failure_comes_first():
    relayed = "common_init: failed to load model from 'a.gguf'\n"
    assert codes(relayed)[0] == "model-not-found"
    assert codes("gguf: cannot read the file: access denied\n" + relayed)[0] == "filesystem-denied"


def test_a_hint_does_not_rule_out_the_failures_other_causes():
    log = "WARNING /dev/shm has only 67108864 bytes available\nNCCL error: unhandled system error"
    explanation = explain(log)
    assert (explanation.verdict, codes(log)[:2]) == (
        "candidates",
        ["shm-too-small", "nccl-wrong-interface"],
    )
