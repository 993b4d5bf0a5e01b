"""Each fault ends the launch with its cause named once, and `descendants` finds nothing left."""

import json
import os
import signal
import socket
import time
from types import SimpleNamespace

import pytest

import accel
from accel.distributed.coordinator import Coordinator
from accel.distributed.wire import Channel
from tests.distributed.processes import FAULT_SECONDS, free_port, python, rank_variables
from tests.tiny import save_llama

HOST = socket.gethostname()
TWO_RANKS = {"tensor_parallel_size": 2}


def only_finding(failure):
    (finding,) = failure.value.findings
    return finding


def start_rank(model, rank, port, *flags, **variables):
    arguments = ["run", model, "hello", "--tensor-parallel-size", 2, "--json", *flags]
    return python("-m", "accel", *arguments, **rank_variables(rank, 2, port), **variables)


def test_a_worker_is_killed_while_loading(tiny_llama, descendants):
    killed = []

    def kill_once(done, total):
        if not killed:
            killed.append(descendants.workers()[1])
            os.kill(killed[0], signal.SIGKILL)

    with pytest.raises(accel.AccelError) as failure:
        accel.LLM(tiny_llama, on_progress=kill_once, **TWO_RANKS)
    assert only_finding(failure).code == "worker-failed"
    assert str(failure.value).startswith(f"Rank 1 on {HOST}: The worker was killed by signal 9")
    assert descendants.workers() == []


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, "worker-failed"), (signal.SIGSTOP, "worker-stalled")]
)
def test_a_worker_is_killed_or_stalls_while_generating(tiny_llama, descendants, number, code):
    llm = accel.LLM(tiny_llama, stall_timeout=4, **TWO_RANKS)
    stream = llm.stream("hello", max_tokens=200, ignore_eos=True)
    next(stream)
    os.kill(descendants.workers()[1], number)
    with pytest.raises(accel.AccelError) as failure:
        list(stream)
    # Rank 0 lost its peer in an all-reduce, and is not blamed for that.
    assert only_finding(failure).code == code
    assert only_finding(failure).message.startswith(f"Rank 1 on {HOST}:")
    assert descendants.workers() == []
    with pytest.raises(accel.AccelError, match="Rank 1"):
        llm.generate("again")


def test_the_default_patience_with_a_stall_is_within_the_limit():
    assert accel.Settings().stall_timeout < FAULT_SECONDS


HANGING_PLUGIN = """
import dataclasses, os, sys, threading
from accel.kernels.portable import portable_kernels
from accel.spi import hookimpl

ACCEL_API_VERSION = 1

@hookimpl
def accel_kernels():
    (kernel,) = [kernel for kernel in portable_kernels("cpu") if kernel.op == "sample"]

    def bind(problem, device):
        sample = kernel.bind(problem, device)
        def hang(*arguments):
            if os.path.exists(os.environ["HANG_IF_EXISTS"]):
                threading.Event().wait()
            sample(*arguments)
        return hang

    return [dataclasses.replace(kernel, name="hanging", bind=bind, priority=1000, layout=None)]
"""


def test_a_kernel_hangs_while_its_process_still_answers(tiny_llama, descendants, tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING_PLUGIN)
    (info := tmp_path / "hanging-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: hanging\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accel]\nhanging = hanging\n")
    flag = tmp_path / "hang"
    script = f"""
import sys, accel
sys.path.append({str(tmp_path)!r})
llm = accel.LLM({str(tiny_llama)!r}, pipeline_parallel_size=2, stall_timeout=4)
open({str(flag)!r}, "w").close()
try:
    llm.generate("hello")
except accel.AccelError as error:
    print(error.findings[0].code, error)
"""
    out, err = python("-c", script, HANG_IF_EXISTS=str(flag)).communicate(timeout=120)
    assert out.startswith(f"worker-stalled Rank 1 on {HOST}: The worker has made no progress"), err


@pytest.mark.parametrize(
    ("on_device", "words"),
    [
        ([True, True], "No step has ended for 0.3 s. Ranks 0, 1 all wait"),
        ([True, False], "Rank 1 on here: The worker has made no progress"),
    ],
)
def test_a_rank_that_waits_for_its_device_is_not_blamed(on_device, words):
    """A GPU's collectives return at once, and a host that waits for one uses its processor."""
    coordinator = Coordinator(2, spans_hosts=False, join_timeout=30, stall_timeout=0.3)
    coordinator.watch(SimpleNamespace(ended=dict, stopped=list, end=lambda patience: None))
    address = "127.0.0.1", coordinator.ticket["port"]
    channels = [Channel(socket.create_connection(address)) for _ in on_device]
    for rank, channel in enumerate(channels):
        channel.send({"token": coordinator.ticket["token"], "rank": rank, "host": "here"})
    beat = {"kind": "beat", "busy": True, "waiting": False, "finished_steps": 7}
    with pytest.raises(accel.AccelError, match=words):
        for turn in range(1000):
            for channel, spins in zip(channels, on_device, strict=True):
                channel.send({**beat, "on_device": spins, "cpu_seconds": turn * spins})
            time.sleep(0.02)
            coordinator.check()
    for channel in channels:
        channel.close()


def test_the_port_is_taken(tiny_llama, descendants):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        leader = start_rank(tiny_llama, 0, port)
        out, _ = leader.communicate(timeout=FAULT_SECONDS)
    (finding,) = json.loads(out)["findings"]
    assert (leader.returncode, finding["code"]) == (3, "port-in-use")
    assert f"Rank 0 on {HOST} cannot listen on port {port}" in finding["message"]


@pytest.mark.full
def test_another_rank_finds_a_stranger_at_the_port(tiny_llama, descendants):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        follower = start_rank(tiny_llama, 1, taken.getsockname()[1])
        _, err = follower.communicate(timeout=FAULT_SECONDS)
    assert (follower.returncode, err.count("[port-in-use]")) == (3, 1)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--low-bit", "sym_int8"], "ranks-disagree", f'"sym_int8" for rank 1 on {HOST}'),
        pytest.param(["--dtype", "int3"], "setting-invalid", "Rank 1 on", marks=pytest.mark.full),
        pytest.param(
            ["--device", "cpu:7"], "device-index-out-of-range", "Rank 1 on", marks=pytest.mark.full
        ),
    ],
)
def test_one_rank_has_other_settings(tiny_llama, descendants, flags, code, words):
    port = free_port()
    leader, follower = start_rank(tiny_llama, 0, port), start_rank(tiny_llama, 1, port, *flags)
    (finding,) = json.loads(leader.communicate(timeout=120)[0])["findings"]
    assert finding["code"] == code
    assert words in finding["message"]
    assert follower.communicate(timeout=FAULT_SECONDS) == ("", "")
    assert leader.returncode and follower.returncode


def test_another_host_points_to_the_log_of_rank_0(tiny_llama, descendants):
    alone = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    port = free_port()
    ranks = [
        start_rank(tiny_llama, 0, port, **alone),
        start_rank(tiny_llama, 1, port, "--strict", **alone),
    ]
    said = [json.loads(rank.communicate(timeout=120)[0])["findings"] for rank in ranks]
    assert [finding["code"] for (finding,) in said] == ["ranks-disagree", "rank-failed-elsewhere"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_leader_is_ended_while_workers_start(tiny_llama, descendants, number, status):
    leader = python("-m", "accel", "run", tiny_llama, "hello", "--tensor-parallel-size", 2)
    while len(descendants.workers()) < 2:
        assert leader.poll() is None
        time.sleep(0.05)
    os.killpg(leader.pid, number)
    _, err = leader.communicate(timeout=FAULT_SECONDS)
    assert leader.returncode == status
    assert "Traceback" not in err


def test_ctrl_c_while_generating(tmp_path, descendants):
    model = save_llama(tmp_path, max_position_embeddings=100_000)
    endless = ["--ignore-eos", "--max-tokens", 90_000, "--pipeline-parallel-size", 2]
    leader = python("-m", "accel", "run", model, "hello", *endless)
    assert leader.stdout.read(1)
    os.killpg(leader.pid, signal.SIGINT)
    _, err = leader.communicate(timeout=FAULT_SECONDS)
    assert leader.returncode == 130
    assert "error" not in err.lower()
