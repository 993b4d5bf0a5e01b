"""The collective plan: its settings, and the order of transports."""

import json
import os
import subprocess
import sys

import pytest

from accel.spi import Rank
from accel_xpu.oneccl import install, rehearsal
from accel_xpu.oneccl.plan import collective_plan
from tests.validation.machines import changed
from tests.xpu.machines import LIBRARIES, facts_of, pair
from tests.xpu.sandbox import REPOSITORY

PLACE = {"CCL_LOCAL_RANK": "1", "CCL_LOCAL_SIZE": "2"}
ANY_HOSTS = PLACE | {"CCL_PROCESS_LAUNCHER": "none", "CCL_ATL_TRANSPORT": "ofi"}
ONE_HOST = ANY_HOSTS | {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "CCL_KVS_IFACE": "lo"}
NO_BY_PATH = {"by_path": {"links": 0, "dangling": []}}


def plan_for(environ=None, world_size=2, **facts):
    rank = Rank(
        rank=1, world_size=world_size, local_rank=1, local_world_size=2, environ=environ or {}
    )
    return collective_plan(rank, facts_of(changed(pair(), **facts)))


def settings_of(plan):
    return {setting.name: setting.value for setting in plan.settings}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ONE_HOST),
        ({"world_size": 4}, ANY_HOSTS),
        (
            {"oneccl": {"provider_folder": f"{LIBRARIES}/libfabric"}},
            ONE_HOST | {"FI_PROVIDER_PATH": f"{LIBRARIES}/libfabric"},
        ),
        (
            {"oneccl": {"version": "2021.13"}, "xpu_cards": NO_BY_PATH},
            ONE_HOST | {"CCL_ZE_IPC_EXCHANGE": "sockets"},
        ),
        ({"xpu_cards": NO_BY_PATH}, ONE_HOST),
        ({"ccl_host": {"cpuset": [2, 3, 4]}}, ONE_HOST | {"CCL_WORKER_AFFINITY": "4,3"}),
    ],
    ids=["one host", "two hosts", "hidden providers", "drmfd", "pidfd", "cpuset"],
)
def test_the_settings_suit_the_install(changes, expected):
    plan = plan_for(**changes)
    assert settings_of(plan) == expected
    assert all(setting.reason for setting in plan.settings)
    assert (plan.transport, plan.findings) == ("xccl", ())


def test_a_users_values_stay():
    mine = {"FI_PROVIDER": "verbs", "CCL_KVS_IFACE": "ens5", "CCL_PROCESS_LAUNCHER": "torchrun"}
    assert settings_of(plan_for(mine)).keys() == ONE_HOST.keys() - mine.keys()


def test_a_wrong_local_rank_is_replaced_and_said():
    plan = plan_for(PLACE | {"CCL_LOCAL_RANK": "0"})
    (finding,) = plan.findings
    assert (finding.code, finding.evidence["variable"]) == ("env-value-replaced", "CCL_LOCAL_RANK")
    assert settings_of(plan)["CCL_LOCAL_RANK"] == "1"


def test_the_plan_carries_the_errors_of_the_ranks_own_environment():
    (finding,) = plan_for({"FI_PROVIDER": "shm"}).findings
    assert (finding.code, finding.severity) == ("ccl-shm-not-enabled", "error")


def test_one_rank_gets_no_settings_and_no_findings():
    rank = Rank(
        rank=0, world_size=1, local_rank=0, local_world_size=1, environ={"FI_PROVIDER": "shm"}
    )
    plan = collective_plan(rank, facts_of(pair()))
    assert (plan.settings, plan.findings) == ((), ())


def test_xccl_then_the_bindings_then_a_finding(tmp_path):
    command = [sys.executable, "-m", "tests.xpu.joining", tmp_path]
    finished = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    refused = [{"errors": ["collective-backend-missing"]}] * 2
    assert json.loads(finished.stdout.splitlines()[-1]) == {  # gloo may print before it
        "both": [{"transport": "xccl", "sum": 3, "imported": False}] * 2,
        "bindings": [{"transport": "ccl", "sum": 3, "imported": True}] * 2,
        "bindings for another torch": refused,
        "neither": refused,
    }


def test_a_toolkits_oneccl_is_found_with_the_libfabric_of_its_mpi(tmp_path):
    oneccl, fabric = tmp_path / "ccl/2021.14/lib", tmp_path / "mpi/opt/mpi/libfabric/lib"
    for file in (oneccl / "libccl.so.1", fabric / "libfabric.so", fabric / "prov/libshm-fi.so"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (tmp_path / "ccl/latest").symlink_to("2021.14")
    env = {"LD_LIBRARY_PATH": f"{tmp_path}/ccl/latest/lib", "I_MPI_ROOT": f"{tmp_path}/mpi"}
    found = install.locate({"env": env})
    assert (found["version"], found["c_api"]) == ("2021.14", None)
    assert (found["libfabric"], found["provider_folder"]) == (
        str(fabric / "libfabric.so"),
        str(fabric / "prov"),
    )


@pytest.mark.parametrize(
    ("body", "error"),
    [("pause()", "no answer within 0.5 s"), ("abort()", "a rank ended with")],
    ids=["hangs", "crashes"],
)
def test_a_rehearsal_ends_whatever_the_library_does(tmp_path, body, error):
    source, library = tmp_path / "ccl.c", tmp_path / "libccl.so"
    source.write_text(
        f"#include <stdlib.h>\n#include <unistd.h>\nvoid onecclGetUniqueId(void) {{ {body}; }}"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    result = rehearsal.all_reduce([str(library)], {}, 0.5 if "pause" in body else 30)
    assert not result["passed"]
    assert result["error"].startswith(error)


#: Does to itself what Docker's default filter does, keeps to one CPU, and then runs the probe.
CONFINED = """
import ctypes, json, os, struct
from accel_xpu.oneccl.install import host_limits

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
PIDFD_GETFD, DENY, ALLOW = 438, 0x50001, 0x7FFF0000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2
steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, PIDFD_GETFD)]
steps += [(RETURN, 0, 0, DENY), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(json.dumps(host_limits()))
"""


def test_a_seccomp_filter_shows_and_a_mere_taskset_does_not():
    limits = json.loads(subprocess.check_output([sys.executable, "-c", CONFINED]))
    assert limits["pidfd"] is False
    assert set(limits["cpuset"]) >= os.sched_getaffinity(0)
