"""What the file system shows of NVIDIA's cards and driver, with no library loaded."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from accel.spi import Facts

_LIBCUDA = "libcuda.so.1"
_LIBNVML = "libnvidia-ml.so.1"
_PCI_VENDOR = "0x10de"
_PCI_DISPLAY_CLASS = "0x03"
_DEFAULT_FOLDERS = ("lib64", "usr/lib64", "lib", "usr/lib")
_DRIVER_VERSION = re.compile(r"\b[0-9]{3,4}\.[0-9]+(\.[0-9]+)?\b")


def nvidia(root: Path = Path("/")) -> dict[str, Any]:
    """Signs of NVIDIA's hardware or driver. With none, no other probe needs to run."""
    cards = [
        device
        for device in root.glob("sys/bus/pci/devices/*")
        if _text(device / "vendor").strip() == _PCI_VENDOR
        and _text(device / "class").startswith(_PCI_DISPLAY_CLASS)
    ]
    nodes = sorted(path for path in root.glob("dev/nvidia*") if not path.is_dir())
    module = _DRIVER_VERSION.search(_text(root / "proc/driver/nvidia/version"))
    copies = [_describe(path) for path in _copies(_LIBCUDA, root)]
    return {
        "present": bool(cards or nodes or module or copies or _copies(_LIBNVML, root)),
        "pci_cards": len(cards),
        "pci_drivers": sorted(
            {(card / "driver").resolve().name for card in cards if (card / "driver").exists()}
        ),
        "nodes": [node.name for node in nodes],
        "kernel_module": module[0] if module else None,
        "libcuda_copies": copies,
    }


def _describe(path: Path) -> dict[str, Any]:
    """A copy of libcuda. The file behind the link has its driver's version in its name."""
    file = path.resolve()
    version = _DRIVER_VERSION.search(file.name)
    return {
        "path": str(path),
        "folder": str(path.parent),
        "version": version[0] if version else None,
        "compat": "compat" in (*path.parts, *file.parts),
        "stub": "stubs" in (*path.parts, *file.parts),
    }


def triton_libcuda(facts: Facts) -> bool:
    """Whether Triton will find libcuda to link its launcher to. It asks ldconfig to begin with."""
    folder = os.environ.get("TRITON_LIBCUDA_PATH")
    if folder:
        return Path(folder, _LIBCUDA).exists()
    listed = [*_cached(_LIBCUDA, Path("/")), *_on_library_path(_LIBCUDA)]
    return Path("/sbin/ldconfig").exists() and any(map(os.path.exists, listed))


def _copies(name: str, root: Path) -> list[Path]:
    """Each copy of a library, in the order in which the loader tries them."""
    defaults = [root / folder / name for folder in _DEFAULT_FOLDERS]
    by_file: dict[Path, Path] = {}
    for path in filter(os.path.exists, (*_on_library_path(name), *_cached(name, root), *defaults)):
        by_file.setdefault(path.resolve(), path)
    return list(by_file.values())


def _on_library_path(name: str) -> list[Path]:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [Path(folder, name) for folder in folders if folder]


def _cached(name: str, root: Path) -> list[Path]:
    # The loader's cache ends in a table of NUL-terminated paths.
    strings = _text(root / "etc/ld.so.cache").split("\0")
    return [Path(text) for text in strings if text.startswith("/") and text.endswith(f"/{name}")]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
