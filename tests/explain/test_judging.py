"""The log's facts, and the machine's, decide among a message's candidates."""

import json

import pytest

from tests.explain.support import codes, explain, saved_log
from tests.validation.machines import changed, host

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NCCL_FAILS = "RuntimeError: NCCL error: unhandled system error\n"
DEVICE_LOST = "level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)\n"
ERROR_804 = "failed to initialize CUDA: forward compatibility was attempted on non supported HW\n"
OLD_DRIVER = "Driver Version: 535.104  CUDA Version: 12.2\n"
ERROR_35 = "CUDA driver version is insufficient for CUDA runtime version\n"


@pytest.mark.parametrize(
    ("log", "verdict", "first"),
    [
        ("GPU 0: NVIDIA GeForce RTX 5090\n" + NO_KERNEL, "cause", "gpu-arch-too-new-for-wheel"),
        ("GPU 0: Tesla P40\n" + NO_KERNEL, "cause", "gpu-arch-too-old-for-wheel"),
        ("GPU 0: NVIDIA A100-SXM4\n" + NO_KERNEL, "candidates", "kernel-lacks-this-gpu"),
        ("GPU 0: Radeon RX 6700\n" + NO_KERNEL, "cause", "hip-target-not-built"),
        ("tensor_parallel_size=2\n" + DEVICE_LOST, "candidates", "xpu-peer-transfer-fails"),
        ("tensor_parallel_size=1\n" + DEVICE_LOST, "candidates", "xpu-driver-fault"),
        ("ggml_cuda_init: " + ERROR_804, "candidates", "driver-library-mismatch"),
        ("docker run image\n" + ERROR_804, "cause", "forward-compat-804"),
        (ERROR_804 + "Driver/library version mismatch", "cause", "driver-library-mismatch"),
        # No signature compares these versions: the doctor's rule does, once it has both.
        (OLD_DRIVER + "CUDA used to build PyTorch: 13.0\n" + ERROR_35, "cause", "driver-too-old"),
        (OLD_DRIVER + "CUDA used to build PyTorch: 12.1\n" + ERROR_35, "candidates", None),
        (OLD_DRIVER + ERROR_35, "candidates", None),
        ("PyTorch version: 2.9.0+cu128\nValueError: a", "cannot-tell", "cause-unknown"),
        (
            "PyTorch version: 2.9.0+cpu\nValueError: a",
            "candidates",
            "torch-build-lacks-accelerator",
        ),
    ],
)
def test_a_second_clue_decides(log, verdict, first):
    explanation = explain(log)
    assert explanation.verdict == verdict
    assert first in (None, explanation.findings[0].code)


def test_each_candidate_has_its_own_check():
    checks = [finding.evidence["check"] for finding in explain(NCCL_FAILS).findings]
    assert len(set(checks)) == len(checks) == 3


def test_an_error_in_a_later_comment_is_not_the_cause_of_the_first():
    comment = "Same here:\nValueError: Bfloat16 is only supported on GPUs with compute capability 8"
    assert codes(saved_log("old-gpu") + comment)[0] == "gpu-arch-too-old-for-kernel"
    assert explain(NO_KERNEL + comment).verdict == "candidates"


def test_the_first_error_is_quoted_whatever_the_cause():
    (cause,) = explain("KeyError: 'a'\nDuplicate GPU detected").findings
    assert cause.evidence["first_error"] == "1: KeyError: 'a'"


@pytest.mark.parametrize(
    "line",
    [
        "sycl::_V1::exception: it broke",
        "ZE_RESULT_ERROR_OVERLAPPING_REGIONS",
        "ERROR 03-01 09:00:01 [core.py:1] it broke",
        "thread 'main' panicked at src/main.rs:1",
        "worker exited with code 3",
        "ptxas fatal : it broke",
        "CMake Error at CMakeLists.txt:9 (include):",
        "NCCL WARN Cuda failure 'it broke'",
    ],
)
def test_a_failure_in_any_usual_form_is_one(line):
    first = explain(f"INFO starting\n{line}").findings[0]
    assert (first.severity, first.evidence["lines"]) == ("error", [f"2: {line}"])


@pytest.mark.parametrize("line", ["worker exited with code 0", "the critical path", "no error 0"])
def test_words_of_failure_are_not_enough(line):
    assert explain(line).verdict == "no-failure"


@pytest.mark.parametrize(
    ("engine", "flag"),
    [("/vllm/worker/", "--gpu-memory"), ("/sglang/", "--mem-fraction"), ("/torch/", "batches")],
)
def test_the_fix_is_for_the_engine_that_failed(engine, flag):
    log = f'File "{engine}a.py", line 1, in forward\nCUDA out of memory. Tried to allocate 2 GiB'
    assert flag in explain(log).findings[0].fix


def test_a_snapshot_decides_and_gives_its_own_fix(cli, tmp_path):
    log, machine = tmp_path / "log", tmp_path / "machine.json"
    log.write_text("tensor_parallel_size=2\nRuntimeError: Gloo connectFullMesh failed\n")

    def explained(snapshot):
        machine.write_text(json.dumps(snapshot.to_json()))
        done = cli("explain", log, "--snapshot", machine, "--disable-plugin", "xpu", "--json")
        result = json.loads(done.out)
        return result["verdict"], result["findings"][0]

    verdict, first = explained(changed(host(), env={"GLOO_SOCKET_IFNAME": "eth2"}))
    assert (verdict, first["code"]) == ("cause", "gloo-wrong-interface")
    assert '"eth2"' in first["evidence"]["machine"] and "GLOO_SOCKET_IFNAME=lo" in first["fix"]
    verdict, first = explained(host())
    assert (verdict, first["code"]) == ("candidates", "peer-unreachable")


def test_here_probes_this_machine(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    (tmp_path / "log").write_text("ollama world_size=2 tp_size=2\nKeyError: 'a'")
    first = json.loads(cli("explain", tmp_path / "log", "--here", "--json").out)["findings"][0]
    assert first["code"] == "gloo-wrong-interface" and "absent0" in first["message"]


def test_what_else_the_machine_shows_is_offered_even_for_a_hang(cli, tmp_path):
    (tmp_path / "log").write_text("tensor_parallel_size=2\nINFO loading\n")
    machine = changed(host(), env={"GLOO_SOCKET_IFNAME": "eth2"})
    (tmp_path / "machine.json").write_text(json.dumps(machine.to_json()))
    done = cli("explain", tmp_path / "log", "--snapshot", tmp_path / "machine.json", "--json")
    severities = {finding["code"]: finding["severity"] for finding in done.json["findings"]}
    assert (done.json["verdict"], severities["gloo-wrong-interface"]) == ("no-failure", "warning")


@pytest.mark.parametrize(
    ("log", "first"),
    [
        ("ValueError: AWQ is not supported here", "quantization-unsupported"),
        ("ValueError: NewForCausalLM is not supported here", "architecture-unknown"),
        ("TypeError: a batch of 2 is not supported", "feature-unsupported"),
        ("TypeError: 'NoneType' object is not callable", "engine-bug"),
        ("TypeError: f() takes 2 positional arguments", "package-version-conflict"),
        ("TypeError: f() takes 2 positional arguments\n" + NCCL_FAILS, "package-version-conflict"),
        ("TypeError: f() takes 2 positional arguments\n" + DEVICE_LOST, "xpu-driver-fault"),
        ("RuntimeError: it broke\nAttributeError: 'A' has no attribute 'b'", "cause-unknown"),
    ],
)
def test_the_first_exceptions_class_and_wording_count_where_nothing_else_does(log, first):
    explanation = explain(log)
    assert (explanation.findings[0].code, explanation.verdict != "cause") == (first, True)


def raised(path, function, source, exception):
    return f'  File "{path}", line 3, in {function}\n    {source}\n{exception}: it broke\n'


@pytest.mark.parametrize(
    ("log", "first"),
    [
        (raised("/vllm/attention.py", "forward", "attend()", "RuntimeError"), "engine-bug"),
        (raised("/vllm/config.py", "verify", "raise ValueError(", "ValueError"), "setting-invalid"),
        (
            raised("/vllm/models/a.py", "load_weights", "copy()", "RuntimeError"),
            "checkpoint-layout-unknown",
        ),
        (
            raised(r"C:\hf\transformers_modules\a.py", "forward", "f()", "RuntimeError"),
            "package-version-conflict",
        ),
        (
            'File "/vllm/utils.py", line 3, in wait\nRuntimeError: Engine process failed to start',
            "cause-unknown",
        ),
    ],
)
def test_the_last_frame_tells_whose_code_raised_an_unknown_error(log, first):
    explanation = explain(log)
    assert (explanation.findings[0].code, explanation.verdict != "cause") == (first, True)


@pytest.mark.parametrize(
    ("log", "verdict", "first"),
    [
        ("ModuleNotFoundError: No module named 'einops'", "candidates", "package-missing"),
        ("ModuleNotFoundError: No module named 'server'", "candidates", "import-path-wrong"),
        (
            'File "/api/app.py", line 3, in <module>\nModuleNotFoundError: No module named api',
            "candidates",
            "import-path-wrong",
        ),
        ("OSError: Can't load tokenizer for 'a/b'.", "candidates", "model-not-found"),
        ("OSError: Can't load tokenizer for 'a/b-GGUF'.", "candidates", "model-format-wrong"),
        ("Error while deserializing header: HeaderTooLarge", "candidates", "model-file-damaged"),
        (
            "Error while deserializing header: HeaderTooLarge\ndigest mismatch",
            "cause",
            "model-file-damaged",
        ),
    ],
)
def test_a_message_that_other_causes_give_needs_a_second_clue(log, verdict, first):
    explanation = explain(log)
    assert (explanation.verdict, explanation.findings[0].code) == (verdict, first)


def test_a_snapshot_of_an_unknown_engine_is_refused(cli, tmp_path):
    machine = host().to_json()
    machine["launch"]["engine"] = "vlm"
    (tmp_path / "machine.json").write_text(json.dumps(machine))
    (tmp_path / "log").write_text("KeyError: 'a'")
    done = cli("explain", tmp_path / "log", "--snapshot", tmp_path / "machine.json", "--json")
    (finding,) = done.json["findings"]
    assert finding["code"] == "snapshot-invalid" and "one of accel, vllm" in finding["message"]
