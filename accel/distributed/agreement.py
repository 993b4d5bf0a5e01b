"""Compares what the ranks say of themselves, before a difference can make them hang."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from accel.distributed.place import ranks_text
from accel.spi import CollectivePlan, Finding


def shared_variables(plan: CollectivePlan, environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if name.startswith(plan.shared_variables) and name not in plan.per_rank_variables
    }


def disagreements(
    shared: Mapping[int, Mapping[str, Any]], hosts: Mapping[int, str]
) -> Iterator[Finding]:
    """One finding for each name whose value is not the same on every rank."""
    for name in dict.fromkeys(name for values in shared.values() for name in values):
        holders: dict[str, list[int]] = {}
        for rank, values in shared.items():
            value = values.get(name)
            shown = "unset" if value is None else json.dumps(value, sort_keys=True)
            holders.setdefault(shown, []).append(rank)
        if len(holders) > 1:
            sides = (f"{value} for {ranks_text(own, hosts)}" for value, own in holders.items())
            yield Finding.error(
                "ranks-disagree",
                f"The ranks differ in {name}: it is {', and '.join(sides)}.",
                f"Start every rank with the same {name}.",
            )


def duplicate_devices(
    devices: Mapping[int, Mapping[str, Any]], hosts: Mapping[int, str]
) -> Iterator[Finding]:
    """Devices are told apart by their identity; without one, nothing can be said."""
    users: dict[tuple[str, str], list[int]] = {}
    for rank, device in devices.items():
        if device["identity"]:
            users.setdefault((hosts[rank], device["identity"]), []).append(rank)
    for (_, identity), ranks in users.items():
        if len(ranks) > 1:
            yield Finding.error(
                "duplicate-gpu-ranks",
                f"One {devices[ranks[0]]['name']} is the device of {ranks_text(ranks, hosts)}.",
                "Give each rank of a host its own LOCAL_RANK, and let all see the same devices.",
                identity=identity,
            )
