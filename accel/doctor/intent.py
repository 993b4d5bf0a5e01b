"""The launch to diagnose. A flag beats the script, which beats what a snapshot recorded."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

from accel.doctor.scripts import Script
from accel.registry.plugins import Registry
from accel.settings import AUTO, Settings
from accel.spi import Finding, InputError, Severity
from accel.validation.launch import Launch

#: The settings that a `Launch` has as well.
_LAUNCH_SETTINGS = ("device", "dtype", "low_bit", "tensor_parallel_size", "pipeline_parallel_size")
_SCRIPT_SETTINGS = (
    *_LAUNCH_SETTINGS,
    "model",
    "revision",
    "max_model_len",
    "gpu_memory_utilization",
)


@dataclass(frozen=True)
class Intent:
    """A launch, as the engine's settings and as the rules see it."""

    settings: Settings
    launch: Launch
    script: Script | None = None
    #: The user named the model, so failing to read it is their error and not a skipped check.
    model_is_given: bool = False
    findings: tuple[Finding, ...] = ()


def resolve_intent(
    registry: Registry,
    settings: Settings,
    given: Collection[str] = (),
    *,
    script: Script | None = None,
    saved: Launch | None = None,
    engine: str | None = None,
    nodes: int | None = None,
    rehearse: bool = True,
) -> Intent:
    """`given` names the settings that the user set, beside those that differ from the default."""
    saved = saved or Launch()
    scripted: dict[str, Any] = dict(script.settings) if script else {}
    scripted.setdefault("low_bit", scripted.get("quantization"))
    findings = list(script.findings if script else ())
    model_is_given = settings.model is not None
    if model_is_given:  # the script's revision is of the script's model
        scripted.pop("revision", None)
    for name in _SCRIPT_SETTINGS:
        value = scripted.get(name) or getattr(saved, name, None)
        if value and name not in given and getattr(settings, name) == getattr(Settings, name):
            try:
                settings = _with_setting(registry, settings, name, value)
            except InputError as error:
                findings.append(_left_out(name, error))

    launch = replace(
        saved,
        **{name: getattr(settings, name) for name in _LAUNCH_SETTINGS},
        engine=engine or (script and script.engine) or saved.engine,
        rehearse=rehearse and saved.rehearse,
    )
    if script:
        launch = replace(
            launch,
            sourced=script.sourced,
            container=_container(script),
            hosts_unknown=script.hosts_unknown,
        )
    if nodes:
        launch = replace(launch, hosts_unknown=False)
    launch = _spread(launch, scripted, nodes or scripted.get("nodes") or _nodes(saved))
    return Intent(settings, launch, script, model_is_given, tuple(findings))


def _with_setting(registry: Registry, settings: Settings, name: str, value: Any) -> Settings:
    if name == "device" and value != AUTO:
        registry.backend(value.lower().partition(":")[0])
    return replace(settings, **{name: value})


def _left_out(name: str, error: InputError) -> Finding:
    flag = "--" + name.replace("_", "-")
    message = f"The launch's {flag} was left out of the checks: {error.findings[0].message}"
    return Finding("setting-not-checked", Severity.SKIPPED, message, {}, f"Pass {flag} yourself.")


def _container(script: Script) -> dict[str, Any] | None:
    if script.container is None:
        return None
    # Findings get posted, so the image goes without its registry's host.
    return asdict(script.container) | {"image": script.container.image.rpartition("/")[2]}


def _nodes(launch: Launch) -> int:
    return -(-launch.world_size // (launch.local_world_size or launch.world_size))


def _spread(launch: Launch, scripted: dict[str, Any], nodes: int) -> Launch:
    """Count the copies of the model that a launcher starts, and each host's share of the ranks."""
    ranks_a_copy = launch.tensor_parallel_size * launch.pipeline_parallel_size
    started = scripted.get("processes", 0) * nodes // ranks_a_copy
    copies = scripted.get("data_parallel_size") or started or launch.data_parallel_size
    local = -(-ranks_a_copy * copies // nodes) if nodes > 1 else None
    if 0 < scripted.get("data_parallel_size_local", 0) < copies:
        local = ranks_a_copy * scripted["data_parallel_size_local"]
    return replace(launch, data_parallel_size=copies, local_world_size=local)
