"""The device under test, as a record that can be sent to another process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial

from accel.kernels.ops import OPS, variants
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import Settings
from accel.spi import Backend, Device, Finding, InputError, Kernel, LaunchError, Replay
from accel.spi.text import choices_text
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch


@dataclass(frozen=True)
class Subject:
    """A device, with the plugins that serve it."""

    settings: Settings
    device: Device
    #: Gives the registry. Other processes call it too, so it has to be picklable.
    load: Callable[[], Registry]
    #: What a launch on this device would say.
    findings: tuple[Finding, ...] = ()

    @property
    def registry(self) -> Registry:
        return self.load()

    @property
    def backend(self) -> Backend:
        return self.registry.backend(self.device.backend)

    @property
    def replay(self) -> Replay | None:
        """The backend's, if this device can use it."""
        replay = self.backend.replay
        return None if replay is None or replay.objection(self.device) else replay

    def kernels(self, op: str) -> list[Kernel]:
        """Those on offer for an op, or the one that `--kernel` names."""
        forced = self.settings.forced_kernels.get(op)
        offered = self.registry.ranked_kernels(self.device.backend, op)
        return [kernel for kernel in offered if forced in (None, kernel.name)]

    def context(self) -> AbstractContextManager[None]:
        from accel.engine.runner.runner import on_device

        return on_device(self.backend, self.device)


def find_subject(settings: Settings, load: Callable[[], Registry] | None = None) -> Subject:
    """Choose the device as a launch does. By default the plugins are the installed ones."""
    load = load or partial(load_registry, settings.disable_plugin)
    registry = load()
    launch = Launch(device=settings.device)
    preflight = check_launch(registry, launch, skip_checks=settings.skip_checks)
    device = preflight.choice.device
    device = replace(device, threads=settings.threads or device.threads)
    _require_forced_kernels(settings, registry, device)
    return Subject(settings, device, load, preflight.findings)


def _require_forced_kernels(settings: Settings, registry: Registry, device: Device) -> None:
    picker = KernelPicker(registry, device, self_test=False, forced=settings.forced_kernels)
    for op in settings.forced_kernels:
        if op not in OPS:
            message = f"--kernel names {op!r}, which is not an op."
            raise InputError(Finding.error("kernel-unknown", message, choices_text(op, OPS)))
        problems = next(iter(variants(op, "float32", registry.formats).values()))
        # An unknown name raises InputError. A refusal is for the checks to report.
        with suppress(LaunchError):
            picker.choose(problems[0])
