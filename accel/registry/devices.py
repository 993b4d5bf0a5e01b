"""Asks backends for their devices, and chooses one."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from accel.registry.plugins import Registry
from accel.spi import (
    Backend,
    Device,
    Discovery,
    Facts,
    Finding,
    InputError,
    LaunchError,
    Severity,
)
from accel.spi.text import exception_text
from accel.spi.validation import ProbeFailed

AUTO = "auto"
_DEVICE_NAME = re.compile(r"(?P<backend>[^:]+)(:(?P<index>[0-9]+))?")


@dataclass(frozen=True)
class DeviceChoice:
    """The device of a launch, with its backend's other devices and what the user should know."""

    backend: Backend
    device: Device
    devices: tuple[Device, ...]
    findings: tuple[Finding, ...]


def discover(backend: Backend, facts: Facts) -> Discovery:
    """A backend's devices. Without any, there is always a finding that says why."""
    try:
        discovery = backend.discover(facts)
    except ProbeFailed as failure:
        return Discovery(findings=(failure.finding(),))
    except Exception as error:
        message = f"Looking for {backend.name} devices failed with {exception_text(error)}"
        fix = f"Report this to the authors of the {backend.name} backend."
        return Discovery(findings=(Finding.error("discovery-failed", message, fix),))
    if not discovery.devices and not discovery.findings:
        absent = Finding.info("device-absent", f"The {backend.name} backend found no device.")
        return Discovery(findings=(absent,))
    return discovery


def choose_device(registry: Registry, name: str, facts: Facts) -> DeviceChoice:
    """Resolve a value of `--device`. Only `auto` ever moves on to another backend."""
    parsed = _DEVICE_NAME.fullmatch(name.strip().lower())
    if parsed is None or (parsed["backend"] == AUTO and parsed["index"]):
        fix = "Give auto, a backend's name, or a name and an index such as cpu:0."
        raise InputError(Finding.error("device-unknown", f"{name!r} is not a device.", fix))
    if parsed["backend"] == AUTO:
        return _choose_best(registry, facts)

    backend = registry.backend(parsed["backend"])
    discovery = discover(backend, facts)
    if not discovery.devices:
        cause, *others = discovery.findings
        if cause.severity is Severity.SKIPPED:
            message = f"It could not be found out whether {backend.name} has a device."
            unknown = Finding.error("discovery-failed", message, cause.fix, cause=cause.message)
            raise LaunchError(unknown, *discovery.findings)
        raise LaunchError(replace(cause, severity=Severity.ERROR), *others)
    for device in discovery.devices:
        if parsed["index"] is None or device.index == int(parsed["index"]):
            return DeviceChoice(backend, device, discovery.devices, discovery.findings)
    labels = ", ".join(device.label for device in discovery.devices)
    missing = Finding.error(
        "device-index-out-of-range", f"There is no device {name}.", f"Choose from: {labels}."
    )
    raise LaunchError(missing, *discovery.findings)


def find_host(registry: Registry, facts: Facts, beside: Device) -> Device | None:
    """The machine's CPU, as a backend other than this device's has it."""
    if beside.is_cpu:
        return None
    others = (each for each in reversed(registry.ranked_backends()) if each.name != beside.backend)
    devices = (device for backend in others for device in discover(backend, facts).devices)
    return next((device for device in devices if device.is_cpu), None)


def _choose_best(registry: Registry, facts: Facts) -> DeviceChoice:
    passed_over: dict[str, tuple[Finding, ...]] = {}
    for backend in registry.ranked_backends():
        discovery = discover(backend, facts)
        if not discovery.devices:
            passed_over[backend.name] = discovery.findings
            continue
        device = discovery.devices[0]
        why = (
            f"{' and '.join(passed_over)} found no device"
            if passed_over
            else "its backend has the highest priority"
        )
        chosen = Finding.info(
            "device-chosen",
            f"Using {device.label} ({device.name}): {why}.",
            **{name: findings[0].message for name, findings in passed_over.items()},
        )
        # An absent vendor is no news, but hardware that is there and unusable is.
        broken = [
            replace(finding, severity=Severity.WARNING)
            if finding.severity is Severity.ERROR
            else finding
            for findings in passed_over.values()
            for finding in findings
            if finding.severity is not Severity.INFO
        ]
        return DeviceChoice(
            backend, device, discovery.devices, (*broken, chosen, *discovery.findings)
        )
    none = Finding.error("device-absent", "No backend has a device.", "Run `accel devices`.")
    reasons = (finding for findings in passed_over.values() for finding in findings)
    raise LaunchError(none, *reasons, *registry.findings)
