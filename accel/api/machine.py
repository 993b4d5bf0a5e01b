"""What this machine has, and whether a launch would work on it. Neither imports torch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from accel.doctor.diagnosis import diagnose, observe
from accel.doctor.intent import resolve_intent
from accel.options import build
from accel.registry.devices import discover
from accel.registry.plugins import load_registry
from accel.settings import Settings
from accel.spi import Discovery, Finding
from accel.validation.probes import LiveFacts


def list_devices(disable_plugin: Iterable[str] = ()) -> dict[str, Discovery]:
    """Each backend's devices, or why it has none, in the order in which `auto` tries them."""
    registry = load_registry(disable_plugin)
    facts = LiveFacts(registry.checks)
    return {backend.name: discover(backend, facts) for backend in registry.ranked_backends()}


def validate(model: str | None = None, **settings: Any) -> list[Finding]:
    """What `accel doctor` finds, root causes first. A launch would fail if one is an error.

    Keyword arguments are the fields of `accel.Settings`.
    """
    launch = build(Settings, {"model": model, **settings})
    registry = load_registry(launch.disable_plugin)
    intent = resolve_intent(registry, launch)
    return list(diagnose(registry, observe(registry, intent), intent).findings)
