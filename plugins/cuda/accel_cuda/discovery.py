"""Turns the facts into devices. The reasons for having none are the rules in `rules/`."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from accel.spi import (
    DEVICE_STAGES,
    Device,
    Discovery,
    Facts,
    Finding,
    ProbeFailed,
    Severity,
    Stage,
    rule_findings,
)
from accel_cuda.capability import AMPERE, BACKEND

_NO_DEVICE = 100
#: The findings that leave Triton unable to launch a kernel.
_TRITON_BLOCKERS = (
    "triton-missing",
    "c-compiler-missing",
    "c-compiler-broken",
    "python-headers-missing",
    "triton-cache-unwritable",
    "triton-libcuda-not-found",
)


def discover(facts: Facts) -> Discovery:
    if not facts["nvidia"]["present"] or _has_only_libraries(facts):
        if not facts["launch"]["container"] and (rocm := _built_for_rocm(facts)):
            return Discovery(findings=rocm)
        # For a script's container, it is the host that was looked at.
        inside = None if facts["launch"]["container"] else facts["system"]["container"]
        return Discovery(findings=(_absent(inside),))
    findings = rule_findings(facts, BACKEND, DEVICE_STAGES)
    is_blocked = any(finding.severity is Severity.ERROR for finding in findings)
    insists = facts["launch"]["skip_checks"] and facts["launch"]["device"] != "auto"
    if (is_blocked and not insists) or not _has_started(facts):
        return Discovery(findings=findings)
    toolchain = rule_findings(facts, BACKEND, [Stage.TOOLCHAIN])
    blocker = next((finding for finding in toolchain if finding.code in _TRITON_BLOCKERS), None)
    cards = facts["cuda"]["cards" if insists else "usable"]
    devices = tuple(_device(card, facts, blocker) for card in cards)
    return Discovery(devices, tuple(map(_overruled, findings)) if devices else findings)


def _built_for_rocm(facts: Facts) -> tuple[Finding, ...]:
    """Such a torch calls AMD's cards cuda too, so its users ask for this backend."""
    with contextlib.suppress(ProbeFailed):
        if facts["torch"] and facts["torch"].get("hip"):
            return rule_findings(facts, BACKEND, [Stage.HARDWARE])
    return ()


def _overruled(finding: Finding) -> Finding:
    is_error = finding.severity is Severity.ERROR
    return replace(finding, severity=Severity.WARNING) if is_error else finding


def _has_only_libraries(facts: Facts) -> bool:
    """A driver package or a CUDA image on a machine with no card."""
    signs = facts["nvidia"]
    if signs["pci_cards"] or signs["nodes"] or signs["kernel_module"]:
        return False
    with contextlib.suppress(ProbeFailed):
        no_device = facts["libcuda"]["init"] == _NO_DEVICE and not facts["cuda"]["installed"]
        return no_device and "CUDA_VISIBLE_DEVICES" not in facts["env"]
    return False


def _has_started(facts: Facts) -> bool:
    with contextlib.suppress(ProbeFailed):  # the rules have given its `skipped` finding
        return bool(facts["cuda"]["started"])
    return False


def _absent(container: str | None) -> Finding:
    if container:
        return Finding.info(
            "container-without-gpu",
            f"This {container} container sees no NVIDIA card.",
            "If the host has one, start the container with `--gpus all`.",
        )
    return Finding.info("device-absent", "This machine has no NVIDIA card.")


def _device(card: dict[str, Any], facts: Facts, triton_blocker: Finding | None) -> Device:
    has_bfloat16 = tuple(card["capability"]) >= AMPERE
    total = card["total_memory"] or 0
    details = {
        "capability": card["capability"],
        "uuid": card["uuid"],
        "driver": facts["cuda"]["driver"],
        "driver_cuda": facts["libcuda"]["cuda"],
        "libcuda": facts["libcuda"]["path"],
    }
    with contextlib.suppress(ProbeFailed):  # a container's torch is not known, and ollama has none
        if facts["torch"]:
            details |= {"torch": facts["torch"]["version"], "torch_cuda": facts["torch"]["cuda"]}
    if triton_blocker:
        details["triton_blocker"] = triton_blocker.to_json()
    return Device(
        backend=BACKEND,
        index=card["index"],
        name=card["name"] or "NVIDIA GPU",
        torch_device=f"cuda:{card['index']}",
        total_memory=total,
        free_memory=total if card["free_memory"] is None else min(total, card["free_memory"]),
        dtypes=("bfloat16", "float16", "float32") if has_bfloat16 else ("float16", "float32"),
        identity=card["uuid"] or "",
        details=details,
    )
