"""Works out a launch before any weight is read and without torch, so that it fails early."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from accel.models.families import describe
from accel.models.layout import ModelLayout
from accel.models.precision import plan_precision
from accel.models.source import CONFIG, ModelSource, open_model
from accel.planning.memory import MemoryPlan, plan_memory
from accel.registry.plugins import Registry, load_registry
from accel.settings import Settings
from accel.spi import Backend, Device, Finding
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch


@dataclass(frozen=True, kw_only=True)
class LaunchPlan:
    """A launch that has passed every check that needs no weights."""

    settings: Settings
    registry: Registry
    backend: Backend
    device: Device
    source: ModelSource
    layout: ModelLayout
    memory: MemoryPlan
    generation_config: dict[str, Any]
    findings: tuple[Finding, ...]


def plan_launch(settings: Settings, registry: Registry | None = None) -> LaunchPlan:
    """Raises InputError for a bad name or file, and LaunchError where the machine falls short."""
    registry = registry or load_registry(settings.disable_plugin)
    launch = Launch(
        device=settings.device,
        dtype=settings.dtype,
        low_bit=settings.low_bit,
        tensor_parallel_size=settings.tensor_parallel_size,
        pipeline_parallel_size=settings.pipeline_parallel_size,
    )
    preflight = check_launch(registry, launch, skip_checks=settings.skip_checks)
    device = preflight.choice.device
    device = replace(device, threads=settings.threads or device.threads)

    source = open_model(settings.model)
    config = source.read_json(CONFIG)
    spec = describe(config)
    layout = ModelLayout(spec, plan_precision(source, spec, settings, registry, device))
    return LaunchPlan(
        settings=settings,
        registry=registry,
        backend=preflight.choice.backend,
        device=device,
        source=source,
        layout=layout,
        memory=plan_memory(layout, settings, device),
        generation_config={
            "eos_token_id": config.get("eos_token_id"),
            **source.read_json("generation_config.json"),
        },
        findings=(*preflight.findings, *layout.findings()),
    )
