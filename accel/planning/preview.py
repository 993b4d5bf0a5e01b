"""What a launch would be, for `accel plan`. Unlike a launch, it has an answer when nothing fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from accel.checkpoints.source import open_model
from accel.models.generation_config import read_generation_config
from accel.models.layout import ModelLayout
from accel.models.shard import Shard
from accel.planning.alternatives import spread_over, what_would_fit
from accel.planning.draft import require_same_vocabulary
from accel.planning.hardware import described_host
from accel.planning.launch import find_devices, host_picker, lay_out, require_known_ops
from accel.planning.memory import MemoryPlan, memory_budget
from accel.planning.placement import fit_ranks, host_budget, place_experts
from accel.planning.stages import Planner, Split, require_parallel_sizes
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import Settings
from accel.spi import Device, Finding, LaunchError

_NO_WAY = "No format, context or number of these devices is enough. Use larger ones."


@dataclass(frozen=True, kw_only=True)
class Preview:
    #: With the parallel sizes that were chosen.
    settings: Settings
    layout: ModelLayout
    split: Split
    #: Each rank's. Empty where the launch does not fit.
    memory: list[MemoryPlan]
    #: None for devices that are only described.
    kernels: KernelPicker | None
    host_kernels: KernelPicker | None
    #: The CPU beside each rank's device. Empty where its memory is not known.
    hosts: Sequence[Device]
    findings: tuple[Finding, ...]


def preview(
    settings: Settings,
    described: Sequence[Device] = (),
    registry: Registry | None = None,
    host_memory: int | None = None,
) -> Preview:
    """For this machine, or for the described devices, in one machine. It reads no weights."""
    registry = registry or load_registry(settings.disable_plugin)
    if described:
        room = sum(memory_budget(settings, device) for device in described)
        host = described_host(host_memory)
        room += host_budget(host) if host_memory and settings.n_cpu_moe else 0
        source = open_model(settings.model, settings.revision, room)
        layout = lay_out(source, settings, registry, described)
        require_parallel_sizes(layout, settings)
        hosts: Sequence[Device] = [host] * len(described)
        settings = spread_over(layout, settings, described)
        devices, findings = described[: settings.world_size], _count(settings, len(described))
    else:
        source, (devices, hosts, findings) = find_devices(settings, registry)
        layout = lay_out(source, settings, registry, devices)
    asked = layout.limit(settings)
    layout, settings = place_experts(layout, asked, devices, hosts)
    require_known_ops(layout, settings)
    require_same_vocabulary(source, settings)
    generation = read_generation_config(source, layout.spec.vocab_size, layout.spec.max_positions)
    findings += generation.findings

    split = Planner(layout, settings, devices).split(devices)
    try:
        memory = [rank.memory for rank in fit_ranks(split, settings, hosts)]
        findings += memory[0].findings
    except LaunchError as error:
        laid_out = partial(lay_out, source, registry=registry, devices=devices)
        ways = list(what_would_fit(laid_out, asked, devices, hosts))
        fix = "\n".join(["Any one of these would fit:", *ways]) if ways else _NO_WAY
        memory, findings = [], (replace(error.findings[0], fix=fix), *findings)
    kernels = None if described else _kernels(layout, settings, registry, devices[0])
    host_kernels = None
    if settings.n_cpu_moe and not described:
        host_kernels = host_picker(settings, registry, hosts[0], self_test=False)
        host_kernels.choose_all(layout.problems(on_host=True))
    notes = [note for picker in (kernels, host_kernels) if picker for note in picker.findings()]
    return Preview(
        settings=settings,
        layout=layout,
        split=split,
        memory=memory,
        kernels=kernels,
        host_kernels=host_kernels,
        hosts=() if described and not host_memory else hosts[: len(devices)],
        findings=(*findings, *layout.findings(), *notes),
    )


def _count(settings: Settings, count: int) -> tuple[Finding, ...]:
    used = settings.world_size
    if used > count:
        message = f"These parallel sizes need {used} devices, and --devices gives {count}."
        fix = "Leave the sizes out, and they are chosen."
        raise LaunchError(Finding.error("too-few-devices", message, fix))
    if used == count:
        return ()
    message = f"This split uses the first {used} of the {count} devices."
    return (Finding.info("devices-left-over", message, "The others could serve a second copy."),)


def _kernels(
    whole: ModelLayout, settings: Settings, registry: Registry, device: Device
) -> KernelPicker:
    """By what kernels declare. A launch also tests them, and times some against each other."""
    picker = KernelPicker(
        registry, device, strict=settings.strict, self_test=False, forced=settings.forced_kernels
    )
    size = settings.tensor_parallel_size
    for rank in {0, size - 1}:  # the narrowest slice and the widest
        own = type(whole)(whole.spec, whole.precision, Shard(None, rank, size))
        picker.choose_all(own.problems())
    return picker
