"""The kernels of the CUDA backend, and what Triton's ask of a card. This imports no torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

from accel.kernels.portable import portable_kernels
from accel.kernels.triton import Tunings, triton_kernels
from accel.spi import AttentionProblem, Device, Finding, Kernel, Problem, Reason, Severity
from accel_cuda.capability import (
    AMPERE,
    BACKEND,
    TURING,
    Capability,
    capability_of,
    capability_text,
    shortfall,
)
from accel_cuda.libraries import library_kernels

#: Volta. Triton builds for it, though it uses tensor cores only from Ampere on.
TRITON_NEEDS = (7, 0)
#: Beyond it, even attention's least tile overflows Turing's 64 KiB of shared memory.
TURING_MAX_LATENT = 256

_TUNINGS_FILE = Path(__file__).with_name("tunings.yaml")


def kernels() -> list[Kernel]:
    shared = [*triton_kernels(BACKEND, tunings, _triton_objections), *portable_kernels(BACKEND)]
    return [*shared, *library_kernels([each for each in shared if each.op == "attention"])]


def tunings(device: Device) -> Tunings:
    """The tiles for a card's architecture."""
    known, capability = _tunings_by_capability(), capability_of(device)
    return known.get(
        capability_text(capability), known["newer" if capability >= AMPERE else "older"]
    )


@functools.cache
def _tunings_by_capability() -> dict[str, Tunings]:
    import yaml

    return {
        capability: Tunings.from_data(profile["tiles"])
        for profile in yaml.safe_load(_TUNINGS_FILE.read_text(encoding="utf-8"))
        for capability in profile["capabilities"]
    }


def _triton_objections(problem: Problem, device: Device) -> Iterator[Reason]:
    if blocker := device.details.get("triton_blocker"):
        cause = Finding.from_json(blocker)
        # torch's kernels take over, so it never stops a launch by itself.
        yield Finding(cause.code, Severity.WARNING, cause.message, cause.evidence, cause.fix)
    if capability_of(device) < TRITON_NEEDS:
        yield _too_old(device, "Triton", TRITON_NEEDS, "torch's slower kernels run in its place.")
    elif problem.dtype == "bfloat16" and capability_of(device) < AMPERE:
        yield _too_old(device, "Triton in bfloat16", AMPERE, "Pass --dtype float16.")
    size = problem.value_dim if isinstance(problem, AttentionProblem) else 0
    if size > TURING_MAX_LATENT and capability_of(device) == TURING:
        yield f"with a head or latent size of {size}, {shortfall(device, AMPERE)}"


def _too_old(device: Device, what: str, needed: Capability, fix: str) -> Finding:
    return Finding.warning(
        "gpu-arch-too-old-for-kernel",
        f"{what} {shortfall(device, needed)}.",
        fix,
        found=capability_text(capability_of(device)),
        needed=capability_text(needed),
    )
