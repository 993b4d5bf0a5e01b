"""`accel doctor` as a user meets it: on snapshots, with scripts, and on this machine."""

import json
import os
import subprocess
import sys

import pytest

from tests.cuda.machines import H100, RTX_4090, V100, driver_804, machine, old_gpu, old_nvcc
from tests.models.real_sizes import DEEPSEEK_V3, PUBLISHED
from tests.validation.machines import GiB, MiB, changed, host

LLAMA_70B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
LLAMA_8B = LLAMA_70B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}


def test_the_old_gpu_case(doctor):
    cause = doctor(old_gpu()).json["findings"][0]
    assert cause["code"] == "gpu-arch-too-old-for-kernel"
    assert cause["evidence"] == {"found": "7.0", "needed": "8.0"}


def test_a_warning_is_no_promise_for_another_engine(doctor):
    assert "1 warning that may yet stop deepspeed" in doctor(old_gpu(), as_json=False).out


def test_the_old_gpu_is_a_blocker_for_the_engine_that_cannot_do_without_those_kernels(doctor):
    outcome = doctor(old_gpu(), "--engine", "mii")
    assert (outcome.status, outcome.codes[0]) == (3, "gpu-arch-too-old-for-kernel")


def test_it_takes_a_serve_command_line_as_it_stands(doctor):
    flags = "--served-model-name m --port 80 --trust-remote-code --max-tokens 5 -tp 2 -pp 2"
    outcome = doctor(machine(H100, H100), *flags.split())
    assert (outcome.codes, outcome.json["launch"]["world_size"]) == (["duplicate-gpu-ranks"], 4)
    assert "--script" in doctor(machine(H100), "--enable-lora").err


@pytest.mark.parametrize("script", ["\n", "#!/bin/sh\n./start_the_real_one\n"])
def test_a_script_with_no_launch_in_it_is_never_green(doctor, script):
    assert doctor(machine(H100), script=script).codes == ["script-empty"]


def test_whole_numbers_in_a_snapshot_may_have_a_point(cli, tmp_path):
    clean = json.dumps(driver_804().to_json())
    results = []
    for text in (clean, json.dumps(json.loads(clean, parse_int=float))):
        (tmp_path / "s.json").write_text(text)
        results.append(cli("doctor", "--snapshot", tmp_path / "s.json", "--json"))
    assert results[0].status == 3
    assert results[0] == results[1]


def test_the_old_nvcc_case(doctor):
    outcome = doctor(old_nvcc())
    assert outcome.status == 0
    assert outcome.codes == ["nvcc-gcc-mismatch", "nvcc-torch-mismatch", "python-differs"]
    for finding in outcome.json["findings"][:2]:
        assert "/usr/bin/nvcc" in finding["message"]
        assert "/usr/bin/python3" in finding["message"]
        assert "no root" in finding["fix"]


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_driver_804_case(doctor, device):
    outcome = doctor(driver_804(), "--device", device)
    assert (outcome.status, outcome.json["ok"]) == (3, False)
    assert outcome.codes == ["forward-compat-804"]


def test_the_pipeline_imbalance_case(doctor):
    node = changed(machine(("NVIDIA L40S", [8, 9], 44)), packages={"vllm": "0.7.2"})
    fp8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    config = DEEPSEEK_V3 | {"quantization_config": fp8}
    flags = ("--engine", "vllm", "--pipeline-parallel-size", "32", "--nodes", "32")
    outcome = doctor(node, *flags, config=config)
    assert (outcome.status, outcome.codes) == (3, ["pipeline-stage-imbalance"])
    cause = outcome.json["findings"][0]
    assert "30 of the 61 layers in stage 31: they take 32" in cause["message"]

    variable, value = cause["fix"].split("`")[1].removeprefix("export ").split("=")
    assert value == ",".join(["2"] * 29 + ["1"] * 3)
    for cured in (changed(node, env={variable: value}), changed(node, packages={"vllm": "0.8.0"})):
        assert "pipeline-stage-imbalance" not in doctor(cured, *flags, config=config).codes


def test_a_partition_through_layers_that_share_a_cache_is_not_weighed(doctor):
    node = changed(machine(H100, H100), env={"VLLM_PP_LAYER_PARTITION": "30,12"})
    outcome = doctor(node, "--engine", "vllm", "-pp", "2", config=PUBLISHED["gemma-4-e4b"])
    assert (outcome.status, outcome.codes) == (0, [])


def test_accel_fits_that_model_on_those_nodes(doctor):
    node = machine(("NVIDIA L40S", [8, 9], 44))
    fp8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    config = DEEPSEEK_V3 | {"quantization_config": fp8}
    outcome = doctor(node, "--pipeline-parallel-size", "32", "--nodes", "32", config=config)
    assert (outcome.status, outcome.json["model"]["max_model_len"]) == (0, 163840)
    too_few = doctor(node, "--pipeline-parallel-size", "8", "--nodes", "8", config=config)
    assert (too_few.status, too_few.codes) == (3, ["weights-do-not-fit"])


def test_heads_that_the_ranks_cannot_share_are_found_for_any_engine(doctor):
    flags = ("--engine", "vllm", "--tensor-parallel-size", "3")
    outcome = doctor(machine(H100, H100, H100), *flags, config=LLAMA_8B)
    assert (outcome.status, outcome.codes) == (3, ["heads-not-divisible-by-tp"])


def test_ranks_that_ray_may_place_elsewhere_do_not_block_a_model(doctor):
    script = "vllm serve -tp 2 -pp 2 --distributed-executor-backend ray"
    outcome = doctor(machine(H100, H100), script=script, config=LLAMA_70B)
    assert (outcome.status, outcome.codes) == (0, ["duplicate-gpu-ranks"])


def test_under_auto_accel_says_what_it_passes_over(doctor):
    outcome = doctor(driver_804(), "--device=auto", "--engine=accel", "--tensor-parallel-size=1")
    assert (outcome.status, outcome.json["device"]) == (0, "cpu:0")
    assert outcome.codes == ["forward-compat-804", "device-chosen"]


def test_every_blocker_comes_in_one_run_with_the_root_cause_first(doctor):
    env = {"NCCL_SOCKET_IFNAME": "ib0", "NCCL_P2P_DISABLE": "1"}
    snapshot = changed(driver_804(), env=env, shm={"total": MiB, "free": MiB})
    findings = doctor(snapshot).json["findings"]
    assert [finding["code"] for finding in findings if finding["severity"] == "error"] == [
        "forward-compat-804",
        "nccl-ifname-matches-nothing",
        "shm-too-small",
    ]


@pytest.mark.parametrize(
    ("card", "config", "flags", "status", "codes"),
    [
        (H100, LLAMA_8B, [], 0, []),
        (H100, LLAMA_70B, [], 3, ["weights-do-not-fit"]),
        (H100, LLAMA_70B, ["--low-bit", "sym_int4", "--max-model-len", "8192"], 0, []),
        (RTX_4090, LLAMA_8B, ["--max-model-len", "131072"], 3, ["kv-cache-too-small"]),
        (
            V100,
            LLAMA_8B,
            ["--max-model-len=4096"],
            0,
            ["gpu-arch-too-old-for-kernel", "bf16-unsupported"],
        ),
        (H100, LLAMA_8B, ["--low-bit", "int3"], 2, ["format-unknown"]),
        (H100, {"model_type": "bert-like"}, [], 2, ["architecture-unknown"]),
        (H100, {"model_type": "mamba"}, ["--engine", "vllm"], 0, ["model-not-checked"]),
    ],
)
def test_a_model_is_fitted_to_the_snapshots_card(doctor, card, config, flags, status, codes):
    outcome = doctor(machine(card, built_for="12.6"), *flags, config=config)
    assert (outcome.status, outcome.codes) == (status, codes)


def test_with_no_device_the_models_own_limits_are_still_checked(doctor):
    too_long = doctor(driver_804(), "--max-model-len", "200000", config=LLAMA_8B)
    assert too_long.codes == ["forward-compat-804", "context-too-long"]
    assert doctor(driver_804(), config=LLAMA_8B).codes == [
        "forward-compat-804",
        "model-not-checked",
    ]


def test_a_script_gives_variables_flags_and_the_line_at_fault(doctor, tmp_path):
    script = (
        f"touch {tmp_path}/ran\n"
        "export NCCL_SOCKET_IFNAME=ib0\n"
        "export NCCL_ALGO=$(pick)\n"
        "vllm serve /models/absent --tensor-parallel-size 2\n"
    )
    outcome = doctor(machine(H100, H100), script=script)
    assert outcome.codes == [
        "nccl-ifname-matches-nothing",
        "model-not-checked",
        "script-not-followed",
    ]
    assert outcome.json["findings"][0]["evidence"]["set_at"] == f"{tmp_path}/launch.sh:2"
    assert not (tmp_path / "ran").exists()
    assert doctor(machine(H100, H100), "--tensor-parallel-size", "1", script=script).status == 0


@pytest.mark.parametrize(
    ("script", "flags", "ranks", "codes"),
    [
        ("torchrun --nproc-per-node 4 train.py", [], (4, 4), ["duplicate-gpu-ranks"]),
        ("torchrun --nnodes 2 --nproc-per-node 2 train.py", [], (4, 2), []),
        ("vllm serve -tp 2 -pp 4", ["--nodes", "4"], (8, 2), []),
        ("CUDA_VISIBLE_DEVICES=1 vllm serve -tp 2", [], (2, 2), ["duplicate-gpu-ranks"]),
        ("vllm serve --device tpu", [], (1, 1), ["setting-not-checked"]),
    ],
)
def test_ranks_are_counted_as_the_launcher_would(doctor, script, flags, ranks, codes):
    outcome = doctor(machine(H100, H100), *flags, script=script)
    launch = outcome.json["launch"]
    assert ((launch["world_size"], launch["local_world_size"]), outcome.codes) == (ranks, codes)


def test_a_container_has_its_own_shm_and_its_image_is_not_vouched_for(doctor):
    four = machine(*[RTX_4090] * 4, peers=False)
    command = "docker run --gpus all {} vllm/vllm-openai:latest --tensor-parallel-size 4"
    small = doctor(four, script=command.format(""))
    assert (small.status, small.codes[0]) == (3, "shm-too-small")
    roomy = doctor(four, script=command.format("--shm-size=2g"))
    assert (roomy.status, roomy.codes) == (0, ["p2p-unsupported", "container-not-inspected"])


def test_a_variable_is_printed_as_text(doctor):
    value = "[bold]\x1b[2J$(reboot)\nerror"
    outcome = doctor(changed(machine(H100), env={"CUDA_VISIBLE_DEVICES": value}), as_json=False)
    assert "[bold]\\x1b[2J$(reboot)" in outcome.err
    assert "\nerror" not in outcome.err
    assert "\x1b" not in outcome.out + outcome.err
    assert outcome.out.endswith("This launch will fail: cuda-visible-devices-hides-gpu.\n")


def test_a_fact_that_the_snapshot_lacks_is_never_green(doctor):
    snapshot = host()
    del snapshot.facts["torch_import"]
    assert "but 1 check could not run" in doctor(snapshot, as_json=False).out
    assert doctor(snapshot).json["complete"] is False


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not JSON"),
        ("[]", "not an Accel snapshot"),
        ('{"format": "accel-snapshot", "version": 99}', "snapshot version 99"),
        ('{"format": "accel-snapshot", "version": "1"}', "not a number"),
        ('{"format": "accel-snapshot", "version": 1, "facts": {}, "env": {"A": 1}}', "env: A"),
        (
            '{"format": "accel-snapshot", "version": 1, "facts": {},'
            ' "launch": {"tensor_parallel_size": 0}}',
            "tensor_parallel_size",
        ),
    ],
)
def test_a_bad_snapshot_is_bad_input(cli, tmp_path, text, complaint):
    (tmp_path / "s.json").write_text(text)
    outcome = cli("doctor", "--snapshot", tmp_path / "s.json")
    assert (outcome.status, complaint in outcome.err) == (2, True)


@pytest.mark.parametrize("fact", sorted(machine(H100).facts))
def test_a_damaged_fact_costs_only_the_checks_that_read_it(doctor, fact):
    outcome = doctor(changed(machine(H100), **{fact: 7}), as_json=False)
    assert outcome.status in (0, 3)
    assert "launch  accel" in outcome.out


def test_a_saved_snapshot_names_nobody_and_gives_the_same_diagnosis(cli, tmp_path, monkeypatch):
    home = tmp_path / "homes" / "ada"
    home.mkdir(parents=True)
    monkeypatch.setattr("socket.gethostname", lambda: "gpu-box7.lab.example")
    for name, value in {
        "HOME": str(home),
        "LOGNAME": "ada",
        "HF_TOKEN": "hf_abcdefghijklmnop",
        "NCCL_DEBUG_FILE": "/scratch/ada/gpu-box7.log",
        "NCCL_COMM_ID": "gpu-box9.lab.example:2950",
        "NCCL_EXTRA": "hf_abcdefghijklmnop https://bob:hunter2@proxy/",
        "CPATH": "/home/carol/include:/mnt/c/Users/Dana Quill/include:/data/erin/include",
        "SUDO_USER": "erin",
        "NCCL_PEER": "10.4.7.21:2950,nvapi-0123456789",
    }.items():
        monkeypatch.setenv(name, value)
    saved = tmp_path / "machine.json"
    here = cli("doctor", "--device", "cpu", "--json", "--save-snapshot", saved)
    assert (here.status, here.json["complete"]) == (0, True)
    assert list(home.iterdir()) == []
    text = saved.read_text()
    for private in ("/ada", "gpu-box", "lab.example", "hf_abc", "hunter2", "carol", str(home)):
        assert private not in text
    for private in ("Quill", "erin/", "10.4.7", "nvapi", "proxy"):
        assert private not in text
    assert "/scratch/USER/HOST.log" in text

    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a probe was run"))
    assert cli("doctor", "--snapshot", saved, "--json").json == here.json


def test_a_user_named_like_a_fact_does_not_change_the_diagnosis(doctor, cli, tmp_path, monkeypatch):
    saved = tmp_path / "saved.json"
    for name in ("nvidia", "cuda", "vllm", "sm"):
        monkeypatch.setenv("LOGNAME", name)
        before = doctor(changed(machine(V100), launch={"engine": "vllm"}), "--save-snapshot", saved)
        after = cli("doctor", "--snapshot", saved, "--disable-plugin", "xpu", "--json")
        assert (after.codes, after.json["launch"]) == (before.codes, before.json["launch"])


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        ("raise OSError('libcudnn.so.9: gone')", 3, "torch-import-failed", "libcudnn.so.9"),
        ("import ctypes; ctypes.string_at(0)", 3, "torch-import-failed", "Segmentation fault"),
        ("import time; time.sleep(60)", 0, "check-skipped", "hung"),
    ],
    ids=["raises", "crashes", "hangs"],
)
def test_it_works_where_torch_does_not(tmp_path, body, status, code, words):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text(body)
    (tmp_path / "config.json").write_text(
        json.dumps(LLAMA_8B | {"num_hidden_layers": 1, "vocab_size": 256})
    )
    program = "import sys; from accel.cli.main import main; sys.exit(main())"
    flags = [tmp_path, "--device=cpu", "--max-model-len=64", "--json"]
    flags += ["--probe-timeout=3"] * (words == "hung")
    result = subprocess.run(
        [sys.executable, "-c", program, "doctor", *flags],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        check=False,
    )
    report = json.loads(result.stdout)
    first = report["findings"][0]
    assert (result.returncode, first["code"], words in first["message"]) == (status, code, True)
    assert report["model"]["weight_bytes"] < GiB
