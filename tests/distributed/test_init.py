"""`accel.init_collectives` on its own, and the sockets between a leader and its workers."""

import json
import socket

import pytest

import accel
from accel.distributed.coordinator import Coordinator
from accel.distributed.processes import Children
from accel.distributed.wire import Channel, encode
from tests.distributed.joining import MISHAPS
from tests.distributed.processes import free_port, python, rank_variables

HOST = socket.gethostname()


@pytest.fixture(scope="module")
def outcomes():
    ports = [free_port() for _ in MISHAPS]
    ranks = [python("-m", "tests.distributed.joining", rank, *ports) for rank in (0, 1)]
    try:
        outputs = [rank.communicate(timeout=180) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], outputs
    return [json.loads(out.splitlines()[-1]) for out, _ in outputs]


@pytest.mark.parametrize("mishap", ["none", "again"])
def test_each_rank_gets_its_device_and_a_working_group(outcomes, mishap):
    for rank, own in enumerate(outcomes):
        assert (own[mishap]["total"], own[mishap]["device"]) == (3, f"toy:{rank}")
        assert own[mishap]["codes"].count("toy-old") == 1


@pytest.mark.parametrize(
    ("mishap", "code", "words"),
    [
        ("variable", "ranks-disagree", f'TOY_MODE: it is unset for rank 0 on {HOST}, and "fast"'),
        ("version", "ranks-disagree", f'"1.0" for rank 1 on {HOST}'),
        ("same card", "duplicate-gpu-ranks", f"ranks 0, 1 on {HOST}"),
        ("plan refuses", "toy-broken", f"Rank 1 on {HOST}: The toy is broken."),
        ("absent", "rank-missing", "rank 2 had not arrived"),
        ("corrupt", "collective-wrong-result", f"Rank 1 on {HOST}: An all-reduce gave wrong"),
    ],
)
def test_every_rank_raises_the_same_cause_once(outcomes, mishap, code, words):
    first, second = (own[mishap] for own in outcomes)
    assert first == second
    ((found, message),) = first
    assert found == code
    assert words in message


def test_a_rank_names_the_leader_that_it_cannot_reach():
    place = accel.Place.from_environ(rank_variables(1, 2, port := free_port()))
    with pytest.raises(accel.LaunchError, match=f"had not reached rank 0 at 127.0.0.1:{port}"):
        accel.init_collectives(place=place, timeout=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {"RANK": ""},
        {"RANK": "2"},
        {"WORLD_SIZE": "two"},
        {"MASTER_PORT": "70000"},
        {"MASTER_ADDR": "node"},
    ],
)
def test_bad_rank_variables(changes):
    with pytest.raises(accel.InputError) as failure:
        accel.Place.from_environ({**rank_variables(0, 2, 29500), **changes})
    assert failure.value.findings[0].code == "rank-variables-invalid"


def test_under_a_launcher_the_sizes_have_to_match_the_ranks(cli, tiny_llama, monkeypatch):
    for name, value in rank_variables(0, 2, free_port()).items():
        monkeypatch.setenv(name, value)
    outcome = cli("run", tiny_llama, "hello", "--json")
    assert (outcome.status, outcome.codes) == (2, ["world-size-mismatch"])


def test_the_coordinator_lets_in_only_its_own_workers_and_names_one_that_never_comes():
    coordinator = Coordinator(world_size=2, spans_hosts=False, join_timeout=1, stall_timeout=20)
    coordinator.watch(Children())
    address = ("127.0.0.1", coordinator.ticket["port"])
    stale = encode({"token": "stale", "rank": 1})
    stale = len(stale).to_bytes(4) + stale
    for greeting in (b"GET ", b"\0\0\0\1\x90", stale):
        with socket.create_connection(address, timeout=10) as stranger:
            stranger.sendall(greeting)
            assert stranger.recv(1) == b""
    with socket.create_connection(address) as worker:
        Channel(worker).send({"token": coordinator.ticket["token"], "rank": 0, "host": "here"})
        with pytest.raises(accel.LaunchError, match="After 1 s, rank 1 had not arrived"):
            coordinator.receive()
