"""Works out a launch before any weight is read and without torch, so that it fails early.

Only a model that is none of our families needs torch, for transformers to describe it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource, open_model
from accel.distributed.devices import local_devices
from accel.models.families import describe
from accel.models.foreign.layout import ForeignLayout, Survey, needs_own_family
from accel.models.generation_config import GenerationConfig, read_generation_config
from accel.models.layout import ModelLayout
from accel.models.precision import plan_precision
from accel.models.spec import ModelSpec
from accel.planning.draft import DraftPlan, plan_draft, require_same_vocabulary
from accel.planning.memory import MemoryPlan, memory_budget, summed
from accel.planning.placement import (
    FLAG,
    fit_ranks,
    host_budget,
    layers_that_would_fit,
    place_experts,
    placement_findings,
)
from accel.planning.stages import Planner, RankPlan, require_parallel_sizes
from accel.registry.devices import find_host
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import Settings
from accel.spi import Backend, Device, ExpertsProblem, Finding, InputError, LaunchError
from accel.spi.text import choices_text, size_text
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch

#: The name of the experts op where the host runs it, for `--kernel` and in lists of kernels.
HOST_EXPERTS = "host_experts"


class Machines(NamedTuple):
    """What a launch's ranks have found."""

    devices: Sequence[Device]
    #: The CPU beside each device; see `accel.planning.placement`.
    hosts: Sequence[Device]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class LaunchPlan:
    """A launch that has passed every check that needs no weights."""

    settings: Settings
    registry: Registry
    backend: Backend
    #: Rank 0's device, the whole model and the bytes of all ranks; see `for_rank`.
    device: Device
    host: Device | None
    layout: ModelLayout
    memory: MemoryPlan
    ranks: tuple[RankPlan, ...]
    source: ModelSource
    generation_config: GenerationConfig
    findings: tuple[Finding, ...]

    @cached_property
    def draft(self) -> DraftPlan | None:
        return plan_draft(self.source, self.layout, self.settings, self.registry, self.device)

    def for_rank(self, rank: int) -> LaunchPlan:
        own = self.ranks[rank]
        layout = type(self.layout)(self.layout.spec, self.layout.precision, own.shard)
        return replace(self, device=own.device, host=own.host, layout=layout, memory=own.memory)


def plan_launch(
    settings: Settings, registry: Registry | None = None, local_world_size: int | None = None
) -> LaunchPlan:
    """Raises InputError for a bad name or file, and LaunchError where the machine falls short.

    With `local_world_size`, each host has that many ranks and is taken to be like this one.
    """
    registry = registry or load_registry(settings.disable_plugin)
    source, machines = find_devices(settings, registry, local_world_size)
    return plan_on(machines, source, settings, registry)


def find_devices(
    settings: Settings, registry: Registry, local_world_size: int | None = None
) -> tuple[ModelSource, Machines]:
    """Check this machine and open the model."""
    launch = replace(launch_of(settings), local_world_size=local_world_size)
    preflight = check_launch(registry, launch, skip_checks=settings.skip_checks)
    room = memory_budget(settings, preflight.choice.device) * settings.world_size
    host = find_host(registry, preflight.facts, preflight.choice.device)
    room += host_budget(host) if host and settings.n_cpu_moe else 0
    source = open_model(settings.model, settings.revision, room)
    if settings.world_size > 1:  # more devices are no fix for a size that the model rules out
        layout = lay_out(source, settings, registry, [preflight.choice.device])
        require_parallel_sizes(layout, settings)
    own = local_devices(preflight, local_world_size or settings.world_size, settings.threads)
    ranks = range(settings.world_size)
    hosts = [replace(host, identity=str(rank // len(own))) for rank in ranks] if host else []
    return source, Machines([own[rank % len(own)] for rank in ranks], hosts, preflight.findings)


def plan_on(
    machines: Machines, source: ModelSource, settings: Settings, registry: Registry
) -> LaunchPlan:
    devices, hosts, findings = machines
    layout = lay_out(source, settings, registry, devices)
    layout, settings = place_experts(layout, layout.limit(settings), devices, hosts)
    require_known_ops(layout, settings)
    require_same_vocabulary(source, settings)
    generation = read_generation_config(source, layout.spec.vocab_size, layout.spec.max_positions)
    try:
        ranks = fit_ranks(Planner(layout, settings, devices).split(devices), settings, hosts)
    except LaunchError as error:
        found = layers_that_would_fit(layout, settings, devices, hosts)
        raise _with_proposal(error, found) from None
    findings += (*layout.findings(), *placement_findings(layout, ranks), *generation.findings)
    return LaunchPlan(
        settings=settings,
        registry=registry,
        backend=registry.backend(devices[0].backend),
        device=devices[0],
        host=ranks[0].host,
        layout=layout,
        memory=summed([rank.memory for rank in ranks]),
        ranks=tuple(ranks),
        source=source,
        generation_config=generation,
        findings=findings,
    )


def _with_proposal(error: LaunchError, found: tuple[int, int] | None) -> LaunchError:
    if found is None:
        return error
    (first, *others), (layers, size) = error.findings, found
    proposal = f"It fits with {FLAG} {layers}, which keeps {size_text(size)} in host memory."
    return LaunchError(replace(first, fix=f"{proposal} {first.fix}"), *others)


def describe_model(source: ModelSource, settings: Settings) -> ModelSpec:
    """As one of our families, or else as a decoder that transformers has. That imports torch."""
    try:
        return describe(source.read_json(CONFIG))
    except InputError as error:
        if error.findings[0].code != "architecture-unknown":
            raise
        from accel.models.foreign.survey import describe_foreign

        if (spec := describe_foreign(source)) is None:
            raise
    if settings.world_size > 1:
        kind = "tensor" if settings.tensor_parallel_size > 1 else "pipeline"
        raise needs_own_family(f"--{kind}-parallel-size", spec)
    return spec


def lay_out(
    source: ModelSource, settings: Settings, registry: Registry, devices: Sequence[Device]
) -> ModelLayout:
    """The whole model, in a dtype that every device computes in."""
    weakest = min(devices, key=lambda device: len(device.dtypes))
    common = tuple(dtype for dtype in weakest.dtypes if all(dtype in d.dtypes for d in devices))
    spec = describe_model(source, settings)
    kind = ForeignLayout if isinstance(spec.blocks[0], Survey) else ModelLayout
    device = replace(weakest, dtypes=common or weakest.dtypes)
    layout = kind(spec, plan_precision(source, spec, settings, registry, device))
    picker = KernelPicker(registry, device, self_test=False, forced=settings.forced_kernels)
    cache = picker.choose_cache_layout(layout.problems())
    if cache and cache.block_size != layout.precision.kv_block_size:
        layout = kind(spec, replace(layout.precision, kv_block_size=cache.block_size))
    if draft := plan_draft(source, layout, settings, registry, device):
        layout.draft_bytes = draft.bytes
    return layout


def require_known_ops(layout: ModelLayout, settings: Settings) -> None:
    ops = sorted({problem.op for problem in layout.problems()})
    ops += [HOST_EXPERTS] if layout.precision.host_layers else []
    for op in settings.forced_kernels:
        if op not in ops:
            message = f"--kernel names {op!r}, which is not an op of this model."
            raise InputError(Finding.error("kernel-unknown", message, choices_text(op, ops)))


def host_picker(
    settings: Settings, registry: Registry, host: Device, self_test: bool = True
) -> KernelPicker:
    """Its kernels are called one by one, between the device's graphs."""
    name = settings.forced_kernels.get(HOST_EXPERTS)
    forced = {ExpertsProblem.op: name} if name else {}
    return KernelPicker(registry, host, settings.strict, self_test, forced, eager=True)


def kernel_names(picker: KernelPicker, on_host: KernelPicker | None) -> dict[str, str]:
    return picker.names() | ({HOST_EXPERTS: on_host.names()[ExpertsProblem.op]} if on_host else {})


def launch_of(settings: Settings) -> Launch:
    return Launch(
        device=settings.device,
        dtype=settings.dtype,
        low_bit=settings.low_bit,
        tensor_parallel_size=settings.tensor_parallel_size,
        pipeline_parallel_size=settings.pipeline_parallel_size,
    )
