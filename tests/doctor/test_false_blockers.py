"""Launches that work although they resemble one that fails, and the failing twin of each."""

import pytest

from tests.cuda.machines import A6000, GTX_1050, H100, RTX_4090, V100, failing, machine
from tests.validation.machines import MiB, changed

TWO = machine(H100, H100)
HIDDEN = changed(failing(TWO, 100, visible_devices=""), env={"CUDA_VISIBLE_DEVICES": ""})
SMALL_SHM = changed(machine(*[RTX_4090] * 4, peers=False), shm={"total": MiB, "free": MiB})
BARE = changed(TWO, torch={"cuda": None}, compiler={"cc": None, "builds": False})
DOCKER = "docker run --ipc=host {} vllm/vllm-openai -tp 2"
ETH0 = "--gpus all -e NCCL_SOCKET_IFNAME=eth0"
SGLANG = "python -m sglang.launch_server"
TOO_MANY = ["duplicate-gpu-ranks"]


@pytest.mark.parametrize(
    ("snapshot", "script", "errors"),
    [
        (TWO, "vllm serve -tp 2 -pp 2 --distributed-executor-backend ray", []),
        (TWO, "vllm serve -tp 2 -pp 2 --distributed-executor-backend mp", TOO_MANY),
        (TWO, "vllm serve -dp 4 --data-parallel-size-local 2", []),
        (TWO, "vllm serve -dp 4", TOO_MANY),
        (TWO, f"{SGLANG} --tp 2 --dp 2 --enable-dp-attention", []),
        (TWO, f"{SGLANG} --tp 4 --nnodes $(wc -l <hosts)", []),
        (TWO, "srun torchrun --nproc-per-node 8 train.py", []),
        (TWO, "NCCL_MULTI_RANK_GPU_ENABLE=1 torchrun --nproc-per-node 4 train.py", []),
        (TWO, DOCKER.format(ETH0), []),
        (TWO, DOCKER.format(ETH0 + " --network host"), ["nccl-ifname-matches-nothing"]),
        (TWO, DOCKER.format("--gpus 2"), []),
        (TWO, DOCKER.format("--gpus device=1"), TOO_MANY),
        (HIDDEN, "CUDA_VISIBLE_DEVICES=0 vllm serve", []),
        (HIDDEN, "vllm serve", ["cuda-visible-devices-hides-gpu"]),
        (changed(SMALL_SHM, system={"container": "kubernetes"}), "vllm serve -tp 4", []),
        (changed(SMALL_SHM, system={"container": "docker"}), "vllm serve -tp 4", ["shm-too-small"]),
        (SMALL_SHM, "docker run --gpus all --cap-add SYS_NICE vllm/vllm-openai -tp 4", []),
        (BARE, "ollama serve", []),
        (changed(TWO, torch=None), "./llama-server -ngl 99", []),
        (machine(RTX_4090, V100, built_for="12.6"), "vllm serve --dtype bfloat16", []),
        (
            machine(V100, RTX_4090, built_for="12.6"),
            "vllm serve --dtype bf16",
            ["bf16-unsupported"],
        ),
        (machine(V100, built_for="12.6"), "torchrun train.py --dtype bfloat16", []),
        (machine(GTX_1050, RTX_4090), "accel serve", []),
        (machine(GTX_1050, RTX_4090), "vllm serve", ["gpu-arch-too-old-for-wheel"]),
        (changed(machine(A6000), packages={"sglang": "0.5.3"}), f"{SGLANG} --quantization fp8", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_launch_that_would_fail_is_blocked(doctor, snapshot, script, errors):
    findings = doctor(snapshot, script=script).json["findings"]
    assert [finding["code"] for finding in findings if finding["severity"] == "error"] == errors
    assert "rule-failed" not in [finding["code"] for finding in findings]


def test_the_suggested_interface_is_not_a_containers_bridge(doctor):
    loopback, wired, _ = TWO.facts["interfaces"]
    snapshot = changed(TWO, interfaces=[loopback, wired | {"name": "docker0"}, wired])
    outcome = doctor(snapshot, script="NCCL_SOCKET_IFNAME=ib0 vllm serve -tp 4 --nnodes 2")
    assert "NCCL_SOCKET_IFNAME=ens5" in outcome.json["findings"][0]["fix"]
