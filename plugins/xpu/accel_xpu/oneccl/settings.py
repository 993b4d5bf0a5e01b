"""What Accel sets for oneCCL, and what oneCCL makes of a set of variables. It only reads facts."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from accel.spi import Facts, ProbeFailed, Setting, version_tuple

Environ = Mapping[str, str]

OWN_ENGINE = "accel"
LOOPBACK = "lo"
SHM = "shm"
#: oneCCL's default for both of the shm provider's queues, eight times libfabric's own.
QUEUE_SIZE = 8192
QUEUE_VARIABLES = ("FI_SHM_TX_SIZE", "FI_SHM_RX_SIZE")
MPI_VARIABLES = ("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "PMIX_RANK")

#: From this release on, handles go by pidfd, and by drmfd wherever pidfd is denied.
_PIDFD_RELEASE = (2021, 14)
_BY_PATH = PurePosixPath("/dev/dri/by-path")
_CPU_RANGE = re.compile(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*")
_MOST_WORKERS = 4096


def is_before(version: str | None, release: tuple[int, ...]) -> bool:
    """An unknown version counts as the newest."""
    return () < version_tuple(version) < release


def positive(text: str | None, default: int) -> int:
    number = int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else 0
    return number or default


def planned(
    facts: Facts, env: Environ, local_rank: int, launch: Mapping[str, Any]
) -> list[Setting]:
    """One rank's settings. Only its place among the ranks ever replaces a user's value."""
    ranks = launch["local_world_size"]
    defaults = _defaults(facts, env, ranks, launch["spans_hosts"])
    return [
        Setting("CCL_LOCAL_RANK", str(local_rank), "oneCCL pins workers and finds peers by it"),
        Setting("CCL_LOCAL_SIZE", str(ranks), "the number of ranks on this host"),
        *(setting for setting in defaults if setting.name not in env),
    ]


def _defaults(facts: Facts, env: Environ, ranks: int, spans_hosts: bool) -> Iterator[Setting]:
    yield Setting("CCL_PROCESS_LAUNCHER", "none", "the local rank and size are given directly")
    yield Setting("CCL_ATL_TRANSPORT", "ofi", "the default, mpi, needs ranks started by mpirun")
    if not spans_hosts:
        yield Setting("FI_PROVIDER", "tcp", "it needs no network card and no room in /dev/shm")
        yield Setting("FI_TCP_IFACE", LOOPBACK, "every rank is on this host")
        yield Setting("CCL_KVS_IFACE", LOOPBACK, "oneCCL passes over loopback unless it is named")
    oneccl = facts["oneccl"] or {}
    if providers_are_hidden(oneccl):
        reason = "this libfabric keeps its providers where oneCCL does not look"
        yield Setting("FI_PROVIDER_PATH", oneccl["provider_folder"], reason)
    if is_before(oneccl.get("version"), _PIDFD_RELEASE) and not has_by_path(facts):
        reason = "this release's default, drmfd, needs /dev/dri/by-path"
        yield Setting("CCL_ZE_IPC_EXCHANGE", "sockets", reason)
    if forbidden_cpus(facts, default_worker_cpus(facts, worker_count(env, ranks))):
        reason = "oneCCL's default, the host's last CPUs, lies outside this cpuset"
        yield Setting("CCL_WORKER_AFFINITY", allowed_affinity(facts, env, ranks), reason)


def effective_environ(facts: Facts) -> dict[str, str]:
    """The variables that the first rank's oneCCL sees. Other engines do not apply Accel's plan."""
    env, launch = facts["env"], facts["launch"]
    settings = planned(facts, env, 0, launch) if launch["engine"] == OWN_ENGINE else []
    return {**env, **{setting.name: setting.value for setting in settings}}


def providers_are_hidden(oneccl: Mapping[str, Any]) -> bool:
    folder = oneccl.get("provider_folder")
    return bool(folder) and folder not in oneccl["default_provider_path"].split(":")


def uses_libfabric(env: Environ) -> bool:
    under_mpi = any(name in env for name in MPI_VARIABLES)
    return env.get("CCL_ATL_TRANSPORT", "mpi" if under_mpi else "ofi").lower() != "mpi"


def provider_filter(env: Environ) -> str | None:
    """FI_PROVIDER as libfabric gets it: with CCL_ATL_SHM, oneCCL adds shm to one that is set."""
    given = env.get("FI_PROVIDER")
    if given is None or SHM in given or env.get("CCL_ATL_SHM") != "1":
        return given
    return f"{given},{SHM}" if given else SHM


def has_by_path(facts: Facts) -> bool:
    """drmfd has its links to the render nodes, or the user has named another folder of them."""
    by_path = facts["xpu_cards"]["by_path"]
    complete = by_path["links"] and not by_path["dangling"]
    if container := facts["launch"]["container"]:  # --device makes the nodes, but not the links
        complete = complete and any(_BY_PATH.is_relative_to(mount) for mount in container["mounts"])
    return bool(complete or "CCL_DRMFD_DEV_RENDER_DIR_PATH" in facts["env"])


def has_pidfd(facts: Facts) -> bool:
    if facts["xpu_in_other_image"]:
        return bool(facts["system"]["cap_sys_ptrace"])  # Docker's default filter goes by this
    return bool((facts["ccl_host"] or {}).get("pidfd", True))


def handle_exchange(facts: Facts) -> str:
    """How ranks will pass GPU memory to one another, which is not always what was asked for."""
    asked = facts["ccl_env"].get("CCL_ZE_IPC_EXCHANGE", "").lower()
    if is_before((facts["oneccl"] or {}).get("version"), _PIDFD_RELEASE):
        return asked or "drmfd"
    return (asked or "pidfd") if facts["ccl_pidfd"] else "drmfd"


def worker_count(env: Environ, ranks: int) -> int:
    """oneCCL's worker threads on this host."""
    return min(ranks * positive(env.get("CCL_WORKER_COUNT"), 1), _MOST_WORKERS)


def default_worker_cpus(facts: Facts, workers: int) -> list[int]:
    return list(reversed(range(facts["system"]["online_cpus"])))[:workers]


def cpu_list(text: str) -> list[int] | None:
    """The CPUs in a list such as `0,4-7`; None where it is not one."""
    cpus: list[int] = []
    for part in text.split(","):
        bounds = _CPU_RANGE.fullmatch(part)
        span = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if not span:
            return None
        cpus += span[:_MOST_WORKERS]
    return cpus


def _cpuset(facts: Facts) -> list[int]:
    """The CPUs that a worker may be pinned to; failing that probe, those this process runs on."""
    with contextlib.suppress(ProbeFailed):
        if limits := facts["ccl_host"]:
            return list(limits["cpuset"])
    return list(facts["system"]["allowed_cpus"])


def forbidden_cpus(facts: Facts, cpus: list[int]) -> list[int]:
    return sorted(set(cpus) - set(_cpuset(facts)))


def allowed_affinity(facts: Facts, env: Environ, ranks: int) -> str:
    """A CCL_WORKER_AFFINITY that works here: like oneCCL's default, but within the cpuset."""
    cpus = itertools.cycle(reversed(_cpuset(facts)))
    return ",".join(map(str, itertools.islice(cpus, worker_count(env, ranks))))
