"""Gives each rank of one host its device."""

from __future__ import annotations

from dataclasses import replace

from accel.spi import Device, Finding, LaunchError, Rank
from accel.spi.validation import ProbeFailed
from accel.validation.preflight import Preflight


def local_devices(preflight: Preflight, count: int, threads: int | None = None) -> list[Device]:
    """One for each of `count` ranks, from the chosen device on.

    Ranks that share a device get equal parts of its memory, and all divide the host's threads.
    """
    choice = preflight.choice
    name = choice.backend.name
    if count > 1:
        require_collectives(preflight)
    usable = choice.devices[choice.devices.index(choice.device) :]
    if len(usable) < count and not _shares_devices(preflight, count):
        raise LaunchError(
            Finding.error(
                "too-few-devices",
                f"{count} ranks on this host need a device each, and {name} has {len(usable)} "
                f"from {choice.device.label} on.",
                "Lower --tensor-parallel-size or --pipeline-parallel-size, or add hosts with "
                "torchrun or Ray.",
                devices=[device.label for device in choice.devices],
            )
        )
    chosen = [usable[rank % len(usable)] for rank in range(count)]
    return [
        replace(
            device,
            total_memory=device.total_memory // chosen.count(device),
            free_memory=device.free_memory // chosen.count(device),
            threads=max(1, (threads or device.threads) // count),
        )
        for device in chosen
    ]


def require_collectives(preflight: Preflight) -> None:
    backend = preflight.choice.backend
    if backend.collective_plan is None:
        message = f"The {backend.name} backend has no collective plan, so it runs on one device."
        fix = "Drop --tensor-parallel-size and --pipeline-parallel-size."
        raise LaunchError(Finding.error("collective-backend-missing", message, fix))


def _shares_devices(preflight: Preflight, count: int) -> bool:
    plan = preflight.choice.backend.collective_plan
    rank = Rank(rank=0, world_size=count, local_rank=0, local_world_size=count)
    try:
        return plan is not None and plan(rank, preflight.facts).shares_devices
    except (KeyError, ProbeFailed):  # facts from a snapshot may lack what the plan reads
        return False
