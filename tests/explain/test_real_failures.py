"""Messages from the real libraries and tools, provoked on this machine."""

import socket
import subprocess
import sys
import traceback
import warnings

import pytest
import safetensors
import torch
import torch.distributed

from tests.explain.support import codes


def output_of(action):
    with pytest.raises(Exception) as raised:
        action()
    return "".join(traceback.format_exception(raised.value))


def shell_output(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, check=False).stderr


def test_torch_without_the_device():
    device = "xpu" if torch.version.cuda else "cuda"
    log = output_of(lambda: torch.zeros(1, device=device))
    assert codes(log) == ["torch-build-lacks-accelerator"]


def test_an_allocation_beyond_any_host():
    assert codes(output_of(lambda: torch.empty(2**60))) == ["host-memory-exhausted"]


@pytest.mark.parametrize(
    ("capability", "code"),
    [((6, 1), "gpu-arch-too-old-for-wheel"), ((12, 0), "gpu-arch-too-new-for-wheel")],
)
@pytest.mark.parametrize("check", ["_check_capability", "_check_cubins"])
def test_torchs_own_warnings_about_a_gpu(monkeypatch, check, capability, code):
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90"])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        getattr(torch.cuda, check)()
    assert codes("\n".join(str(warning.message) for warning in caught)) == [code]


def test_a_checkpoint_that_is_a_pointer(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_text("version 1\noid sha256:0\nsize 12345\n")
    assert codes(output_of(lambda: safetensors.safe_open(path, "pt"))) == [
        "model-file-damaged",
        "model-format-wrong",
    ]


def test_a_rendezvous_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        log = output_of(lambda: torch.distributed.TCPStore("127.0.0.1", port, 1, is_master=True))
    assert codes(log) == ["port-in-use"]


def test_gloo_on_an_interface_that_is_absent():
    create = torch.distributed.ProcessGroupGloo.create_device
    assert codes(output_of(lambda: create(interface="absent0"))) == ["gloo-wrong-interface"]


def test_a_compiler_without_pythons_headers():
    log = shell_output("echo '#include <Python.h>' | LC_ALL=C cc -x c -E -")
    assert codes(log) == ["python-headers-missing"]


def test_a_script_with_windows_line_ends():
    assert codes(shell_output("true\n\r\n")) == ["script-windows-text"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("ILL", "cpu-instruction-missing"),
        ("KILL", "host-memory-exhausted"),
        ("BUS", "shm-too-small"),
    ],
)
def test_the_shells_report_of_a_signal(name, code):
    program = f"import signal; signal.raise_signal(signal.SIG{name})"
    assert codes(shell_output(f"ulimit -c 0; '{sys.executable}' -Sc '{program}'; true"))[0] == code
