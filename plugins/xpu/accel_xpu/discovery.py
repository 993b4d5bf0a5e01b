"""Turns the facts into devices, or into the findings that say which link is broken."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
from accel_xpu import NAME, stack

#: A-series cards refuse 4 GiB in one piece, and many XPU kernels index with 32 bits.
_ALLOCATION_LIMIT = 2**32 - 1
#: torch rounds each large request up to a multiple of this.
_ALLOCATOR_STEP = 2**21
#: Host memory that an integrated GPU leaves to Python, torch and the weights on their way to it.
_HOST_RESERVE = 2**31
_UNREPORTED = "the driver does not say, so all of it counts until a model loads"
_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
_FEATURES = ("xmx", "fp16", "bf16", "fp64")


def discover(facts: Facts) -> Discovery:
    absent = Finding.info(
        "device-absent",
        "No Intel GPU was found.",
        "If there is one, check that `lspci -d 8086:` lists it here; or choose another --device.",
    )
    if not stack.may_have_gpu(facts):
        return Discovery(findings=(absent,))

    findings = rule_findings(facts, NAME, DEVICE_STAGES)
    try:
        gpus = facts["xpu_gpus"]["used"]
    except ProbeFailed as failure:
        message = f"Asking Level Zero for its GPUs failed: {failure.reason}"
        findings = (Finding.error("discovery-failed", message, failure.advice), *findings)
        gpus = []
    launch = facts["launch"]
    if gpus and launch["skip_checks"] and launch["device"] != "auto":
        findings = _at_most(Severity.WARNING, findings)
    if not any(finding.severity is Severity.ERROR for finding in findings):
        if gpus:
            return Discovery(tuple(_device(facts, *each) for each in enumerate(gpus)), findings)
        if facts["xpu_in_other_image"] and (reachable := facts["xpu_reachable"]):
            return Discovery(tuple(_from_sysfs(*each) for each in enumerate(reachable)), findings)

    cards = facts["xpu_cards"]["cards"]
    if not cards and not _level_zero_answered(facts):
        # Under WSL the GPU may well be another vendor's.
        return Discovery(findings=(absent, *_at_most(Severity.INFO, findings)))
    if cards and all(card["integrated"] for card in cards):
        # Most Intel processors have one, and few of their owners mean to compute on it.
        return Discovery(findings=_at_most(Severity.INFO, findings))
    return Discovery(findings=findings)


def _level_zero_answered(facts: Facts) -> bool:
    """An Intel driver showed itself, if only by crashing."""
    try:
        return bool(facts["level_zero"]["gpus"])
    except ProbeFailed:
        return True


def _at_most(severity: Severity, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """The findings, with none graver than `severity`."""
    grave = (Severity.ERROR, Severity.WARNING)
    return tuple(
        replace(finding, severity=severity) if finding.severity in grave else finding
        for finding in findings
    )


def _device(facts: Facts, index: int, gpu: Mapping[str, Any]) -> Device:
    seen = _seen_by_torch(facts, index)
    memory = seen.get("memory", gpu["memory"])
    free = _free_memory(facts, gpu, seen)
    largest = min(gpu["largest_allocation"], _ALLOCATION_LIMIT)
    torch = {} if facts["xpu_in_other_image"] else facts["torch"] or {}
    vllm = {} if facts["xpu_in_other_image"] else facts["vllm_kernels"]
    return Device(
        backend=NAME,
        index=index,
        name=gpu["name"],
        torch_device=f"xpu:{index}",
        total_memory=memory,
        free_memory=memory if free is None else min(free, memory),
        dtypes=(*(dtype for feature, dtype in _DTYPES.items() if gpu[feature]), "float32"),
        features=frozenset((*(name for name in _FEATURES if gpu[name]), *_add_ons(facts))),
        max_allocation=largest // _ALLOCATOR_STEP * _ALLOCATOR_STEP,
        shares_host_memory=gpu["integrated"],
        identity=gpu["uuid"],
        details={
            "kind": "integrated" if gpu["integrated"] else "discrete",
            "id": gpu["device_id"],
            "execution_units": gpu["execution_units"],
            "sub_group": gpu.get("sub_group"),
            "largest_allocation": gpu["largest_allocation"],
            "driver": gpu["driver_version"],
            "torch": torch.get("version"),
            **({"vllm_kernels": vllm["version"]} if vllm.get("usable") else {}),
            **({"free_memory": _UNREPORTED} if free is None else {}),
        },
    )


def _free_memory(facts: Facts, gpu: Mapping[str, Any], seen: Mapping[str, Any]) -> int | None:
    """The least of the figures that there are, since some drivers give one that never falls."""
    figures = [gpu.get("free_memory"), seen.get("free_memory")]
    if gpu["integrated"] and (host := facts["xpu_cards"].get("host_free_memory")):
        figures.append(max(0, host - _HOST_RESERVE))
    return min((figure for figure in figures if figure is not None), default=None)


def _from_sysfs(index: int, card: Mapping[str, Any]) -> Device:
    """A card whose driver is in a container's image. Its widest window stands for its memory."""
    memory = card["largest_bar"] or 0
    return Device(
        backend=NAME,
        index=index,
        name=f"Intel GPU at {card['address']}",
        torch_device=f"xpu:{index}",
        total_memory=memory,
        free_memory=memory,
        dtypes=(*_DTYPES.values(), "float32"),
        details={"torch": None},
    )


def _add_ons(facts: Facts) -> Iterator[str]:
    """The sources of kernels that will work, beyond torch itself."""
    if facts["xpu_in_other_image"]:
        return
    # This backend's only toolchain rules are those on what Triton needs of the host.
    if facts["xpu_torch"]["triton"] and not rule_findings(facts, NAME, [Stage.TOOLCHAIN]):
        yield "triton"
    if facts["ipex"]["usable"]:
        yield "ipex"


def _seen_by_torch(facts: Facts, index: int) -> Mapping[str, Any]:
    """torch's own figures, where it was asked and answered."""
    try:
        gpus = (facts["torch_xpu"] or {}).get("gpus", [])
    except ProbeFailed:
        return {}
    return gpus[index] if index < len(gpus) else {}
