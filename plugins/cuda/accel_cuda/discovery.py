"""Turns the facts into devices. The reasons for having none are the rules in `rules/`."""

from __future__ import annotations

from typing import Any

from accel.spi import Device, Discovery, Facts, Finding, Severity
from accel.spi.validation import DEVICE_STAGES, Stage, rule_findings
from accel_cuda.kernels import BACKEND, BFLOAT16_NEEDS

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
    if not facts["nvidia"]["present"]:
        return Discovery(findings=(_absent(facts["system"]["container"]),))
    findings = rule_findings(facts, BACKEND, DEVICE_STAGES)
    is_blocked = any(finding.severity is Severity.ERROR for finding in findings)
    # Where libcuda's probe failed, its `skipped` finding is the reason.
    libcuda_failed = any(finding.evidence.get("probe") == "libcuda" for finding in findings)
    if is_blocked or libcuda_failed or facts["libcuda"]["init"] != 0:
        return Discovery(findings=findings)
    toolchain = rule_findings(facts, BACKEND, [Stage.TOOLCHAIN])
    blocker = next((finding for finding in toolchain if finding.code in _TRITON_BLOCKERS), None)
    devices = tuple(_device(card, facts, blocker) for card in facts["cuda"]["usable"])
    return Discovery(devices, findings)


def _absent(container: str | None) -> Finding:
    if container:
        return Finding.info(
            "container-without-gpu",
            f"This {container} container sees no NVIDIA card and no driver.",
            "If the host has one, start the container with `--gpus all`.",
        )
    return Finding.info("device-absent", "This machine has no NVIDIA card and no driver.")


def _device(card: dict[str, Any], facts: Facts, triton_blocker: Finding | None) -> Device:
    has_bfloat16 = tuple(card["capability"]) >= BFLOAT16_NEEDS
    total = card["total_memory"] or 0
    details = {
        "capability": card["capability"],
        "uuid": card["uuid"],
        "driver": facts["cuda"]["driver"],
        "driver_cuda": facts["libcuda"]["cuda"],
        "libcuda": facts["libcuda"]["path"],
    }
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
