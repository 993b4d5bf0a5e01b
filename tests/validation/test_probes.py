"""Probes run once, apart and side by side, and no way of failing gets past them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from accel.spi import Checks, Probe
from accel.spi.validation import ProbeFailed
from accel.validation import builds, host, software
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts
from tests.validation.machines import REGISTRY


def probe(function, name=None, **more):
    target = f"tests.validation.sample_probes:{function}"
    return Probe(name=name or function, target=target, **more)


def live(*probes, **more):
    return LiveFacts([Checks(backend="toy", probes=probes)], **more)


def test_a_probe_runs_once_and_in_a_child_unless_it_says_otherwise():
    facts = live(probe("process"), probe("process", "here", isolated=False))
    assert facts["process"]["pid"] == facts["process"]["pid"] != os.getpid()
    assert facts["here"]["pid"] == os.getpid()


def test_under_another_environment_every_probe_sees_that_one():
    facts = live(probe("process", isolated=False), environ={**os.environ, "MARKER": "scripted"})
    assert facts["process"]["marker"] == "scripted"
    assert "MARKER" not in os.environ


def test_a_probe_gets_the_facts_that_it_needs():
    facts = live(probe("doubled", needs=("launch",)), launch=Launch(tensor_parallel_size=3))
    assert facts["doubled"] == 6


def test_a_probe_with_no_bearing_is_not_run():
    probes = probe("aborts", when=lambda facts: False), probe("process", doctor_only=True)
    assert (live(*probes)["aborts"], live(*probes)["process"]) == (None, None)
    assert live(*probes, thorough=True)["process"]["pid"]


@pytest.mark.parametrize(
    ("function", "isolated", "reason"),
    [
        ("raises", True, "raised OSError: no such driver"),
        ("raises", False, "raised OSError: no such driver"),
        ("exits", True, "status 7, after printing: giving up"),
        ("aborts", True, "crashed with signal 6"),
        ("returns_an_object", True, "not JSON serializable"),
    ],
)
def test_a_failure_is_a_skipped_finding_with_the_next_step(function, isolated, reason):
    with pytest.raises(ProbeFailed) as raised:
        live(probe(function, isolated=isolated, advice="Try this.")).get(function)
    finding = raised.value.finding()
    assert (finding.severity, finding.fix) == ("skipped", "Try this.")
    assert reason in finding.message


def test_a_hung_probe_is_stopped_with_all_that_it_started(tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER", str(tmp_path / "pid"))
    with pytest.raises(ProbeFailed, match="hung"):
        live(probe("hangs_with_a_child", timeout_s=2))["hangs_with_a_child"]
    status = Path(f"/proc/{(tmp_path / 'pid').read_text()}/status")
    time.sleep(0.1)
    assert not status.exists() or "zombie" in status.read_text()


def test_a_backends_probes_run_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER", str(tmp_path))
    facts = live(probe("meets_another", "first"), probe("meets_another", "second"))
    facts.start("toy")
    assert (facts["first"], facts["second"]) == (True, True)


def test_only_listed_variables_that_hold_no_secret_become_facts():
    environ = {"NCCL_DEBUG": "INFO", "NCCL_AUTH_TOKEN": "x", "HF_TOKEN": "x", "EDITOR": "vi"}
    assert LiveFacts(REGISTRY.checks, environ=environ)["env"] == {"NCCL_DEBUG": "INFO"}


def test_the_software_facts_agree_with_the_libraries_themselves():
    from importlib.metadata import version

    import torch

    facts = LiveFacts([])
    assert facts["torch"]["version"] == torch.__version__
    assert facts["torch"]["cuda"] == torch.version.cuda
    assert facts["packages"]["transformers"] == version("transformers")
    assert "pytest" not in facts["packages"]
    assert "gloo" in software.torch_import()["transports"]


def test_the_host_facts_agree_with_the_kernels_own_files():
    described = {interface["name"]: interface for interface in host.interfaces()}
    lines = Path("/proc/net/dev").read_text().splitlines()[2:]
    assert described.keys() == {line.partition(":")[0].strip() for line in lines}
    assert all(described["lo"][key] for key in ("up", "loopback", "ipv4"))
    listed = subprocess.check_output(["df", "-B1", "--output=size", "/dev/shm"]).split()[-1]
    assert host.shared_memory()["total"] == int(listed)


@pytest.mark.parametrize(("address", "loopback"), [("127.0.1.1", True), ("192.0.2.7", False)])
def test_a_host_name_on_loopback_is_told_from_a_routed_one(monkeypatch, address, loopback):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", (address, 0))])
    assert host.host_name() == {"resolves": True, "loopback": loopback}


def test_the_compiler_is_really_tried(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    assert builds.compiler()["builds"]
    monkeypatch.setattr("sysconfig.get_paths", lambda scheme: {"include": str(tmp_path)})
    without_headers = builds.compiler()
    assert (without_headers["headers"], without_headers["builds"]) == (False, False)
    assert "Python.h" in without_headers["error"]


def test_a_cache_is_judged_without_being_created(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "new" / "cache"))
    found = builds.caches()
    assert (found["triton"]["writable"], found["extensions"]["writable"]) == (False, True)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("namespace", "broken"), [("c10", True), ("elsewhere", False)])
def test_an_extension_for_another_torch_is_found_by_loading_it(
    tmp_path, monkeypatch, namespace, broken
):
    symbol = f"_ZN{len(namespace)}{namespace}7removedEv"
    source = f"void {symbol}(void); void entry(void) {{ {symbol}(); }}"
    command = ["gcc", "-xc", "-", "-shared", "-fPIC", "-o", tmp_path / "flash_attn_2_cuda.so"]
    subprocess.run(command, input=source, text=True, check=True)
    metadata = tmp_path / "flash_attn-2.8.3.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: flash_attn\nVersion: 2.8.3\n")
    (metadata / "RECORD").write_text("flash_attn_2_cuda.so,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = builds.extensions({"packages": LiveFacts([])["packages"]})
    expected = [("flash-attn", f"undefined symbol: {symbol}")] * broken
    assert [(each["name"], each["error"]) for each in found] == expected


def test_the_checks_of_a_launch_import_no_torch():
    program = (
        "import sys; from accel.registry.plugins import load_registry;"
        "from accel.validation.preflight import Launch, check_launch;"
        "check_launch(load_registry(), Launch()); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
