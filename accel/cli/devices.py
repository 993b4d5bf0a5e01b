"""`accel devices`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from accel.cli.flags import DisabledPlugins, JsonFlag
from accel.cli.output import console, print_findings, print_json, print_wrapped, printable
from accel.registry.devices import discover
from accel.registry.plugins import OWN_DISTRIBUTION, load_registry
from accel.spi import Device, Discovery
from accel.spi.text import size_text
from accel.validation.probes import LiveFacts


def command(
    disable_plugin: DisabledPlugins = None,
    as_json: JsonFlag = False,
) -> None:
    """List each backend's devices, or why it has none.

    Example: accel devices --json
    """
    registry = load_registry(disable_plugin or ())
    facts = LiveFacts(registry.checks)
    found = {backend.name: discover(backend, facts) for backend in registry.ranked_backends()}
    auto = next((found[name].devices[0] for name in found if found[name].devices), None)
    if as_json:
        backends = [_backend_json(name, discovery) for name, discovery in found.items()]
        findings = [finding for discovery in found.values() for finding in discovery.findings]
        plugins = [asdict(plugin) for plugin in registry.plugins]
        result = {"auto": auto.label if auto else None, "backends": backends, "plugins": plugins}
        print_json(result, [*registry.findings, *findings])
        return

    out = console()
    # What can be used comes first.
    for name, discovery in sorted(found.items(), key=lambda item: not item[1].devices):
        out.print(printable(name if discovery.devices else f"{name}: no device"), style="bold")
        for device in discovery.devices:
            mark = "  <- auto" if device is auto else ""
            out.print(printable(f"  {device.label}  {device.name}{mark}"))
            for label, text in _describe(device):
                print_wrapped(out, f"    {printable(label)}: ", text, " " * 6, "dim")
        print_findings(discovery.findings, stderr=False, indent=1)
    for plugin in registry.plugins:
        if plugin.distribution != OWN_DISTRIBUTION:
            out.print(printable(f"plugin {plugin.name}, from {plugin.distribution}"), style="bold")
            out.print(printable(f"  {', '.join(plugin.provides)}"), style="dim", soft_wrap=True)
    print_findings(registry.findings)


def _describe(device: Device) -> list[tuple[str, str]]:
    memory = f"{size_text(device.free_memory)} free of {size_text(device.total_memory)}"
    if device.max_allocation:
        memory += f", under {size_text(device.max_allocation)} at once"
    lines = [("memory", memory), ("computes in", ", ".join(device.dtypes))]
    if device.features:
        lines.append(("features", ", ".join(sorted(device.features))))
    for key, value in device.details.items():
        if isinstance(value, dict):
            value = value.get("message", value)
        elif isinstance(value, list | tuple):
            value = ", ".join(map(str, value))
        if value not in (None, ""):
            lines.append((key.replace("_", " "), str(value)))
    return lines


def _backend_json(name: str, discovery: Discovery) -> dict[str, Any]:
    devices = [
        {"label": device.label, **asdict(device), "features": sorted(device.features)}
        for device in discovery.devices
    ]
    findings = [finding.to_json() for finding in discovery.findings]
    return {"name": name, "devices": devices, "findings": findings}
