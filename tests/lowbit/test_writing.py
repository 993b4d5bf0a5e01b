"""What `convert` and `save_low_bit` may replace, and what survives them."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import accel
from accel import AccelError, Settings
from accel.checkpoints.atomic import new_folder
from accel.checkpoints.destination import Destination
from accel.conversion.convert import convert
from accel.conversion.options import Conversion
from accel.validation.snapshot import save_snapshot
from tests import tiny
from tests.lowbit.models import FIXTURES, refusal
from tests.validation.machines import host


def converted(model, out, **how):
    return convert(Settings(model=model, device="cpu"), Path(out), Conversion(**how))


def tree(folder):
    """Every entry, with a file's bytes."""
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def optimized(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    return accel.optimize_model(model, device="cpu")


@pytest.fixture
def out(tiny_llama, tmp_path):
    """A folder that holds a model."""
    return shutil.copytree(tiny_llama, tmp_path / "out")


@pytest.fixture(params=["convert", "save_low_bit"])
def write(request, tiny_llama):
    if request.param == "convert":
        return lambda out, **how: converted(tiny_llama, out, **how)
    model, tokenizer = optimized(tiny_llama), transformers.AutoTokenizer.from_pretrained(tiny_llama)
    return lambda out, **how: accel.save_low_bit(model, out, tokenizer=tokenizer, **how)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_a_model_is_replaced_whole_and_only_when_asked(write, tmp_path):
    out = tiny.save_llama(tmp_path / "out", max_shard_size="200KB")
    before = tree(tmp_path)
    assert "--overwrite" in refusal(write, out).fix and tree(tmp_path) == before
    write(out, overwrite=True)
    assert list(tmp_path.iterdir()) == [out]
    write(tmp_path / "fresh")
    replaced, fresh = tree(out), tree(tmp_path / "fresh")
    weights = Path("model.safetensors")  # whose header has no fixed order
    assert len(replaced.pop(weights)) == len(fresh.pop(weights)) and replaced == fresh


def test_a_folder_that_holds_anything_else_is_refused_by_name(write, out, tmp_path):
    others = "NOTES.md", ".git/HEAD", "checkpoint-5/config.json", "adapter_model.safetensors"
    for other in (*others, "vocab.json/mine"):
        (out / other).parent.mkdir(exist_ok=True)
        (out / other).write_text("the only copy")
        before, name = tree(tmp_path), other.split("/")[0]
        for overwrite in (False, True):
            finding = refusal(write, out, overwrite=overwrite)
            assert name in finding.message and "overwrite" not in finding.fix
        assert tree(tmp_path) == before
        (out / name).rename(tmp_path / name)
    assert "not a model" in refusal(write, tmp_path, overwrite=True).message
    assert "not a model" in refusal(write, tmp_path / "NOTES.md", overwrite=True).message


def test_a_file_that_arrives_during_the_write_is_kept(out):
    with pytest.raises(AccelError, match="late"), new_folder(Destination(out, overwrite=True)):
        (out / "late").touch()
    assert (out / "late").exists() and (out / "model.safetensors").exists()


def linked(folder, target, link):
    target.mkdir(parents=True)
    for path in folder.iterdir():
        link(path, target / path.name)
    return target


def as_symlink(folder):
    (folder.parent / "latest").symlink_to(folder)
    return folder.parent / "latest"


#: From a model's folder, MODEL and OUT.
ALIASES = {
    "same": lambda m: (m, m),
    "spelt": lambda m: (m, f"{m}/../{m.name}/."),
    "OUT is a link": lambda m: (m, as_symlink(m)),
    "MODEL is a link": lambda m: (as_symlink(m), m),
    "above": lambda m: (shutil.copytree(m, m.parent / "copy").rename(m / "checkpoint-5"), m),
    "MODEL's files are links": lambda m: (linked(m, m.parent / "view", os.symlink), m),
    "OUT's files are links": lambda m: (m, linked(m, m.parent / "view", os.symlink)),
    "hard links": lambda m: (m, linked(m, m.parent / "view", os.link)),
    "in the work folder": lambda m: (
        shutil.copytree(m, m.parent / ".x.partial/new"),
        m.parent / "x",
    ),
}


@pytest.mark.parametrize("alias", ALIASES)
def test_the_input_is_never_replaced(alias, out, tmp_path):
    model, target = ALIASES[alias](out)
    before, loaded = tree(tmp_path), optimized(model)
    for overwrite in (False, True):
        for finding in (
            refusal(converted, model, target, overwrite=overwrite),
            refusal(accel.save_low_bit, loaded, target, overwrite=overwrite),
        ):
            assert finding.code == "output-is-input" and "overwrite" not in finding.fix
    assert tree(tmp_path) == before


def test_a_calibration_text_and_a_gguf_file_are_inputs(tiny_llama, out, tmp_path):
    (out / "merges.txt").write_text("text " * 99)
    shutil.copy(FIXTURES / "gguf/llama.gguf", out / "tokenizer.model")
    (tmp_path / "m.gguf").symlink_to(out / "tokenizer.model")
    for model, how in (tiny_llama, {"calibration": out / "merges.txt"}), (tmp_path / "m.gguf", {}):
        assert refusal(converted, model, out, overwrite=True, **how).code == "output-is-input"


def test_the_hubs_cache_is_not_written_over(write, out, tmp_path):
    snapshot = linked(out, tmp_path / "models--a--b/snapshots/1", os.symlink)
    assert "hub cache" in refusal(write, snapshot, overwrite=True).message


def test_a_loaded_model_remembers_its_folder(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converted(out, "low")
    shutil.copy(out / "generation_config.json", tmp_path)  # transformers looks for it here
    models = [
        (optimized("out"), out),
        (optimized(tmp_path, subfolder="out"), out),
        (accel.load_low_bit(None, "low", device="cpu"), tmp_path / "low"),
    ]
    monkeypatch.chdir(out)
    for model, folder in models:
        assert refusal(accel.save_low_bit, model, folder, overwrite=True).code == "output-is-input"


def test_a_tokenizers_unusual_files_are_its_models(tiny_llama, tmp_path):
    model, tokenizer = optimized(tiny_llama), transformers.AutoTokenizer.from_pretrained(tiny_llama)
    tokenizer.chat_template = {"default": "a", "tools": "b"}
    for _ in range(2):
        accel.save_low_bit(model, tmp_path, tokenizer=tokenizer, overwrite=True)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template["tools"] == "b"


def test_a_folder_inside_the_input_and_the_current_folder_can_be_written(out, monkeypatch):
    (out / "int4").mkdir()
    monkeypatch.chdir(out / "int4")
    converted(out, ".")
    assert Path("model.safetensors").samefile(out / "int4/model.safetensors")


def test_gguf_is_not_written(write, tmp_path):
    finding = refusal(write, tmp_path / "model.GGUF")
    assert "does not write" in finding.message and not tree(tmp_path)


@pytest.mark.parametrize(
    "folder_mode, file_mode", [(None, 0o644), (0o700, 0o600), (0o2750, 0o640), (0o1777, 0o644)]
)
def test_a_folder_keeps_its_mode(folder_mode, file_mode, write, tmp_path, usual_umask):
    out = tmp_path / "out"
    if folder_mode:
        out.mkdir()
        out.chmod(folder_mode)
    write(out)
    assert mode(out) == (folder_mode or 0o755)
    assert set(map(mode, out.iterdir())) == {file_mode}


def test_files_are_as_private_as_those_that_they_replace(write, tmp_path, usual_umask):
    out = tiny.save_llama(tmp_path / "out", max_shard_size="200KB")
    out.chmod(0o750)
    for path in out.glob("*.safetensors"):
        path.chmod(0o600)
    (out / "config.json").chmod(0o640)
    write(out, overwrite=True)
    paths = out, out / "model.safetensors", out / "config.json", out / "tokenizer.json"
    assert list(map(mode, paths)) == [0o750, 0o600, 0o640, 0o644]


def test_a_full_disk_leaves_the_old_folder(tiny_llama, out, tmp_path):
    before, limits = tree(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(AccelError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            converted(tiny_llama, out, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.findings[0].code == "output-unwritable" and tree(tmp_path) == before


#: Replaces a model, and signals itself before a given rename or removal.
INTERRUPTED = """
import itertools, os, pathlib, sys
from accel.checkpoints.atomic import new_folder
from accel.checkpoints.destination import Destination

out, signal, step = pathlib.Path(sys.argv[1]), *map(int, sys.argv[2:])
steps = itertools.count()

def interrupt(event, arguments):
    if event in ("os.rename", "os.remove") and next(steps) == step:
        os.kill(os.getpid(), signal)

with new_folder(Destination(out, overwrite=True)) as folder:
    for name in ("config.json", "model.safetensors"):
        (folder / name).write_text("new")
    sys.addaudithook(interrupt)
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("step", range(4))
def test_an_interruption_leaves_one_whole_model_and_the_next_run_clears_up(stop, step, out):
    new = dict.fromkeys(map(Path, ("config.json", "model.safetensors")), b"new")
    expected = tree(out) if step < 2 else new
    command = [sys.executable, "-c", INTERRUPTED, out, str(stop.value), str(step)]
    assert subprocess.run(command, capture_output=True).returncode == -stop
    is_aside = (stop, step) == (signal.SIGKILL, 1)
    assert tree(out.parent / ".out.partial/old" if is_aside else out) == expected

    with pytest.raises(AccelError, match="already holds"), new_folder(Destination(out)):
        pass
    assert tree(out) == expected
    with new_folder(again := Destination(out, overwrite=True)) as folder:
        (folder / "whole").touch()
        assert "Another process" in refusal(new_folder(again).__enter__).message
    assert tree(out.parent) == {Path("out"): False, Path("out/whole"): b""}


def test_a_snapshot_replaces_only_another_snapshot(cli, tmp_path):
    machine, script, copy = (tmp_path / name for name in ("machine.json", "launch.sh", "copy"))
    save_snapshot(host(), machine)
    script.write_text("accel serve --device cpu\n")
    os.link(machine, tmp_path / "alias")
    before, flags = tree(tmp_path), ("--snapshot", machine, "--script", script, "--json")
    for target, code in (script, "output-exists"), (tmp_path / "alias", "output-is-input"):
        outcome = cli("doctor", *flags, "--save-snapshot", target)
        assert (outcome.status, outcome.codes) == (2, [code]) and tree(tmp_path) == before
    for _ in range(2):
        assert cli("doctor", *flags, "--save-snapshot", copy).status == 0
