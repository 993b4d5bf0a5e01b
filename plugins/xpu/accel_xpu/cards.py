"""The kernel's view of Intel GPUs, from sysfs and /dev. It loads no driver, so it costs little."""

from __future__ import annotations

import contextlib
import grp
import os
import re
from pathlib import Path
from typing import Any

ROOT = Path("/")
INTEL = 0x8086

_DISPLAY_CLASS = 0x03
#: Intel puts integrated graphics at this PCI address on every platform.
_INTEGRATED_ADDRESS = "0000:00:02.0"


def probe() -> dict[str, Any]:
    """Each Intel GPU on the PCI bus, and the device files through which a process reaches it."""
    functions = sorted((ROOT / "sys/bus/pci/devices").glob("*"))
    by_path = list((ROOT / "dev/dri/by-path").glob("*-render"))
    nodes = list((ROOT / "dev/dri").glob("renderD*"))
    return {
        "cards": [_card(function) for function in functions if _is_intel_gpu(function)],
        # WSL and some sandboxes pass a GPU through without showing it on the bus.
        "dxg": (ROOT / "dev/dxg").exists(),
        "bus_hidden": bool(nodes) and not functions,
        "host_free_memory": _host_free_memory(),
        "by_path": {
            "links": len(by_path),
            "dangling": sorted(link.name for link in by_path if not link.exists()),
        },
    }


def _host_free_memory() -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable: *([0-9]+) kB", (ROOT / "proc/meminfo").read_text()):
            return int(found[1]) * 1024
    return None


def _number(file: Path) -> int:
    try:
        return int(file.read_text(), 16)
    except (OSError, ValueError):
        return 0


def _is_intel_gpu(function: Path) -> bool:
    if (function / "physfn").exists():
        return False  # a virtual function, which is there for a guest
    return (
        _number(function / "class") >> 16 == _DISPLAY_CLASS
        and _number(function / "vendor") == INTEL
    )


def _card(function: Path) -> dict[str, Any]:
    driver = function / "driver"
    render = next((function / "drm").glob("renderD*"), None)
    return {
        "address": function.name,
        "device_id": f"{_number(function / 'device'):04x}",
        "integrated": function.name == _INTEGRATED_ADDRESS,
        "driver": driver.readlink().name if driver.is_symlink() else None,
        "largest_bar": _largest_bar(function),
        "node": _node(render.name) if render else None,
    }


def _largest_bar(function: Path) -> int | None:
    """Bytes in the widest window onto the card's memory."""
    try:
        rows = [line.split() for line in (function / "resource").read_text().splitlines()]
        return max(int(end, 16) - int(start, 16) + 1 for start, end, _ in rows if int(end, 16))
    except (OSError, ValueError):
        return None


def _node(name: str) -> dict[str, Any]:
    file = ROOT / "dev/dri" / name
    node = {"path": f"/dev/dri/{name}", "exists": file.exists(), "usable": False}
    if node["exists"]:
        gid = file.stat().st_gid
        node |= {"usable": os.access(file, os.R_OK | os.W_OK), "gid": gid, "group": None}
        with contextlib.suppress(KeyError):  # a container need not know the host's groups
            node["group"] = grp.getgrgid(gid).gr_name
    return node
