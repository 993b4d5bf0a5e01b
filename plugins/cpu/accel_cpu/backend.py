"""The CPU as a device, and how its ranks talk to each other."""

from __future__ import annotations

import sys

from accel.spi import CollectivePlan, Device, Discovery, Facts, Finding, Rank, Setting
from accel_cpu import machine

NAME = "cpu"
PROBE = "cpu"

_INTERFACE_VARIABLE = "GLOO_SOCKET_IFNAME"


def discover(facts: Facts) -> Discovery:
    cpu = facts[PROBE]
    device = Device(
        backend=NAME,
        name=cpu["name"],
        torch_device="cpu",
        total_memory=cpu["total_memory"],
        free_memory=cpu["free_memory"],
        features=frozenset(cpu["instruction_sets"]),
        shares_host_memory=True,
        threads=cpu["threads"],
        details={key: cpu[key] for key in ("instruction_set", "cpus", "cores", "cpu_quota")},
    )
    return Discovery((device,), tuple(map(Finding.from_json, cpu["findings"])))


def free_memory(device: Device) -> int:
    return machine.memory().free


def collective_plan(rank: Rank, facts: Facts) -> CollectivePlan:
    loopback = Setting(
        _INTERFACE_VARIABLE,
        "lo" if sys.platform == "linux" else "lo0",
        "Every rank is on this host, so gloo need not resolve its name or listen on the network.",
    )
    chosen = rank.spans_hosts or _INTERFACE_VARIABLE in rank.environ
    return CollectivePlan(
        transport="gloo", settings=() if chosen else (loopback,), shares_devices=True
    )
