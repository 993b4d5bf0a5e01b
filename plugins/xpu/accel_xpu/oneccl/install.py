"""Finds oneCCL and libfabric where a launch would, and reads what this host allows them."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from accel.spi import Facts
from accel_xpu.software import library_path, release_in, wheel_library_folders

TORCH_CCL_MODULE = "oneccl_bindings_for_pytorch"

_ENGINE = "libccl.so.1"
GPU_PLUG_IN, HOST_PLUG_IN = "libccl_legacy.so", "libccl_legacy_cpu.so"
_C_API = ("libccl.so.2", HOST_PLUG_IN)
_FABRIC_NAMES = ("libfabric.so", "libfabric.so.1")
#: Where one release of Intel's libfabric or another keeps its providers, from its own folder.
_PROVIDER_FOLDERS = ("libfabric", "libfabric/prov", "prov", ".")
_WHEEL = re.compile(r"oneccl(_cpu)?-(?P<version>[0-9.]+)\.dist-info")
#: System calls added since Linux 5.1 have one number on every architecture.
_SYS_PIDFD_GETFD = 438


def locate(facts: Facts) -> dict[str, Any] | None:
    """oneCCL's folder and version, and its libfabric; None where there is no oneCCL."""
    env = facts["env"]
    folders = [*library_path(facts), *_torch_ccl_folders(), *wheel_library_folders()]
    if env.get("CCL_ROOT"):
        folders.append(Path(env["CCL_ROOT"], "lib"))
    engine = _first_file(folder / _ENGINE for folder in folders)
    if engine is None:
        return None
    folder = engine.parent
    return {
        "folder": str(folder),
        "version": _wheel_version(folder) or release_in(folder),
        "c_api": str(folder / _C_API[0]) if all((folder / n).exists() for n in _C_API) else None,
        **_fabric(facts, [*library_path(facts), folder]),
    }


def loaded_by_name(oneccl: Mapping[str, Any], plug_in: str) -> list[str]:
    """The files that oneCCL will ask for by name, and would not find off the loader's path."""
    files = Path(oneccl["folder"], plug_in), Path(oneccl["libfabric"])
    return [str(file) for file in files if file.is_absolute() and file.exists()]


def _first_file(files: Iterable[Path]) -> Path | None:
    return next((file for file in files if os.access(file, os.R_OK)), None)


def _torch_ccl_folders() -> list[Path]:
    """Older releases of the bindings carry a oneCCL of their own."""
    spec = importlib.util.find_spec(TORCH_CCL_MODULE)
    return [Path(spec.origin).with_name("lib")] if spec and spec.origin else []


def _wheel_version(folder: Path) -> str | None:
    records = [*folder.glob("python*/site-packages/oneccl*"), *folder.parent.glob("oneccl*")]
    wheels = filter(None, (_WHEEL.fullmatch(record.name) for record in sorted(records)))
    return next((wheel["version"] for wheel in wheels), None)


def _fabric(facts: Facts, folders: list[Path]) -> dict[str, Any]:
    """libfabric in oneCCL's own order of search, and the folder that holds its providers."""
    env = facts["env"]
    named = env.get("CCL_OFI_LIBRARY_PATH") or env.get("I_MPI_OFI_LIBRARY")
    if env.get("I_MPI_ROOT"):
        folders = [Path(env["I_MPI_ROOT"], "opt/mpi/libfabric/lib"), *folders]
    files = (folder / name for folder in folders for name in _FABRIC_NAMES)
    library = Path(named) if named else _first_file(files)
    if library is None or not library.exists():
        # The system's has its providers built in.
        name = named or _FABRIC_NAMES[-1]
        return {"libfabric": name, "default_provider_path": None, "provider_folder": None}
    home = library.resolve().parent
    holders = (home / part for part in _PROVIDER_FOLDERS if any((home / part).glob("*-fi.so")))
    return {
        "libfabric": str(library),
        "default_provider_path": f"{home}:{home / 'prov'}",
        "provider_folder": next(map(str, holders), None),
    }


def host_limits() -> dict[str, Any]:
    """What a container may deny oneCCL. It runs in a child, whose CPU affinity it widens."""
    # taskset does not bind a thread that asks for another CPU, but a cpuset does.
    os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    return {"pidfd": _can_take_descriptors(), "cpuset": sorted(os.sched_getaffinity(0))}


def _can_take_descriptors() -> bool:
    """oneCCL's own test: fetch one of this process's descriptors through a pidfd."""
    try:
        pidfd = os.pidfd_open(os.getpid())
    except OSError:
        return False
    return bool(ctypes.CDLL(None).syscall(_SYS_PIDFD_GETFD, pidfd, pidfd, 0) >= 0)
