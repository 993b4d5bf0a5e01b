"""The checks that come before any weight is read: the same for a launch and for `accel doctor`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from accel.registry.devices import DeviceChoice, choose_device
from accel.registry.plugins import Registry
from accel.spi import Finding, LaunchError, Severity
from accel.spi.validation import EVERY_BACKEND, Stage
from accel.validation.evaluation import by_severity, evaluate
from accel.validation.facts import MachineFacts
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts


@dataclass(frozen=True)
class Preflight:
    """The device of a launch, the facts behind that choice and all that the user should know."""

    choice: DeviceChoice
    facts: MachineFacts
    findings: tuple[Finding, ...]


def check_launch(registry: Registry, launch: Launch, *, skip_checks: bool = False) -> Preflight:
    """Choose the device and run its backend's rules, without importing torch.

    Raises LaunchError, with every finding, where there is no device or a rule gives an error.
    With `skip_checks` only the lack of a device does so.
    """
    facts = LiveFacts(registry.checks, replace(launch, skip_checks=skip_checks))
    choice, findings = examine(registry, facts, rules=not skip_checks)
    if choice is None or any(finding.severity is Severity.ERROR for finding in findings):
        raise LaunchError(*findings)
    return Preflight(choice, facts, findings)


def examine(
    registry: Registry, facts: MachineFacts, *, rules: bool = True
) -> tuple[DeviceChoice | None, tuple[Finding, ...]]:
    """The device, if there is one, and every finding, root causes first."""
    choice = None
    try:
        choice = choose_device(registry, facts.launch.device, facts)
        found, backend = choice.findings, choice.backend.name
    except LaunchError as error:
        found, backend = error.findings, facts.launch.device.strip().lower().partition(":")[0]
    if rules:
        facts.start(backend)
        # Engines without torch come built, and compile nothing as they start.
        builds = facts["launch"]["uses_torch"]
        stages = [stage for stage in Stage if builds or stage is not Stage.TOOLCHAIN]
        found += evaluate(facts, facts.checks, [backend, EVERY_BACKEND], stages)
    return choice, by_severity((*found, *registry.findings))
