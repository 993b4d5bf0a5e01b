"""Each mistake gets one message that names its cause, the right exit status and no traceback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import tiny


@pytest.fixture
def model(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "model")


@pytest.fixture
def refused(cli):
    def check(arguments, status, code, *words):
        outcome = cli("run", *arguments, "--json")
        errors = [found for found in outcome.json["findings"] if found["severity"] == "error"]
        assert (outcome.status, [error["code"] for error in errors]) == (status, [code])
        assert "Traceback" not in outcome.err
        assert errors[0]["fix"]
        for word in words:
            assert word in outcome.err

    return check


@pytest.mark.parametrize(
    "flags, status, code, words",
    [
        ("--device tpu", 2, "device-unknown", ["cpu, cuda, xpu"]),
        ("--device gpu", 2, "device-unknown", ["fix: Choose from: auto"]),
        ("--device cuad", 2, "device-unknown", ["Did you mean cuda"]),
        ("--device cpu:3", 3, "device-index-out-of-range", ["cpu:0"]),
        ("--low-bit int4", 2, "format-unknown", ["Did you mean sym_int4", "sym_int8"]),
        ("--dtype int8", 2, "setting-invalid", ["--dtype", "float16"]),
        ("--temperature -1", 2, "setting-invalid", ["--temperature", "0 or more"]),
        ("--top-p nan", 2, "setting-invalid", ["--top-p"]),
        ("--max-tokens 0", 2, "setting-invalid", ["--max-tokens"]),
        ("--max-tokns 3", 2, "usage", ["--max-tokens"]),
        ("--max-model-len 8", 2, "prompt-too-long", ["--max-model-len"]),
        ("--max-model-len 999", 2, "context-too-long", ["256"]),
        ("--gpu-memory-utilization 1e-6", 3, "weights-do-not-fit", ["--low-bit sym_int4"]),
        ("--max-model-len 200 --kv-cache-tokens 64", 3, "kv-cache-too-small", ["64"]),
        ("--kernel atention=x", 2, "kernel-unknown", ["Did you mean attention"]),
    ],
)
def test_flags(refused, tiny_llama, flags, status, code, words):
    refused([tiny_llama, "hello", *flags.split()], status, code, *words)


@pytest.mark.parametrize(
    "change, code, word",
    [
        ({"model_type": "x", "architectures": ["X"]}, "architecture-unknown", "LlamaForCausalLM"),
        ({"architectures": ["LlamaForTokenClassification"]}, "architecture-unknown", "Token"),
        ({"hidden_act": "relu"}, "model-option-unsupported", "hidden_act"),
        ({"rope_scaling": {"type": "dynamic"}}, "model-option-unsupported", "dynamic"),
        ({"hidden_size": None}, "model-config-invalid", "hidden_size"),
        ({"num_key_value_heads": 3}, "model-config-invalid", "3 KV heads"),
        ({"intermediate_size": 64}, "weights-mismatch-config", "gate_proj"),
        ({"num_hidden_layers": 3}, "weights-missing", "model.layers.2"),
        ({"num_hidden_layers": 1}, "weights-mismatch-config", "model.layers.1"),
        ({"vocab_size": 10**11}, "weights-do-not-fit", "TiB"),
    ],
)
def test_config_json(refused, model, change, code, word):
    path = model / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    refused([model, "hello"], 3 if code == "weights-do-not-fit" else 2, code, word)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("share", [0, 0.9])
def test_a_cut_file(refused, model, name, share):
    os.truncate(model / name, int((model / name).stat().st_size * share))
    refused([model, "hello"], 2, "model-file-damaged", name)


def test_a_missing_shard(refused, tmp_path):
    shard = sorted(tiny.save_llama(tmp_path, max_shard_size="200KB").glob("*.safetensors"))[1]
    shard.unlink()
    refused([tmp_path, "hello"], 2, "weights-missing", shard.name)


def test_nan_in_the_weights(refused, model):
    tensors = {name: t.clone() for name, t in load_file(model / "model.safetensors").items()}
    tensors["model.norm.weight"][5] = torch.nan
    save_file(tensors, model / "model.safetensors")
    refused([model, "hello"], 2, "weights-not-finite", "model.norm.weight")


def test_pickles_and_repository_code_are_never_run(cli, refused, model, tmp_path):
    witness = tmp_path / "ran"
    (model / "custom.py").write_text(f"open({str(witness)!r}, 'w')")
    for name, entry in (("config.json", "AutoConfig"), ("tokenizer_config.json", "AutoTokenizer")):
        content = json.loads((model / name).read_text())
        (model / name).write_text(json.dumps({**content, "auto_map": {entry: "custom.Class"}}))
    assert cli("run", model, "hello", "--max-tokens", 1).status == 0

    (model / "model.safetensors").unlink()
    (model / "pytorch_model.bin").write_bytes(f"cos\nmkdir\n(S'{witness}'\ntR.".encode())
    refused([model, "hello"], 2, "weights-missing", "safetensors only")
    assert not witness.exists()


def test_paths_that_are_no_model(refused, model, tmp_path):
    refused([tmp_path / "absent", "hello"], 2, "model-not-found", "no folder")
    refused([tmp_path, "hello"], 2, "model-not-found", "config.json")
    refused([model / "config.json", "hello"], 2, "model-not-found", "is a file")
    refused([], 2, "model-not-found", "No model")


@pytest.mark.parametrize("prompt", ["", "caf\udce9"])
def test_prompts_that_are_no_text(refused, tiny_llama, prompt):
    refused([tiny_llama, prompt], 2, "prompt-invalid")


def run_with_hub_at(port, home):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "NO_PROXY": "*"}
    command = [sys.executable, "-m", "accel", "run", "some/model", "hello", "--json"]
    done = subprocess.run(command, env={**os.environ, **hub}, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)["findings"][0]["code"]


def test_a_hub_that_cannot_be_reached(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert run_with_hub_at(closed.getsockname()[1], tmp_path) == (3, "hub-unreachable")


def test_a_name_that_the_hub_does_not_know(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            assert run_with_hub_at(server.server_port, tmp_path) == (2, "model-not-found")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        *((command, "--chat-template") for command in ("bench", "plan", "convert", "verify")),
        ("convert", "--speculative-config"),
        ("run", "--tool-call-parser"),
    ],
)
def test_a_command_does_not_take_a_flag_that_it_would_ignore(cli, command, flag):
    outcome = cli(command, "M", flag, "a", "--json")
    assert outcome.codes == ["usage"] and f"No such option: {flag}" in outcome.out
