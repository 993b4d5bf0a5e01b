"""What a launch's oneCCL settings need of this host, as facts for the rules to compare."""

from __future__ import annotations

import math
from typing import Any

from accel.spi import Facts
from accel_xpu.oneccl import settings
from accel_xpu.oneccl.settings import QUEUE_SIZE, QUEUE_VARIABLES, SHM

_GIB = 2**30
# The size of one shm region, fitted to the smallest /dev/shm that libfabric 2.2 and 2.6 accept.
_REGION_BASE = 2**23 + 2**17
_TRANSMIT_ENTRY = 432
_RECEIVE_ENTRY = 4480
#: Earlier releases round a region up to a power of two.
_EXACT_REGIONS = (2, 6)
_SHORT_QUEUE = 1024
#: Earlier releases refuse a CCL_WORKER_AFFINITY that is too long.
_SPARE_CPUS_RELEASE = (2021, 15)
_PROVIDERS = {
    *("cxi", "efa", "gni", "lnx", "lpp", "mlx", "mrail", "net", "opx", "psm", "psm2", "psm3"),
    *("rxd", "rxm", "shm", "sm2", "sockets", "tcp", "ucx", "udp", "usnic", "verbs"),
}


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def region_bytes(transmit: int, receive: int, libfabric: str | None) -> int:
    """What the shm provider wants free in /dev/shm for each online CPU, whatever the ranks."""
    entries = _power_of_two(transmit) * _TRANSMIT_ENTRY + _power_of_two(receive) * _RECEIVE_ENTRY
    size = _REGION_BASE + entries
    return _power_of_two(size) if settings.is_before(libfabric, _EXACT_REGIONS) else size


def shared_memory(facts: Facts) -> dict[str, Any]:
    env, free = facts["ccl_env"], facts["shm"]["free"]
    fabric = facts["ofi_providers"] or {}
    cpus, version = facts["system"]["online_cpus"], fabric.get("version")
    transmit, receive = (settings.positive(env.get(name), QUEUE_SIZE) for name in QUEUE_VARIABLES)
    needed = cpus * region_bytes(transmit, receive, version)
    only = (settings.provider_filter(env) or "").lower() == SHM
    wanted = settings.uses_libfabric(env) and (only or env.get("CCL_ATL_SHM") == "1")
    return {
        "only": only,
        "needed": needed,
        # Where libfabric could be asked, its answer overrules the estimate.
        "short": wanted and free < needed and SHM not in fabric.get("working", ()),
        # Twice the need, since the ranks' own regions count against the free space.
        "roomy_gib": math.ceil((facts["shm"]["total"] - free + 2 * needed) / _GIB),
        "short_queues_fit": cpus * region_bytes(_SHORT_QUEUE, _SHORT_QUEUE, version) <= free,
    }


def workers(facts: Facts) -> dict[str, Any]:
    """Where oneCCL will pin its worker threads."""
    env, ranks = facts["ccl_env"], facts["launch"]["local_world_size"]
    count = settings.worker_count(env, ranks)
    given = env.get("CCL_WORKER_AFFINITY") or "auto"
    cpus = settings.cpu_list(given) or []
    strict = settings.is_before((facts["oneccl"] or {}).get("version"), _SPARE_CPUS_RELEASE)
    miscounted = bool(cpus) and (len(cpus) != count if strict else len(cpus) < count)
    if given == "auto" and "I_MPI_PIN_INFO" not in env:  # Intel MPI pins them itself
        cpus = settings.default_worker_cpus(facts, count)
    return {
        "count": count,
        "malformed": given != "auto" and not cpus,
        "listed": len(cpus),
        "miscounted": miscounted,
        "forbidden": settings.forbidden_cpus(facts, cpus[:count]),
        "allowed": settings.allowed_affinity(facts, env, ranks),
    }


def transport(facts: Facts) -> dict[str, Any]:
    """How the ranks will find and reach one another."""
    env = facts["ccl_env"]
    names = facts["interface_names"]["routed" if facts["launch"]["spans_hosts"] else "usable"]
    # oneCCL matches part of a name, and by default passes over every name with "lo" in it.
    part = env.get("CCL_KVS_IFACE")
    meets = (settings.LOOPBACK not in name if part is None else part in name for name in names)
    return {
        "libfabric": settings.uses_libfabric(env),
        "under_mpi": any(name in env for name in settings.MPI_VARIABLES),
        "providers_hidden": settings.providers_are_hidden(facts["oneccl"] or {}),
        "by_path": settings.has_by_path(facts),
        "can_meet": any(meets),
    }


def names_no_provider(facts: Facts) -> bool:
    """FI_PROVIDER is empty, or lists only names that no libfabric has."""
    env = facts["ccl_env"]
    given = env.get("FI_PROVIDER")
    if given is None or given.startswith("^") or (not given and env.get("CCL_ATL_SHM") == "1"):
        return False
    known = _PROVIDERS.union((facts["ofi_providers"] or {}).get("loaded", ()))
    cores = (entry.partition(";")[0].removeprefix("ofi_") for entry in given.lower().split(","))
    return known.isdisjoint(cores)
