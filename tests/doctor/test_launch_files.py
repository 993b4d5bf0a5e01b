"""Compose files, manifests and Dockerfiles, and the device that a launch needs."""

import json

import pytest

from accel.doctor.scripts import read_script
from accel.spi import InputError
from tests.cuda import machines as nvidia
from tests.validation.machines import GiB, changed, host
from tests.xpu import machines as intel

TWO = nvidia.machine(nvidia.A6000, nvidia.A6000)
ARCS = changed(intel.machine(intel.B580, intel.B580), launch={"device": "auto"})
NO_GPU = changed(host(), xpu_cards={"cards": [], "dxg": False, "bus_hidden": False})
TP = "tensor_parallel_size"

COMPOSE = """\
x-common: &common
  shm_size: 2gb
  environment:
    - NCCL_DEBUG=${LEVEL:-WARN}
    - PRICE=$$5
    - PASSED
services:
  proxy:
    image: nginx
  llm:
    <<: *common
    image: vllm/vllm-openai:latest
    command: >
      --model "/models/a b"
      --tensor-parallel-size ${RANKS}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0", "1"], capabilities: [gpu]}
"""
DEPLOYMENT = """\
apiVersion: v1
kind: Service
spec: {ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    spec:
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
      containers:
        - image: vllm/vllm-openai:latest
          command: [sh, -c]
          args: ["vllm serve /models/a --tensor-parallel-size $(RANKS)"]
          env:
            - {name: RANKS, value: "2"}
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
          resources: {limits: {nvidia.com/gpu: 2, memory: 8Gi}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
"""
DOCKERFILE = """\
# syntax=docker/dockerfile:1
ARG TAG=latest
FROM vllm/vllm-openai:${TAG} AS base
ENV RANKS=2 \\
    # a comment between continued lines
    NOTE="a b"
RUN <<END
ENV RANKS=8
END
FROM base
ENV OLD style value
CMD vllm serve /models/a --tensor-parallel-size $RANKS
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, environ=None):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_script(tmp_path / name, environ)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_compose_file(read, encoding):
    read(".env", "RANKS=2\nPASSED=file")
    saved = COMPOSE.replace("\n", "\r\n").encode(encoding)
    script = read("compose.yaml", saved, {"PASSED": "shell"})
    assert script.exports == {"NCCL_DEBUG": "WARN", "PRICE": "$5", "PASSED": "shell"}
    assert (script.engine, script.settings) == ("vllm", {"model": "/models/a b", TP: 2})
    assert (script.container.gpus, script.container.shm_size) == ("device=0,1", 2 * GiB)
    assert script.lines["NCCL_DEBUG"] == 4
    assert "script-windows-text" not in [finding.code for finding in script.findings]


def test_a_variable_that_compose_lacks_is_not_guessed(read):
    script = read("compose.yaml", COMPOSE)
    assert TP not in script.settings
    assert any(TP in item.reason and item.line == 13 for item in script.unfollowed)


def test_a_manifest(read):
    script = read("llm", DEPLOYMENT)
    assert (script.engine, script.settings) == ("vllm", {"model": "/models/a", TP: 2})
    assert (script.container.devices, script.container.shm_size) == (("nvidia.com/gpu=2",), 2 * GiB)
    assert (script.exports, script.unknown) == ({"RANKS": "2"}, ("HF_TOKEN",))


def test_a_dockerfile(read):
    script = read("Containerfile", DOCKERFILE)
    assert script.exports == {"RANKS": "2", "NOTE": "a b", "OLD": "style value"}
    assert (script.container.image, script.settings[TP]) == ("vllm/vllm-openai:latest", 2)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("start.bat", "set A=1", "batch file"),
        ("start", "$env:A = 1", "PowerShell"),
        ("start", "#!/usr/bin/env python\nprint()", "Python"),
        ("llm.service", "[Service]\nExecStart=vllm serve", "systemd"),
        ("config.yaml", "model: a", "neither a compose file"),
        ("pod.yaml", "kind: Pod\nimage: {{ .Values.image }}", "Helm"),
        ("compose.yaml", "services:\n  a: [", "not valid YAML at line 2"),
    ],
)
def test_another_kind_of_file_is_refused_by_name(read, name, text, words):
    with pytest.raises(InputError, match=words):
        read(name, text)


def test_aliases_that_multiply_are_not_followed_to_the_end(read):
    levels = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    script = read("pod.yaml", "apiVersion: v1\nkind: Pod\na0: &a0 [x]\n" + levels)
    assert "reading stopped" in script.unfollowed[0].reason


ARC_COMPOSE = """\
services:
  llm:
    image: intel/llm-scaler-vllm
    devices: [/dev/dri]
    environment: {ZE_AFFINITY_MASK: 5}
"""
ONE_GPU_POD = DEPLOYMENT.replace("gpu: 2", "gpu: 1")
ARC_POD = DEPLOYMENT.replace("nvidia.com/gpu: 2", "gpu.intel.com/xe: 1")
ONE_CARD_IMAGE = DOCKERFILE + "ENV CUDA_VISIBLE_DEVICES=1"


@pytest.mark.parametrize(
    ("machine", "text", "error"),
    [
        (TWO, COMPOSE.replace("${RANKS}", "2"), None),
        (TWO, DEPLOYMENT, None),
        (TWO, DOCKERFILE, None),
        (TWO, ONE_GPU_POD, "duplicate-gpu-ranks"),
        (TWO, DEPLOYMENT.replace("gpu: 2", "gpu: 4"), "too-few-devices"),
        (TWO, ONE_CARD_IMAGE, "duplicate-gpu-ranks"),
        (ARCS, ARC_COMPOSE, "ze-affinity-mask-hides-gpu"),
        (ARCS, ARC_POD, "duplicate-gpu-ranks"),
        (ARCS, "docker run --device /dev/dri/renderD140 image", "device-node-missing"),
        (ARCS, "docker run --gpus all vllm/vllm-openai", "device-absent"),
        (NO_GPU, "docker run --gpus all ollama/ollama", "device-absent"),
        (NO_GPU, "CUDA_VISIBLE_DEVICES=0 vllm serve", "device-absent"),
        (NO_GPU, "CUDA_VISIBLE_DEVICES=0 ollama serve", None),
        (NO_GPU, "docker run vllm/vllm-openai-cpu", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_the_launch_is_judged_on_the_device_that_it_needs(cli, tmp_path, machine, text, error):
    (tmp_path / "machine.json").write_text(json.dumps(machine.to_json()))
    (tmp_path / "launch").write_text(text)
    flags = ("--script", tmp_path / "launch", "--snapshot", tmp_path / "machine.json", "--json")
    result = cli("doctor", *flags).json
    errors = [finding["code"] for finding in result["findings"] if finding["severity"] == "error"]
    assert error in errors if error else not errors, errors


@pytest.mark.parametrize(
    "script", ["vllm serve", "docker run --device /dev/kfd ollama/ollama:rocm"]
)
def test_a_gpu_launch_is_never_passed_on_the_cpu(doctor, script):
    outcome = doctor(host(), script=script)
    assert "device-not-checked" in outcome.codes
    assert (outcome.json["device"], outcome.json["complete"]) == (None, False)
