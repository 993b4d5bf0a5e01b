"""Probes of the operating system: container, CPUs, shared memory and network interfaces."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import platform
import resource
import socket
from pathlib import Path
from typing import Any

_CAP_SYS_PTRACE = 19
_CAP_SYS_NICE = 23
_VECTOR_FLAGS = ("sse4_2", "avx", "avx2", "avx512f")


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def system() -> dict[str, Any]:
    release: dict[str, str] = {}
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
    family = {release.get("ID", ""), *release.get("ID_LIKE", "").split()}
    managers = {"debian": "apt", "fedora": "dnf", "rhel": "dnf", "suse": "zypper", "arch": "pacman"}
    status = dict(line.partition(":")[::2] for line in _read("/proc/self/status").splitlines())
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    capabilities = int(status.get("CapEff", "0"), 16)
    kernel = os.uname()
    return {
        "distribution": release.get("ID"),
        "distribution_version": release.get("VERSION_ID"),
        "package_manager": next((managers[name] for name in managers if name in family), None),
        "kernel": kernel.release,
        "machine": kernel.machine,
        "wsl": "microsoft" in kernel.release.lower(),
        "container": _container(),
        "root": os.geteuid() == 0,
        "cap_sys_ptrace": bool(capabilities >> _CAP_SYS_PTRACE & 1),
        "cap_sys_nice": bool(capabilities >> _CAP_SYS_NICE & 1),
        "cpu_flags": _cpu_flags(),
        "online_cpus": os.sysconf("SC_NPROCESSORS_ONLN"),
        "allowed_cpus": sorted(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "memlock": None if memlock == resource.RLIM_INFINITY else memlock,
    }


def _cpu_flags() -> list[str]:
    # The first CPU's are enough, and reading those of hundreds takes the kernel a while.
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        flags = next((line.split() for line in lines if line.startswith("flags")), [])
        return [flag for flag in _VECTOR_FLAGS if flag in flags]
    return []


def _container() -> str | None:
    groups = _read("/proc/1/cgroup")
    signs = {
        "kubernetes": "KUBERNETES_SERVICE_HOST" in os.environ or "kubepods" in groups,
        "podman": Path("/run/.containerenv").exists(),
        "docker": Path("/.dockerenv").exists() or "/docker" in groups,
        "apptainer": Path("/.singularity.d").exists(),
    }
    return next((kind for kind, seen in signs.items() if seen), None)


def shared_memory() -> dict[str, int]:
    """Bytes in /dev/shm, both 0 where there is none."""
    try:
        usage = os.statvfs("/dev/shm")
    except OSError:
        return {"total": 0, "free": 0}
    return {"total": usage.f_blocks * usage.f_frsize, "free": usage.f_bavail * usage.f_frsize}


def interfaces() -> list[dict[str, Any]]:
    """Each network interface. Whether it has an address is recorded, but never the address."""
    import psutil  # here, because every command imports this module and few run the probe

    addresses = psutil.net_if_addrs()
    found = []
    for name, status in psutil.net_if_stats().items():
        # NCCL asks whether it is switched on. psutil's `isup` also wants a carrier.
        flags = status.flags.split(",")
        families = {address.family for address in addresses.get(name, ())}
        found.append(
            {
                "name": name,
                "up": "up" in flags,
                "loopback": "loopback" in flags,
                "ipv4": socket.AF_INET in families,
                "ipv6": socket.AF_INET6 in families,
            }
        )
    return found


def host_name() -> dict[str, bool]:
    """What this host's own name resolves to, which is the address that Gloo gives its peers."""
    try:
        answers = socket.getaddrinfo(socket.gethostname(), None, type=socket.SOCK_STREAM)
    except OSError:
        return {"resolves": False, "loopback": True}
    return {"resolves": True, "loopback": ipaddress.ip_address(answers[0][4][0]).is_loopback}
