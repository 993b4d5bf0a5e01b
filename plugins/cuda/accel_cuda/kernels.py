"""The kernels of the CUDA backend, and what each asks of a card. This imports no torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

from accel.kernels.portable import PORTABLE_LAYOUT, portable_kernels
from accel.kernels.portable import PRIORITY as PORTABLE_PRIORITY
from accel.kernels.triton import Tunings, triton_kernels
from accel.lowbit.formats import FP8_E4M3, FP8_E5M2, SYM_INT4, SYM_INT4_G128
from accel.spi import (
    AttentionProblem,
    Device,
    Finding,
    Kernel,
    LinearProblem,
    Problem,
    Reason,
    Severity,
    lazy,
)

Capability = tuple[int, int]

BACKEND = "cuda"
#: Volta. Triton builds for it, though it uses tensor cores only from Ampere on.
TRITON_NEEDS = (7, 0)
TURING = (7, 5)
AMPERE = (8, 0)
#: Beyond it, even attention's least tile overflows Turing's 64 KiB of shared memory.
TURING_MAX_LATENT = 256
#: torch's int4 product works on whole tiles of this many rows.
INT4_TILE_ROWS = 8
#: Ada.
FP8_NEEDS = (8, 9)
FP8_TILE = 16

_TUNINGS_FILE = Path(__file__).with_name("tunings.yaml")


def kernels() -> list[Kernel]:
    native = [
        Kernel(
            name=f"torch-{name}",
            op="linear",
            backend=BACKEND,
            bind=lazy(f"accel_cuda.{name}:bind"),
            objections=objections,
            features=frozenset({"bias"}),
            priority=PORTABLE_PRIORITY + 1,
            capturable=True,
            layout=layout,
        )
        for name, objections, layout in (
            ("int4", _int4_objections, "int4pack"),
            ("fp8", _fp8_objections, PORTABLE_LAYOUT),
        )
    ]
    triton = triton_kernels(BACKEND, tunings, _triton_objections)
    return [*triton, *native, *portable_kernels(BACKEND)]


def tunings(device: Device) -> Tunings:
    """The tiles for a card's architecture."""
    known, capability = _tunings_by_capability(), _capability(device)
    return known.get(_text(capability), known["newer" if capability >= AMPERE else "older"])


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
    if _capability(device) < TRITON_NEEDS:
        yield _too_old(device, "Triton", TRITON_NEEDS, "torch's slower kernels run in its place.")
    elif problem.dtype == "bfloat16" and _capability(device) < AMPERE:
        yield _too_old(device, "Triton in bfloat16", AMPERE, "Pass --dtype float16.")
    size = problem.value_dim if isinstance(problem, AttentionProblem) else 0
    if size > TURING_MAX_LATENT and _capability(device) == TURING:
        yield f"with a head or latent size of {size}, {_shortfall(device, AMPERE)}"


def _int4_objections(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    if problem.format not in (SYM_INT4.name, SYM_INT4_G128.name):
        yield f"needs {SYM_INT4.name} weights, and these are {problem.format}"
    if problem.dtype != "bfloat16":
        yield f"needs bfloat16 activations, and these are {problem.dtype}"
    if problem.out_features % INT4_TILE_ROWS:
        yield f"needs a multiple of {INT4_TILE_ROWS} rows, and there are {problem.out_features}"
    if _capability(device) < AMPERE:
        # Text, since another kernel always takes over and the user has nothing to do.
        yield _shortfall(device, AMPERE)


def _fp8_objections(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    if problem.format not in (FP8_E4M3.name, FP8_E5M2.name):
        yield f"needs {FP8_E4M3.name} or {FP8_E5M2.name} weights, and these are {problem.format}"
    if problem.dtype == "float32":
        yield "needs 16-bit activations, and these are float32"
    if problem.in_features % FP8_TILE or problem.out_features % FP8_TILE:
        shape = f"{problem.out_features} by {problem.in_features}"
        yield f"needs multiples of {FP8_TILE} rows and columns, and this is {shape}"
    if _capability(device) < FP8_NEEDS:
        yield _shortfall(device, FP8_NEEDS)


def _too_old(device: Device, what: str, needed: Capability, fix: str) -> Finding:
    return Finding.warning(
        "gpu-arch-too-old-for-kernel",
        f"{what} {_shortfall(device, needed)}.",
        fix,
        found=_text(_capability(device)),
        needed=_text(needed),
    )


def _shortfall(device: Device, needed: Capability) -> str:
    found = _text(_capability(device))
    return f"needs compute capability {_text(needed)}, and {device.name} has {found}"


def _capability(device: Device) -> Capability:
    major, minor = device.details["capability"]
    return major, minor


def _text(capability: Capability) -> str:
    return "{}.{}".format(*capability)
