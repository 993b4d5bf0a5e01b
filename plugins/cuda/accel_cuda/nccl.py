"""The collective plan, NCCL with one card a rank, and the facts behind its rules."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from accel.spi import (
    CollectivePlan,
    Facts,
    ProbeFailed,
    Rank,
    Setting,
    Stage,
    rule_findings,
    version_tuple,
)
from accel_cuda.capability import BACKEND

#: The segment in /dev/shm through which a rank receives on one channel, and the fewest channels.
_SHM_SEGMENT_BYTES = 9_637_888
_FEWEST_CHANNELS = 2
#: From these versions of NCCL and of the driver's CUDA, cuMem host memory replaces /dev/shm.
_CUMEM_HOST_NCCL = (2, 24)
_CUMEM_HOST_DRIVER = (12, 6)

_LOUD = Setting("NCCL_DEBUG", "WARN", "Without it NCCL does not say why it fails.")
_LOOPBACK = Setting(
    "NCCL_SOCKET_IFNAME",
    "lo",
    "All ranks are on this host, so no firewall or VPN need come between them.",
)


def collective_plan(rank: Rank, facts: Facts) -> CollectivePlan:
    has_loopback = "lo" in facts["interface_names"]["usable"]
    wanted = [_LOUD, _LOOPBACK] if has_loopback and not rank.spans_hosts else [_LOUD]
    return CollectivePlan(
        transport="nccl",
        settings=tuple(setting for setting in wanted if setting.name not in rank.environ),
        # Ranks that disagree on these choose different algorithms or transports, and hang.
        shared_variables=(
            *("NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"),
            *("NCCL_IB_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_CUMEM_ENABLE", "NCCL_SOCKET_FAMILY"),
        ),
        findings=rule_findings(facts, BACKEND, [Stage.COLLECTIVE], rank),
    )


def nccl(facts: Facts) -> dict[str, Any]:
    """The `nccl` fact."""
    env, ranks = facts["env"], facts["launch"]["local_world_size"]
    version = _installed_version(facts)
    family = {"AF_INET": ["ipv4"], "AF_INET6": ["ipv6"]}.get(env.get("NCCL_SOCKET_FAMILY", ""))
    reachable = [
        interface
        for interface in facts["interfaces"]
        if interface["up"] and any(interface[kind] for kind in family or ("ipv4", "ipv6"))
    ]
    names = [interface["name"] for interface in reachable]
    no_peer = _pairs_without_peer_access(facts["cuda"]["cards"][:ranks])
    uses_shm = (
        ranks > 1
        and env.get("NCCL_SHM_DISABLE") != "1"
        and (bool(no_peer) or env.get("NCCL_P2P_DISABLE") == "1")
        and not _uses_cumem_host(facts, version)
    )
    return {
        "version": version,
        "interfaces": names,
        "selected": selected_interfaces(env.get("NCCL_SOCKET_IFNAME", ""), names),
        "no_peer": no_peer,
        "shm_needed": ranks * _FEWEST_CHANNELS * _SHM_SEGMENT_BYTES if uses_shm else 0,
    }


def _installed_version(facts: Facts) -> str | None:
    with contextlib.suppress(ProbeFailed):  # most of the rules hold for any version
        return next((v for name, v in facts["packages"].items() if "nccl" in name), None)
    return None


def selected_interfaces(setting: str, names: Sequence[str]) -> list[str] | None:
    """The interfaces that NCCL_SOCKET_IFNAME selects, or None where NCCL ignores it."""
    if len(setting) < 2:
        return None
    excludes = setting.startswith("^")
    exact = setting.removeprefix("^").startswith("=")
    entries = setting.removeprefix("^").removeprefix("=").split(",")
    listed = tuple(filter(None, (entry.partition(":")[0] for entry in entries)))

    def is_listed(name: str) -> bool:
        return not listed or (name in listed if exact else name.startswith(listed))

    return [name for name in names if is_listed(name) != excludes]


def _pairs_without_peer_access(cards: Sequence[Mapping[str, Any]]) -> list[str] | None:
    if len(cards) < 2 or any("peers" not in card for card in cards):
        return None
    return [
        f"{first['index']}-{second['index']}"
        for first in cards
        for second in cards
        if first["index"] < second["index"] and second["index"] not in first["peers"]
    ]


def _uses_cumem_host(facts: Facts, version: str | None) -> bool:
    """Whether NCCL may do without /dev/shm. An unknown version gets the benefit of the doubt."""
    # Docker's default profile forbids the NUMA calls that it needs, and NCCL then falls back.
    system = facts["system"]
    is_forbidden = system["container"] in ("docker", "podman") and not system.get("cap_sys_nice")
    return (
        (version is None or version_tuple(version) >= _CUMEM_HOST_NCCL)
        and version_tuple((facts["libcuda"] or {}).get("cuda")) >= _CUMEM_HOST_DRIVER
        and facts["env"].get("NCCL_CUMEM_HOST_ENABLE") != "0"
        and not is_forbidden
    )
