"""Loads plugins one at a time, so that a broken one becomes a finding and harms no other."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

import pluggy

from accel.lowbit.formats import FORMATS
from accel.spi import Backend, Checks, Finding, Format, InputError, Kernel, hooks
from accel.spi.hooks import API_VERSION
from accel.spi.text import choices_text, exception_text

_CORE = "accel"
OWN_DISTRIBUTION = "accel-backends"
_RECORD_TYPES = {
    "accel_backends": Backend,
    "accel_kernels": Kernel,
    "accel_formats": Format,
    "accel_checks": Checks,
}


class _PluginRefused(Exception):
    """The plugin imports, but cannot be accepted."""


@dataclass(frozen=True)
class Plugin:
    """One that has been accepted."""

    #: The value of `--disable-plugin`.
    name: str
    distribution: str
    provides: tuple[str, ...]


@dataclass
class Registry:
    """All that the plugins have registered."""

    backends: dict[str, Backend] = field(default_factory=dict)
    kernels: list[Kernel] = field(default_factory=list)
    formats: dict[str, Format] = field(default_factory=lambda: dict(FORMATS))
    checks: list[Checks] = field(default_factory=list)
    plugins: list[Plugin] = field(default_factory=list)
    #: One for each plugin that was left out.
    findings: list[Finding] = field(default_factory=list)
    #: The plugin behind each name that must be unique.
    _owners: dict[str, str] = field(
        default_factory=lambda: {f"format {name}": _CORE for name in FORMATS}
    )

    def add_plugin(self, name: str, load: Callable[[], object], source: str = "") -> None:
        """Register everything that the plugin offers, or else nothing and a finding."""
        try:
            # Vendors' runtimes print banners on import, and stdout is for results.
            with contextlib.redirect_stdout(sys.stderr):
                records = _records(name, load())
            self._accept(name, records)
            provides = (_unique_name(each) or f"checks for {each.backend}" for each in records)
            self.plugins.append(Plugin(name, source, tuple(provides)))
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, _PluginRefused) else exception_text(error)
            self.findings.append(
                Finding.warning(
                    "plugin-load-failed",
                    f"The plugin {name} was left out: {cause}",
                    f"Upgrade or uninstall {source or 'it'}.",
                    plugin=name,
                )
            )

    def _accept(self, plugin: str, records: list[Any]) -> None:
        owners = dict(self._owners)
        for claim in (f"plugin {plugin}", *filter(None, map(_unique_name, records))):
            if claim in owners:
                raise _PluginRefused(f"{claim} is already provided by {owners[claim]}.")
            owners[claim] = plugin
        self._owners = owners
        for record in records:
            if isinstance(record, Backend):
                self.backends[record.name] = record
            elif isinstance(record, Kernel):
                self.kernels.append(record)
            elif isinstance(record, Format):
                self.formats[record.name] = record
            else:
                self.checks.append(record)

    def ranked_backends(self) -> list[Backend]:
        return sorted(self.backends.values(), key=lambda backend: (-backend.priority, backend.name))

    def ranked_kernels(self, backend: str, op: str) -> list[Kernel]:
        offered = (k for k in self.kernels if k.backend == backend and k.op == op)
        return sorted(offered, key=lambda kernel: (-kernel.priority, kernel.name))

    def backend(self, name: str) -> Backend:
        if name not in self.backends:
            fix = choices_text(name, ["auto", *sorted(self.backends)])
            unknown = Finding.error("device-unknown", f"There is no backend named {name!r}.", fix)
            raise InputError(unknown, *self.findings)
        return self.backends[name]

    def format(self, name: str) -> Format:
        if name not in self.formats:
            fix = choices_text(name, self.formats)
            unknown = Finding.error("format-unknown", f"There is no format named {name!r}.", fix)
            raise InputError(unknown, *self.findings)
        return self.formats[name]


def _records(name: str, module: object) -> list[Any]:
    version = getattr(module, "ACCEL_API_VERSION", None)
    if version != API_VERSION:
        raise _PluginRefused(
            f"its ACCEL_API_VERSION is {version!r}, and this Accel has {API_VERSION}."
        )
    # A manager of its own ties each record, and each failure, to the plugin that caused it.
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(module, name)
    manager.check_pending()
    records = []
    for hook, record_type in _RECORD_TYPES.items():
        for result in getattr(manager.hook, hook)():
            for record in result:
                if not isinstance(record, record_type):
                    found, wanted = type(record).__name__, record_type.__name__
                    raise _PluginRefused(f"{hook} gave a {found} in place of a {wanted}.")
                records.append(record)
    return records


def _unique_name(record: object) -> str | None:
    if isinstance(record, Backend):
        return f"backend {record.name}"
    if isinstance(record, Kernel):
        return f"{record.op} kernel {record.name} for {record.backend}"
    if isinstance(record, Format):
        return f"format {record.name}"
    return None


def load_registry(disabled: Iterable[str] = ()) -> Registry:
    """The registry of the installed plugins, less those named."""
    return _load(frozenset(disabled))


@functools.cache
def _load(disabled: Collection[str]) -> Registry:
    def core_first(point: Any) -> tuple[bool, str, str]:
        # In a clash of names the earlier plugin stays, and that should be the built-in one.
        return (_source(point) != OWN_DISTRIBUTION, point.name, point.value)

    points = sorted(entry_points(group=hooks.PROJECT), key=core_first)
    names = sorted({point.name for point in points})
    for name in disabled:
        if name not in names:
            message = f"There is no plugin named {name!r}."
            raise InputError(Finding.error("plugin-unknown", message, choices_text(name, names)))
    registry = Registry()
    for point in points:
        if point.name not in disabled:
            registry.add_plugin(point.name, point.load, _source(point))
    return registry


def _source(point: Any) -> str:
    return point.dist.name if point.dist else ""
