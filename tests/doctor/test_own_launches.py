"""The doctor and the launch itself agree, given flags or given a script."""

import shlex
import socket
from dataclasses import replace

import pytest

from accel.cli.own_launch import rank_findings
from accel.doctor.diagnosis import observe
from accel.doctor.scripts import read_script
from accel.settings import Settings
from accel.validation.snapshot import save_snapshot
from tests.validation.machines import host

FULL = pytest.mark.full


def first_error(outcome):
    errors = (found for found in outcome.json["findings"] if found["severity"] == "error")
    return next((found["code"] for found in errors), None)


@pytest.fixture(scope="module")
def observe_once():
    """The real probes, which import torch in a child, once for each device and number of ranks."""
    snapshots = {}

    def remembered(registry, intent, *more):
        key = intent.launch.device, intent.launch.world_size
        if key not in snapshots:
            snapshots[key] = observe(registry, intent, *more)
        return snapshots[key]

    return remembered


@pytest.fixture
def verdicts(cli, tmp_path, monkeypatch, observe_once):
    """The first error of the launch, and of the doctor given its flags or its script."""
    monkeypatch.setattr("accel.cli.doctor.observe", observe_once)

    def run(command, *flags):
        flags = [str(flag) for flag in flags]
        prompt = ["Hello", "--max-tokens", "1"] * (command == "run")
        (tmp_path / "a.sh").write_text(shlex.join(["accel", command, *flags, *prompt]))
        outcomes = (
            cli(command, *flags, *prompt, "--json"),
            cli("doctor", *flags, "--json"),
            cli("doctor", "--script", tmp_path / "a.sh", "--json"),
        )
        return [first_error(outcome) for outcome in outcomes]

    return run


@pytest.mark.parametrize(
    ("flags", "works"),
    [
        ("--low-bit sym_int4", True),
        ("--kernel absent=cpu", False),
        pytest.param("", True, marks=FULL),
        pytest.param("--kv-cache-tokens 999999999999", True, marks=FULL),
        *(
            pytest.param(flags, False, marks=FULL)
            for flags in (
                "--no-such-flag",
                "--dtype float8",
                "--low-bit int3x",
                "--device cpu:9",
                "--device npu",
                "--max-model-len 99999999",
                "--max-model-len -4",
                "--tensor-parallel-size 3",
                "--pipeline-parallel-size 99",
                "--kv-cache-dtype int2",
                "--gpu-memory-utilization 2",
                "--threads 0",
                "--temperature -1",
            )
        ),
    ],
)
def test_run(verdicts, tiny_llama, flags, works):
    launched, *diagnosed = verdicts("run", tiny_llama, *flags.split())
    assert (launched is None) == works
    assert diagnosed == [launched] * 2


@FULL
def test_a_model_that_is_not_there(verdicts, tmp_path):
    assert verdicts("run", tmp_path / "absent") == ["model-not-found"] * 3


def test_a_port_that_is_taken(verdicts, tiny_llama):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        assert (
            verdicts("serve", tiny_llama, "--port", holder.getsockname()[1]) == ["port-in-use"] * 3
        )


@pytest.mark.parametrize(
    ("flags", "works"),
    [
        ("--disable-log-requests --block-size 8 --served-model-name a b --seed 1", True),
        ("--ssl-certfile /absent/chain.pem", False),
        ("--enable-lora", False),
        ("--tool-call-parser absent", False),
        ("--distributed-executor-backend external_launcher", False),
        *(
            pytest.param(flags, True, marks=FULL)
            for flags in (
                "--max-model-len auto --quantization awq -dp 1",
                "--tensor-parallel 1 --max_num_seqs=2 --trust-remote-code",
                "--enable-auto-tool-choice --tool-call-parser hermes",
            )
        ),
        *(
            pytest.param(flags, False, marks=FULL)
            for flags in (
                "--port 70000",
                "--max-n 0",
                "--dtype int3",
                "--quantization int3x",
                "--data-parallel-size 2",
                "--ssl-keyfile /absent/key.pem",
                "--chat-template /absent/template.jinja",
                "--reasoning-parser absent",
                "--default-chat-template-kwargs []",
                """--speculative-config '{"method": "mtp"}'""",
                """--speculative-config '{"method": "draft_model", "model": "/absent"}'""",
                "--allowed-origins [",
            )
        ),
    ],
)
def test_serve(verdicts, tiny_llama, monkeypatch, flags, works):
    monkeypatch.setattr("accel.cli.serve._serve", lambda *arguments: None)
    launched, *diagnosed = verdicts("serve", tiny_llama, "--port", 0, *shlex.split(flags))
    assert (launched is None) == works
    assert diagnosed == [launched] * 2


@pytest.mark.parametrize("text", ["max-model-len: 99999999", "dtype: int3", "no-such-key: 1"])
def test_a_config_file(verdicts, tiny_llama, tmp_path, text):
    (tmp_path / "flags.yaml").write_text(text)
    launched, *diagnosed = verdicts("run", tiny_llama, "--config", tmp_path / "flags.yaml")
    assert launched and diagnosed == [launched] * 2


@pytest.mark.parametrize(
    ("launcher", "code"),
    [
        ("torchrun --nproc-per-node 2 -m accel", "world-size-mismatch"),
        ("torchrun --nproc-per-node 1 -m accel", None),
        ("RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost MASTER_PORT=1 accel", None),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=1 accel", "world-size-mismatch"),
        ("srun accel", None),
    ],
)
def test_the_ranks_that_a_script_starts(tmp_path, launcher, code):
    (tmp_path / "a.sh").write_text(f"{launcher} serve m")
    settings = Settings(distributed_executor_backend="external_launcher")
    found = rank_findings(settings, read_script(tmp_path / "a.sh"))
    assert [finding.code for finding in found] == [code] * bool(code)


@pytest.mark.parametrize("has_ray", [False, True])
def test_a_launch_on_ray_needs_it_installed(cli, tmp_path, has_ray):
    machine, flag = host(), "--distributed-executor-backend=ray"
    packages = machine.facts["packages"] | ({"ray": "2.61.0"} if has_ray else {})
    save_snapshot(replace(machine, facts={**machine.facts, "packages": packages}), tmp_path / "m")
    (tmp_path / "a.sh").write_text(f"vllm serve m --device cpu {flag}")
    for launch in ([flag], ["--script", tmp_path / "a.sh", "--engine", "accel"]):
        outcome = cli("doctor", *launch, "--snapshot", tmp_path / "m", "--json")
        assert first_error(outcome) == (None if has_ray else "ray-unavailable")


@FULL
def test_an_encoder_is_served(verdicts, monkeypatch):
    monkeypatch.setattr("accel.cli.serve._serve", lambda *arguments: None)
    assert verdicts("serve", "sentence-transformers/all-MiniLM-L6-v2", "--port", 0) == [None] * 3


def test_the_doctor_takes_every_flag_of_run_and_serve():
    from typer.main import get_command

    from accel.cli.main import build_app

    commands = get_command(build_app(["--help"])).commands
    flags = {
        name: {flag for each in commands[name].params for flag in each.opts if flag.startswith("-")}
        for name in ("run", "serve", "doctor")
    }
    assert (flags["run"] | flags["serve"]) - flags["doctor"] == set()
