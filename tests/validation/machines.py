"""Snapshots of made-up machines, and a way to ask which rule fires on one."""

import copy
from dataclasses import replace

from accel.registry.plugins import load_registry
from accel.validation.core import CORE_CHECKS
from accel.validation.launch import Launch
from accel.validation.preflight import examine
from accel.validation.rules import load_rules
from accel.validation.snapshot import SavedFacts, Snapshot

MiB, GiB = 2**20, 2**30
#: These tests describe no Intel hardware, so they leave that plugin out.
REGISTRY = load_registry(["xpu"])

_HOST = {
    "system": {
        "distribution": "ubuntu",
        "distribution_version": "22.04",
        "package_manager": "apt",
        "kernel": "5.15.0",
        "machine": "x86_64",
        "wsl": False,
        "container": None,
        "root": False,
        "cap_sys_ptrace": False,
        "cap_sys_nice": False,
        "cpu_flags": ["sse4_2", "avx", "avx2"],
        "online_cpus": 16,
        "allowed_cpus": list(range(16)),
        "memory": 128 * GiB,
        "memlock": None,
    },
    "shm": {"total": 64 * GiB, "free": 64 * GiB},
    "interfaces": [
        {"name": "lo", "up": True, "loopback": True, "ipv4": True, "ipv6": True},
        {"name": "ens5", "up": True, "loopback": False, "ipv4": True, "ipv6": False},
        {"name": "eth2", "up": False, "loopback": False, "ipv4": False, "ipv6": False},
    ],
    "host_name": {"resolves": True, "loopback": False},
    "python": {
        "executable": "/srv/env/bin/python",
        "version": "3.12.3",
        "prefix": "/srv/env",
        "kind": "venv",
        "other_on_path": None,
        "has_triton": True,
    },
    "packages": {"torch": "2.11.0", "triton": "3.6.0"},
    "torch": {"version": "2.11.0+cpu", "path": "/srv/env/torch", "cuda": None},
    "torch_import": {"error": None, "transports": ["gloo", "nccl"]},
    "extensions": [],
    "compiler": {
        "cc": "/usr/bin/gcc",
        "include": "/usr/include/python3.12",
        "headers": True,
        "builds": True,
        "error": None,
    },
    "caches": {
        "triton": {"path": "/home/USER/.triton/cache", "writable": True},
        "extensions": {"path": "/home/USER/.cache/torch_extensions", "writable": True},
    },
    "cpu": {
        "name": "Xeon",
        "cpus": 16,
        "cores": 8,
        "cpu_quota": None,
        "threads": 8,
        "total_memory": 128 * GiB,
        "free_memory": 120 * GiB,
        "instruction_sets": ["portable", "avx2"],
        "instruction_set": "avx2",
        "findings": [],
    },
    "nvidia": {
        "present": False,
        "pci_cards": 0,
        "pci_drivers": [],
        "nodes": [],
        "kernel_module": None,
        "libcuda_copies": [],
    },
    "nvcc": {"home": "/usr/local/cuda", "chosen_by": "the default folder", "path": None},
}


def host():
    """A healthy machine with no GPU."""
    return Snapshot(facts=copy.deepcopy(_HOST))


def changed(snapshot, env=None, launch=None, **facts):
    """The snapshot with these variables and launch settings, and these keys in its facts."""
    merged = dict(snapshot.facts)
    for name, change in facts.items():
        both = isinstance(change, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | change if both else change
    return replace(
        snapshot,
        env={**snapshot.env, **(env or {})},
        launch=Launch(**vars(snapshot.launch) | (launch or {})),
        facts=merged,
    )


def facts_of(snapshot):
    return SavedFacts(REGISTRY.checks, snapshot)


def findings_on(snapshot):
    return examine(REGISTRY, facts_of(snapshot))[1]


def codes_on(snapshot, *severities):
    wanted = severities or ("error", "warning", "skipped")
    return [finding.code for finding in findings_on(snapshot) if finding.severity in wanted]


def rules_of(*checks):
    """Each rule under its id."""
    files = [path for entry in checks or [CORE_CHECKS] for path in entry.rule_files]
    return {rule.id: rule for path in files for rule in load_rules(path).rules}


def assert_fires_and_misses(rule, firing, near_miss):
    (finding, *_) = rule.findings(facts_of(firing))
    assert finding in findings_on(firing), "it is hidden, or the whole diagnosis never reaches it"
    assert finding.fix
    assert finding.evidence
    assert "unknown" not in f"{finding.message} {finding.fix}".split()
    assert not list(rule.findings(facts_of(near_miss)))
    assert "rule-failed" not in codes_on(firing) + codes_on(near_miss)
