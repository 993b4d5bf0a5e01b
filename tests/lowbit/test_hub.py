"""Hub models, through the real client and its cache, against a hub on loopback."""

import hashlib
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants

from accel import LLM, LaunchError, optimize_model, save_low_bit
from accel.checkpoints.source import open_model
from tests import tiny
from tests.lowbit.models import FIXTURES, changed_copy, refusal
from tests.lowbit.test_gguf import LLAMA, rewritten

NAME, COMMIT = "owner/model", "c0ffee" + "0" * 34
OTHER_COMMIT = "beef" + "0" * 36
RUN = "hi", "--max-tokens", 4, "--device", "cpu", "--json"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, route = self.server, self.path.partition("?")[0]
        asked = re.search(r"/(?:resolve|tree|revision)/([^/]+)/?(.*)", route)
        revision, filename = map(unquote, asked.groups()) if asked else ("main", "")
        commit = {"main": hub.main, "v2": OTHER_COMMIT}.get(revision, revision)
        folder = {COMMIT: hub.model, OTHER_COMMIT: hub.other}.get(commit)
        path, headers = folder and folder / filename, {"X-Repo-Commit": commit}
        if folder is None:
            status, body, headers = 404, b"", {"X-Error-Code": "RevisionNotFound"}
        elif "/tree/" in route:
            sizes = {f: f.stat().st_size for f in folder.rglob("*") if f.is_file()}
            listed = [
                {"type": "file", "path": str(f.relative_to(folder)), "size": size, "oid": "0"}
                for f, size in sizes.items()
            ]
            status, body = 200, json.dumps(listed).encode()
        elif route.startswith("/api/"):
            status, body = 200, json.dumps({"id": NAME, "sha": commit}).encode()
        elif path.is_file() and path.name not in hub.withheld:
            status, body = 200, path.read_bytes()
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if asked and not hub.is_mirror:
                status, body = 206, body[int(asked[1]) : int(asked[2]) + 1]
        else:
            status, body = 404, b""
            headers = {} if hub.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny_llama, tmp_path, monkeypatch):
    """It serves `hub.model`, whose every token ends an answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model = shutil.copytree(tiny_llama, tmp_path / "served")
        ends = {"eos_token_id": list(range(tiny.VOCAB_SIZE))}
        (server.model / "generation_config.json").write_text(json.dumps(ends))
        server.other = tmp_path / "served as v2"
        server.main, server.is_mirror, server.withheld = COMMIT, False, ()
        server.cached = tmp_path / "cache" / "models--owner--model" / "snapshots" / COMMIT
        server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "*")
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


def tokens(cli):
    outcome = cli("run", NAME, *RUN)
    assert outcome.status == 0
    return outcome.json["prompt_tokens"], outcome.json["token_ids"]


@pytest.mark.parametrize(
    "filename",
    ["generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"],
)
def test_a_partly_cached_model_is_completed_or_refused(filename, hub, cli, tmp_path):
    whole = tokens(cli)
    assert len(whole[1]) == 1
    (hub.cached / filename).unlink()
    assert tokens(cli) == whole

    assert cli("convert", NAME, tmp_path / "whole").status == 0
    (hub.cached / filename).unlink()
    hub.go_offline()
    for outcome in cli("run", NAME, *RUN), cli("convert", NAME, tmp_path / "out", "--json"):
        assert (outcome.status, outcome.codes[-1]) == (3, "hub-unreachable")
        assert filename in outcome.json["findings"][-1]["message"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("filled_by", ["a run", "a run through a mirror", "hf download"])
def test_a_whole_model_runs_offline_without_the_files_that_it_never_had(filled_by, hub, cli):
    (hub.model / "generation_config.json").unlink()
    hub.is_mirror = "mirror" in filled_by
    huggingface_hub.snapshot_download(NAME) if filled_by == "hf download" else tokens(cli)
    hub.go_offline()
    assert len(tokens(cli)[1]) == 4


def test_the_caches_files_are_inputs_however_they_are_reached(hub, cli, tmp_path):
    huggingface_hub.snapshot_download(NAME)
    hub.go_offline()
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    optimize_model(model, device="cpu")
    blobs, view = hub.cached.parents[1] / "blobs", tmp_path / "view"
    shutil.copytree(
        hub.cached, view, copy_function=lambda old, new: os.link(Path(old).resolve(), new)
    )
    for out in (hub.cached, blobs, view):
        assert cli("convert", NAME, out, "--overwrite", "--json").codes == ["output-is-input"]
        assert refusal(save_low_bit, model, out, overwrite=True).code == "output-is-input"


def test_a_404_for_a_file_that_the_hub_lists_is_no_absence(hub):
    hub.is_mirror, hub.withheld = True, ["generation_config.json"]
    with pytest.raises(LaunchError, match="does not deliver"):
        open_model(NAME).read_json("generation_config.json")


def test_only_floating_point_weights_make_the_formats_file_needless(hub):
    for filename in ("config.json", "model.safetensors"):  # as transformers fills the cache
        huggingface_hub.hf_hub_download(NAME, filename)
    hub.go_offline()
    assert open_model(NAME).storage().usual is None

    def to_fp8(tensors):
        name = "model.layers.0.mlp.up_proj.weight"
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)

    changed_copy(hub.model, hub.cached, tensors=to_fp8)
    with pytest.raises(LaunchError, match="cannot be reached"):
        open_model(NAME).storage()


def test_autogptqs_own_config_is_fetched(hub):
    section = {}
    changed_copy(
        FIXTURES / "gptq", hub.model, lambda c: section.update(c.pop("quantization_config"))
    )
    (hub.model / "quantize_config.json").write_text(json.dumps(section))
    assert open_model(NAME).storage().label == "GPTQ"


def declare(folder, algorithm):
    settings = {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8"}
    content = {"producer": {"name": "modelopt"}, "quantization": settings}
    (folder / "hf_quant_config.json").write_text(json.dumps(content))


@pytest.mark.parametrize("command", ["plan", "doctor", "run"])
def test_a_kind_of_modelopt_is_refused_by_name_before_its_weights_are_fetched(command, hub, cli):
    declare(hub.model, "W4A8_AWQ")
    for model in (NAME, hub.model):
        outcome = cli(command, model, *(RUN if command == "run" else RUN[-3:]))
        finding = outcome.json["findings"][outcome.codes.index("checkpoint-format-unsupported")]
        assert outcome.status == 2 and "ModelOpt W4A8_AWQ" in finding["message"]
    assert not (hub.cached / "model.safetensors").exists()


def test_modelopt_is_refused_on_the_way_through_transformers(cli, tiny_llama, tmp_path):
    foreign = {"model_type": "olmo", "architectures": ["OlmoForCausalLM"]}
    declare(changed_copy(tiny_llama, tmp_path, lambda config: config.update(foreign)), "FP8")
    outcome = cli("run", tmp_path, *RUN)
    assert outcome.status == 2
    assert "ModelOpt fp8_e4m3 in olmo" in outcome.json["findings"][-1]["message"]


def test_scales_for_the_cache_alone_leave_a_model_plain(tiny_llama, tmp_path):
    declare(changed_copy(tiny_llama, tmp_path), None)
    assert open_model(str(tmp_path)).storage().usual is None


def test_a_broken_link_is_no_absence(tiny_llama, tmp_path):
    path = changed_copy(tiny_llama, tmp_path) / "generation_config.json"
    path.unlink()
    path.symlink_to("../../blobs/gone")
    assert "blobs/gone" in refusal(open_model(str(tmp_path)).read_json, path.name).message


def serve_gguf(folder):
    """As people publish them: several sizes, one in parts, a vision tower and a config."""
    shutil.rmtree(folder)
    (folder / "Q8_0").mkdir(parents=True)
    for name in ("m-Q4_K_M", "m-UD-Q4_K_M", "m-F16", "m-BF16", "mmproj-F16"):
        shutil.copy(LLAMA, folder / f"{name}.gguf")
    os.truncate(folder / "m-BF16.gguf", 3 * 2**30)
    rewritten(folder / "Q8_0" / "m-Q8_0.gguf", split_max_tensors=20)
    (folder / "config.json").write_text("{}")
    (folder / ".gitattributes").touch()


PARTS = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    "name, files",
    [
        ("owner/m-GGUF:Q4_K_M", ["m-Q4_K_M.gguf"]),
        ("hf.co/owner/m-GGUF:ud-q4_k_m", ["m-UD-Q4_K_M.gguf"]),
        ("owner/m:F16", ["m-F16.gguf"]),
        ("https://huggingface.co/owner/m:Q8_0", PARTS),
        ("https://huggingface.co/owner/m/tree/main/Q8_0", PARTS),
        (f"https://huggingface.co/owner/m/blob/main/Q8_0/{PARTS[1]}", PARTS),
        ("https://huggingface.co/owner/m/resolve/main/m-F16.gguf?download=true", ["m-F16.gguf"]),
        ("owner/m/m-F16.gguf", ["m-F16.gguf"]),
    ],
)
def test_a_name_picks_one_gguf_model_and_then_works_offline(name, files, hub, tmp_path):
    serve_gguf(hub.model)
    assert [path.name for path in open_model(name).own_files()] == files
    assert sorted(path.name for path in (tmp_path / "cache").rglob("*.gguf")) == files
    hub.go_offline()
    assert [path.name for path in open_model(name).own_files()] == files


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("tag", ["Q4_K_M", "Q8_0"])
def test_a_gguf_model_is_planned_from_its_header(tag, is_mirror, hub, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("accel.checkpoints.gguf.header._FETCHED_BYTES", (100, 1000, 2**20))
    serve_gguf(hub.model)
    hub.is_mirror, name = is_mirror, f"{NAME}:{tag}"

    def described():
        plan = cli("plan", name, "--devices", "1x3GiB", "--json").json
        return plan["stages"], open_model(name).read_json("config.json")

    before = described()
    assert not list((tmp_path / "cache").rglob("*.gguf"))
    assert cli("run", name, *RUN).json["token_ids"] == cli("run", LLAMA, *RUN).json["token_ids"]
    hub.go_offline()
    assert described() == before


def test_a_gguf_model_that_changes_after_its_header_is_read_is_refused(hub):
    serve_gguf(hub.model)
    hub.other.mkdir()
    shutil.copy(LLAMA, hub.other / "m-F16.gguf")
    source = open_model(name := f"{NAME}/m-F16.gguf")
    hub.main = OTHER_COMMIT
    with pytest.raises(LaunchError, match="changed on the hub"):
        source.checkpoint()
    assert open_model(name).own_files()[0].parent.name == OTHER_COMMIT


@pytest.mark.parametrize("part", PARTS)
def test_planning_does_not_finish_an_interrupted_download(part, hub, tmp_path):
    serve_gguf(hub.model)
    huggingface_hub.hf_hub_download(NAME, f"Q8_0/{part}")
    source = open_model(f"{NAME}:Q8_0")
    assert source.storage().usual == open_model(str(LLAMA)).storage().usual
    assert [path.name for path in (tmp_path / "cache").rglob("*.gguf")] == [part]
    assert [path.name for path in source.own_files()] == PARTS


def test_a_tag_finds_a_file_that_another_tool_cached(hub):
    serve_gguf(hub.model)
    path = huggingface_hub.hf_hub_download(NAME, "m-Q4_K_M.gguf")
    hub.go_offline()
    assert open_model(f"{NAME}:Q4_K_M").own_files() == [Path(path)]


def test_several_gguf_models_are_listed_with_what_fits(hub, cli, tmp_path):
    serve_gguf(hub.model)
    for name, prefix in (("owner/m-GGUF", "owner/m-GGUF:"), (hub.model, f"{hub.model}/")):
        outcome = cli("plan", name, "--devices", "1x3GiB", "--json")
        assert (outcome.status, outcome.codes) == (2, ["model-ambiguous"])
        _, *lines = outcome.json["findings"][0]["fix"].splitlines()
        assert len(lines) == 5 and all(line.startswith(prefix) for line in lines)
        assert all("fits" in line for line in lines[:-1])
        assert re.search("BF16.* 3.* GiB  too large", lines[-1])
        assert not list((tmp_path / "cache").rglob("*.gguf"))
    finding = refusal(open_model, "owner/m:Q4_K")
    assert "no Q4_K file" in finding.message and "owner/m:UD-Q4_K_M " in finding.fix


def test_a_repositorys_only_gguf_model_needs_no_tag(hub):
    shutil.rmtree(hub.model)
    hub.model.mkdir()
    shutil.copy(LLAMA, hub.model)
    assert open_model(NAME).own_files() == [hub.cached / LLAMA.name]


def test_every_command_follows_the_revision(hub, cli, tmp_path):
    hub.model.rename(hub.other)
    hub.model.mkdir()  # so that whatever asks for the main branch fails
    for command, *more in (
        ("run", *RUN),
        ("plan", *RUN[-3:]),
        ("doctor", *RUN[-3:]),
        ("convert", tmp_path / "out"),
        ("verify", "--tokens", 16, *RUN[-3:]),
    ):
        assert cli(command, NAME, *more, "--revision", "v2").status == 0, command
    assert LLM(NAME, revision="v2", device="cpu").plan.source.folder.name == OTHER_COMMIT
    assert open_model(f"hf.co/{NAME}/tree/v2").folder.name == OTHER_COMMIT
    assert "no revision v3" in refusal(open_model, NAME, "v3").message
    assert "no revision v3" in refusal(open_model, f"{NAME}:Q8_0", "v3").message
    assert refusal(open_model, f"hf.co/{NAME}/tree/v2", "main").code == "setting-invalid"
    assert refusal(open_model, str(hub.other), "v2").code == "setting-invalid"
