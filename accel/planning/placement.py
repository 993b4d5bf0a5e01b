"""Decides how many layers' experts stay in host memory, and whether the hosts can hold them.

`hosts` has the CPU of each rank's machine, with equal identities on one machine. It is empty where
no backend has a CPU.
"""

from __future__ import annotations

import bisect
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from accel.models.foreign.layout import ForeignLayout, needs_own_family
from accel.models.layout import ModelLayout
from accel.planning.memory import Footprint, reserve_bytes
from accel.planning.stages import Planner, RankPlan, Split
from accel.settings import AUTO, Settings
from accel.spi import Device, Finding, InputError, LaunchError
from accel.spi.text import size_text

FLAG = "--n-cpu-moe"
#: Without `--max-model-len`, `auto` makes room for this context, which coding agents need.
_USEFUL_CONTEXT = 32768


def place_experts(
    layout: ModelLayout, settings: Settings, devices: Sequence[Device], hosts: Sequence[Device]
) -> tuple[ModelLayout, Settings]:
    """The layout with its experts placed, and the settings with the number of layers moved."""
    wanted, most = settings.n_cpu_moe, len(layout.expert_layers)
    if not wanted:
        return layout, settings
    if not most and wanted != AUTO:
        message = f"{FLAG} moves routed experts, and this {layout.spec.family} model has none."
        fix = f"Drop {FLAG}, or pass {FLAG} auto, which suits every model."
        raise InputError(Finding.error("model-has-no-experts", message, fix))
    if not most or devices[0].is_cpu:
        return layout, replace(settings, n_cpu_moe=0)
    if isinstance(layout, ForeignLayout):
        raise needs_own_family(FLAG, layout.spec)
    if not hosts:
        message = f"{FLAG} needs a backend for the CPU, and none has found one."
        fix = "Drop --disable-plugin cpu, or see why with `accel devices`."
        raise LaunchError(Finding.error("host-backend-missing", message, fix))
    count = (
        min(wanted, most) if isinstance(wanted, int) else _auto(layout, settings, devices, hosts)
    )
    return layout.with_host_experts(count), replace(settings, n_cpu_moe=count)


def fit_ranks(split: Split, settings: Settings, hosts: Sequence[Device]) -> list[RankPlan]:
    """Raises LaunchError where a device or a host has too little memory."""
    ranks = split.fit(settings)
    if shortage := host_shortage(split.footprints, hosts):
        raise LaunchError(shortage)
    users = [index for index, rank in enumerate(ranks) if rank.memory.host_bytes]
    sharing = Counter(hosts[index].identity for index in users)
    for index in users:
        host = hosts[index]
        threads = max(1, (settings.threads or host.threads) // sharing[host.identity])
        ranks[index] = replace(ranks[index], host=replace(host, threads=threads))
    return ranks


def host_budget(host: Device) -> int:
    return max(0, host.free_memory - reserve_bytes(host))


def host_shortage(ranks: Sequence[Footprint], hosts: Sequence[Device]) -> Finding | None:
    needs = Counter[Device]()
    for rank, host in zip(ranks, hosts, strict=False):
        if rank.host_bytes:
            first = next(each for each in hosts if each.identity == host.identity)
            shared = rank.weight_bytes + rank.buffer_bytes if rank.device.shares_host_memory else 0
            needs[first] += rank.host_bytes + shared
    for host, needed in needs.items():
        if needed > host_budget(host):
            return Finding.error(
                "host-memory-too-small",
                f"With {FLAG} the model needs {size_text(needed)} of host memory, and may use "
                f"{size_text(host_budget(host))}.",
                f"Lower {FLAG}, use a smaller format, or end other programs that hold memory.",
                free=size_text(host.free_memory),
                total=size_text(host.total_memory),
            )
    return None


def layers_that_would_fit(
    layout: ModelLayout, settings: Settings, devices: Sequence[Device], hosts: Sequence[Device]
) -> tuple[int, int] | None:
    """What `auto` would choose and the host memory that takes, if it moves some and then fits."""
    try:
        layout, settings = place_experts(layout, replace(settings, n_cpu_moe=AUTO), devices, hosts)
        if not settings.n_cpu_moe:
            return None
        ranks = fit_ranks(Planner(layout, settings, devices).split(devices), settings, hosts)
    except (InputError, LaunchError):
        return None
    return len(layout.precision.host_layers), sum(rank.memory.host_bytes for rank in ranks)


def placement_findings(layout: ModelLayout, ranks: Sequence[RankPlan]) -> list[Finding]:
    if not (moved := len(layout.precision.host_layers)):
        return []
    size = size_text(sum(rank.memory.host_bytes for rank in ranks))
    threads = sum(rank.host.threads for rank in ranks if rank.host)
    message = (
        f"The experts of {moved} of {len(layout.expert_layers)} layers take {size} of host memory, "
        f"and run on {threads} CPU thread{'s' * (threads > 1)}."
    )
    return [Finding.info("experts-on-host", message)]


def _auto(
    layout: ModelLayout, settings: Settings, devices: Sequence[Device], hosts: Sequence[Device]
) -> int:
    """The fewest layers that leave the devices room to serve, as far as the hosts can hold them."""

    @functools.cache
    def planner(count: int) -> Planner:
        return Planner(layout.with_host_experts(count), settings, devices)

    def overflows_host(count: int) -> bool:
        return host_shortage(planner(count).split(devices).footprints, hosts) is not None

    # The runtime takes its share only at load, by when it is too late to move another layer.
    loaded = [replace(each, free_memory=each.free_memory - reserve_bytes(each)) for each in devices]
    context = settings.max_model_len or min(layout.spec.max_positions, _USEFUL_CONTEXT)
    if planner(0).has_room(loaded, context):
        return 0
    counts = range(len(layout.expert_layers))
    wanted = bisect.bisect(counts, False, 1, key=lambda n: planner(n).has_room(loaded, context))
    if not overflows_host(wanted):
        return wanted
    held = bisect.bisect(range(wanted), False, key=overflows_host) - 1
    return held if planner(held).fits(devices) else wanted
