"""Whether a model's dtype, format, parallel sizes and memory suit the snapshot's devices."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import open_model
from accel.doctor.intent import Intent
from accel.doctor.vllm_stages import stage_imbalance
from accel.models.families import describe
from accel.models.generation_config import read_generation_config
from accel.models.precision import plan_precision
from accel.models.shard import require_splittable
from accel.planning.hardware import described_host
from accel.planning.launch import LaunchPlan, describe_model, plan_launch
from accel.planning.memory import memory_budget
from accel.planning.placement import host_budget
from accel.registry.devices import DeviceChoice
from accel.registry.plugins import Registry
from accel.spi import (
    DTYPE_BYTES,
    AccelError,
    Backend,
    CollectivePlan,
    Device,
    Discovery,
    Finding,
    InputError,
    Severity,
)
from accel.validation.launch import OWN_ENGINE, Launch
from accel.validation.snapshot import Snapshot

_MOST_DEVICES = 4096


@dataclass(frozen=True)
class ModelFit:
    plan: LaunchPlan | None
    findings: tuple[Finding, ...]
    #: The findings are about a name or a file that the user gave, and not about the machine.
    is_bad_input: bool = False


def fit_model(
    registry: Registry,
    intent: Intent,
    snapshot: Snapshot,
    choice: DeviceChoice | None,
    host: Device | None,
) -> ModelFit | None:
    """Plan the launch as the engine would. None where no model is named."""
    settings = intent.settings
    if settings.model is None:
        return None
    is_own = intent.launch.engine == OWN_ENGINE
    boundless = _boundless(intent.launch.world_size)
    room = memory_budget(settings, choice.device) * intent.launch.world_size if choice else None
    if room is not None and host and settings.n_cpu_moe:
        room += host_budget(host)
    try:
        source = open_model(settings.model, settings.revision, room)
        spec = describe_model(source, settings) if is_own else describe(source.read_json(CONFIG))
        precision = plan_precision(source, spec, settings, registry, boundless.device)
        read_generation_config(source, spec.vocab_size, spec.max_positions)
    except AccelError as error:
        # A script's path may be a container's, and another engine may run what Accel cannot.
        if intent.model_is_given and is_own:
            return ModelFit(None, error.findings, isinstance(error, InputError))
        return _skipped(error.findings[0].message, "Name a local copy as MODEL, if there is one.")
    target = choice or boundless
    settings = replace(settings, device=target.device.label, skip_checks=True)
    try:
        require_splittable(spec, precision, settings.tensor_parallel_size)
        if imbalance := stage_imbalance(spec, precision, snapshot, target.device):
            return ModelFit(None, (imbalance,))
        # Without a host, nothing proposes Accel's own flag for another engine's launch.
        beside = (
            (host if choice else described_host(None)) if is_own or settings.n_cpu_moe else None
        )
        known = _with_known_devices(registry, target, beside)
        plan = plan_launch(settings, known, local_world_size=_local_ranks(intent.launch, target))
    except AccelError as error:
        return ModelFit(None, error.findings)
    if choice is None:
        return _skipped("There is no device to plan for.", "Fix that, and ask again.")
    return ModelFit(plan, plan.findings if is_own else plan.memory.findings)


def _local_ranks(launch: Launch, choice: DeviceChoice) -> int | None:
    """This host's share of one copy of the model. The other hosts are taken to be like it."""
    share = len(choice.devices) if launch.hosts_unknown else launch.local_world_size
    return share and min(share, launch.tensor_parallel_size * launch.pipeline_parallel_size)


def _skipped(why: str, fix: str) -> ModelFit:
    message = f"The model's dtype and memory were not checked. {why}"
    return ModelFit(None, (Finding("model-not-checked", Severity.SKIPPED, message, fix=fix),))


def _boundless(count: int) -> DeviceChoice:
    """Devices that anything fits, on which only the faults of the launch itself show."""
    first = Device(
        backend="any",
        name="any device",
        torch_device="meta",
        total_memory=sys.maxsize,
        free_memory=sys.maxsize,
        dtypes=tuple(DTYPE_BYTES),
    )
    devices = tuple(replace(first, index=index) for index in range(min(count, _MOST_DEVICES)))
    backend = Backend(
        name=first.backend,
        discover=lambda facts: Discovery(devices),
        collective_plan=lambda rank, facts: CollectivePlan(transport="gloo"),
    )
    return DeviceChoice(backend, first, devices, ())


def _with_known_devices(registry: Registry, choice: DeviceChoice, host: Device | None) -> Registry:
    """A registry that looks at no machine: its backends have the devices already found."""
    backends = [replace(choice.backend, discover=lambda facts: Discovery(choice.devices))]
    if host:
        backends.append(Backend(name=host.backend, discover=lambda facts: Discovery((host,))))
    return replace(registry, backends={b.name: b for b in backends}, checks=[], findings=[])
