"""Cores, memory and instruction sets, on this machine and on made-up /proc and /sys trees."""

import os
import subprocess
import sys

import pytest

import accel_cpu
from accel.spi import NormProblem, Rank, Severity
from accel_cpu import backend, library, machine
from tests.cpu.native import KERNEL, device

GIB = 2**30
HOST = {"proc/meminfo": f"MemTotal:  {64 * 2**20} kB\nMemAvailable:  {40 * 2**20} kB\n"}
NORM = NormProblem(dtype="float32", width=8, eps=1e-5)


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """Probes a tree of files, as a process that may run on eight CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)))

    def of(files):
        for name, text in (HOST | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        facts = machine.probe(tmp_path)
        return facts["threads"], facts["total_memory"] / GIB, facts["free_memory"] / GIB

    return of


def test_no_cgroups(probe):
    assert probe({}) == (8, 64, 40)


def test_two_threads_of_a_core_count_once(probe):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    assert probe({siblings.format(n): f"{n % 4},{n % 4 + 4}" for n in range(8)})[0] == 4


def test_nested_version_2_groups_give_the_tightest_limits(probe):
    files = {
        "proc/self/cgroup": "0::/pod/app",
        "proc/self/mountinfo": r"30 25 0:26 / /sys/c\040g rw shared:4 - cgroup2 cgroup2 rw",
        "sys/c g/pod/cpu.max": "250000 100000",
        "sys/c g/pod/app/cpu.max": "max 100000",
        "sys/c g/pod/memory.max": 16 * GIB,
        "sys/c g/pod/memory.current": 15 * GIB,
        "sys/c g/pod/memory.stat": f"anon 5\nactive_file {GIB}\ninactive_file {GIB}",
        "sys/c g/pod/app/memory.max": 8 * GIB,
        "sys/c g/pod/app/memory.current": GIB,
        "sys/c g/other/cpu.max": "1000 100000",
    }
    assert probe(files) == (3, 8, 3)


@pytest.mark.parametrize(("quota", "threads"), [(50000, 1), (-1, 8), (6400000, 8)])
def test_a_version_1_container_that_sees_its_group_as_the_top(probe, quota, threads):
    files = {
        "proc/self/cgroup": "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/x\n0::/",
        "proc/self/mountinfo": "1 0 0:1 /docker/a /sys/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        "2 0 0:2 /docker/a /sys/memory ro - cgroup cgroup rw,memory",
        "sys/cpu/cpu.cfs_quota_us": quota,
        "sys/cpu/cpu.cfs_period_us": 100000,
        "sys/memory/memory.limit_in_bytes": 4 * GIB,
        "sys/memory/memory.usage_in_bytes": 3 * GIB,
        "sys/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
    }
    assert probe(files) == (threads, 4, 2)


def test_this_machine_under_an_affinity_mask_and_without_torch():
    script = (
        "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from accel_cpu import backend, machine;"
        "(cpu,) = backend.discover({'cpu': machine.probe()}).devices;"
        "print(cpu.threads, 0 < cpu.free_memory <= cpu.total_memory, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["1", "True", "False"]


def test_an_unknown_instruction_set_is_refused_with_the_known_ones(monkeypatch):
    monkeypatch.setenv(library.CAP_VARIABLE, "portabel")
    (reason,) = KERNEL["norm"].refusals(NORM, device())
    assert reason.severity is Severity.ERROR
    assert "Did you mean portable?" in reason.fix
    assert backend.discover({"cpu": machine.probe()}).findings == (reason,)


@pytest.mark.parametrize(("content", "words"), [(None, "not built"), (b"junk", "cannot be loaded")])
def test_without_a_usable_library_there_is_a_device_and_a_warning(
    tmp_path, monkeypatch, content, words
):
    if content:
        (tmp_path / library.FILE_NAME).write_bytes(content)
    monkeypatch.setattr(accel_cpu, "__path__", [str(tmp_path)])
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    (reason,) = KERNEL["norm"].refusals(NORM, device())
    assert (reason.code, reason.severity) == ("native-kernels-missing", Severity.WARNING)
    assert words in reason.message
    discovery = backend.discover({"cpu": machine.probe()})
    assert len(discovery.devices) == 1
    assert discovery.findings == (reason,)


@pytest.mark.parametrize(
    ("world_size", "environ", "expected"),
    [(2, {}, ["lo"]), (4, {}, []), (2, {"GLOO_SOCKET_IFNAME": "eth1"}, [])],
)
def test_gloo_keeps_to_loopback_on_one_host_unless_told_otherwise(world_size, environ, expected):
    rank = Rank(rank=0, world_size=world_size, local_rank=0, local_world_size=2, environ=environ)
    plan = backend.collective_plan(rank, {})
    assert (plan.transport, plan.shares_devices) == ("gloo", True)
    assert [setting.value for setting in plan.settings] == expected
