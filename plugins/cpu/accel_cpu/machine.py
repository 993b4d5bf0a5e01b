"""The cores, memory and instruction sets that this process may really use."""

from __future__ import annotations

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from accel.spi import AccelError
from accel_cpu import library

_ROOT = Path("/")
_KIB = 1024
#: A cgroup's limit, its usage, and the prefix of its totals in memory.stat: version 2, then 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class Memory(NamedTuple):
    total: int
    free: int


def probe(root: Path = _ROOT) -> dict[str, Any]:
    """The facts behind the CPU device. `root` is where /proc and /sys are found."""
    cpus = _allowed_cpus()
    cores, quota, room = count_cores(cpus, root), cpu_quota(root), memory(root)
    facts: dict[str, Any] = {
        "name": _model_name(root),
        "cpus": len(cpus),
        "cores": cores,
        "cpu_quota": quota,
        "threads": cores if quota is None else min(cores, math.ceil(quota)),
        "total_memory": room.total,
        "free_memory": room.free,
        "instruction_sets": [],
        "instruction_set": None,
        "findings": [],
    }
    try:
        native = library.load()
        facts["instruction_sets"] = native.usable
        facts["instruction_set"] = native.chosen()
    except AccelError as error:
        facts["findings"] = [finding.to_json() for finding in error.findings]
    return facts


def count_cores(cpus: set[int], root: Path = _ROOT) -> int:
    """Physical cores. Two threads on one core share its vector units, and gain nothing."""
    folder = root / "sys/devices/system/cpu"
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def cpu_quota(root: Path = _ROOT) -> float | None:
    """The tightest cgroup quota, in cores."""
    quotas = []
    for group in _cgroups("cpu", root):
        fields = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def memory(root: Path = _ROOT) -> Memory:
    """The host's memory, cut down by every cgroup limit. File cache counts as free."""
    host = _counters(root / "proc/meminfo")
    if "MemTotal" in host:
        total = host["MemTotal"] * _KIB
        free = host.get("MemAvailable", host["MemTotal"]) * _KIB
    else:
        total = free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory", root):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            limit, usage = _read(group / limit_file), _read(group / usage_file)
            if limit.isdecimal():
                stat = _counters(group / "memory.stat")
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                used = max(0, int(usage or 0) - cached)
                total, free = min(total, int(limit)), min(free, max(0, int(limit) - used))
    return Memory(total, free)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of the process's cgroups and of their visible ancestors, in either version."""
    paths: dict[str, PurePosixPath] = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in paths or (kind == "cgroup" and controller not in options.split(",")):
            continue
        top, mount_point = map(_unescape, mount.split(" ")[3:5])
        # A container often sees its own group mounted as the top, under the host's name for it.
        below = paths[kind].relative_to(top).parts if paths[kind].is_relative_to(top) else ()
        for depth in range(len(below) + 1):
            yield root.joinpath(mount_point.lstrip("/"), *below[:depth])


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _model_name(root: Path) -> str:
    named = re.search(r"^model name\s*: (.+)", _read(root / "proc/cpuinfo"), re.MULTILINE)
    return named[1].strip() if named else f"{platform.machine()} CPU"


def _counters(path: Path) -> dict[str, int]:
    lines = re.findall(r"^(\w+):? +(\d+)", _read(path), re.MULTILINE)
    return {name: int(value) for name, value in lines}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
