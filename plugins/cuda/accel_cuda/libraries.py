"""Kernels that torch and other libraries bring, and what each asks. This imports no torch.

Objections are plain text, since another kernel always takes over and the user has nothing to do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from accel.kernels.portable import ACTIVATIONS, PORTABLE_LAYOUT
from accel.kernels.portable import PRIORITY as PORTABLE_PRIORITY
from accel.lowbit.formats import FP8_BLOCK, FP8_E4M3, FP8_E5M2, SYM_INT4, SYM_INT4_G128
from accel.spi import (
    AttentionProblem,
    BoundOp,
    Device,
    ExpertsProblem,
    Kernel,
    LinearProblem,
    lazy,
    version_tuple,
)
from accel_cuda.capability import (
    ADA,
    AMPERE,
    BACKEND,
    BLACKWELL,
    HOPPER,
    TURING,
    capability_of,
    capability_text,
    shortfall,
)

#: torch's int4 matmul works on whole tiles of this many rows.
_INT4_TILE_ROWS = 8
_FP8_TILE = 16
#: The first torch and CUDA whose fp8 matmul takes block scales.
_BLOCK_SCALES_NEED = {"torch": (2, 9), "torch_cuda": (12, 9)}
_HUMMING_TILE = 128
#: FlashAttention and the grouped matmul read 16 bytes at a time.
_ALIGNED_VALUES = 8
_FLASH_MAX_HEAD_DIM = 256
_MOST_GROUPS = 1023


def library_kernels(paged: Sequence[Kernel]) -> list[Kernel]:
    """`paged` are the attention kernels that FlashAttention can leave decoding to, best first."""

    def kernel(name: str, op: str, bind: Any, objections: Any, **more: Any) -> Kernel:
        usual = {"features": frozenset({"bias"}), "capturable": True, "layout": PORTABLE_LAYOUT}
        return Kernel(
            name=name,
            op=op,
            backend=BACKEND,
            bind=lazy(f"accel_cuda.{bind}:bind") if isinstance(bind, str) else bind,
            objections=objections,
            priority=PORTABLE_PRIORITY + 1,
            **{**usual, **more},
        )

    def flash(name: str, version: int, *features: str) -> Kernel:
        def bind(problem: AttentionProblem, device: Device) -> BoundOp:
            other = next(each for each in paged if not each.refusals(problem, device))
            wrap = lazy("accel_cuda.flash:FlashAttention")
            bound: BoundOp = wrap(version, other.bind(problem, device), problem, device)
            return bound

        known = frozenset({"window", "fp8-cache", *features})
        objections = partial(_flash_objections, version)
        return kernel(name, "attention", bind, objections, features=known, capturable=False)

    return [
        # It is built for 16 tokens, and a layout of its own would have to win all sizes. So it is
        # not autotuned, and serves where Triton cannot.
        kernel("torch-int4", "linear", "int4", _int4_objections, layout=None),
        kernel("torch-fp8", "linear", "fp8", _fp8_objections),
        kernel("humming", "linear", "humming", _humming_objections, layout="humming"),
        kernel("torch-grouped", "experts", "grouped", _grouped_objections, features=ACTIVATIONS),
        flash("torch-flash", 2),
        flash("flash-attention-3", 3, "soft-cap"),
    ]


def _int4_objections(problem: LinearProblem, device: Device) -> Iterator[str]:
    if problem.format not in (SYM_INT4.name, SYM_INT4_G128.name):
        yield f"needs {SYM_INT4.name} weights, and these are {problem.format}"
    if problem.dtype != "bfloat16":
        yield f"needs bfloat16 activations, and these are {problem.dtype}"
    if problem.out_features % _INT4_TILE_ROWS:
        yield f"needs a multiple of {_INT4_TILE_ROWS} rows, and there are {problem.out_features}"
    if capability_of(device) < AMPERE:
        yield shortfall(device, AMPERE)


def _fp8_objections(problem: LinearProblem, device: Device) -> Iterator[str]:
    yield from _matmul_objections(
        problem, (FP8_E4M3.name, FP8_E5M2.name, FP8_BLOCK.name), _FP8_TILE
    )
    if capability_of(device) < ADA:
        yield shortfall(device, ADA)
    if problem.format != FP8_BLOCK.name:
        return
    yield from _only_on(device, HOPPER[0])
    for name, needed in _BLOCK_SCALES_NEED.items():
        if version_tuple(found := device.details.get(name) or "0") < needed:
            yield f"needs {name} {capability_text(needed)} for block scales, and this is {found}"


def _humming_objections(problem: LinearProblem, device: Device) -> Iterator[str]:
    if not find_spec("humming"):
        yield "needs the package humming-kernels"
    yield from _matmul_objections(problem, (SYM_INT4.name, SYM_INT4_G128.name), _HUMMING_TILE)
    if capability_of(device) < TURING:
        yield shortfall(device, TURING)


def _matmul_objections(problem: LinearProblem, formats: Sequence[str], tile: int) -> Iterator[str]:
    if problem.format not in formats:
        yield f"needs {' or '.join(formats)} weights, and these are {problem.format}"
    if problem.dtype == "float32":
        yield "needs 16-bit activations, and these are float32"
    if problem.in_features % tile or problem.out_features % tile:
        shape = f"{problem.out_features} by {problem.in_features}"
        yield f"needs multiples of {tile} rows and columns, and this is {shape}"


def _grouped_objections(problem: ExpertsProblem, device: Device) -> Iterator[str]:
    if (problem.format, problem.dtype) != ("bf16", "bfloat16"):
        yield f"needs bfloat16 throughout, and has {problem.format} weights in {problem.dtype}"
    if problem.width % _ALIGNED_VALUES or problem.inner % _ALIGNED_VALUES:
        yield f"needs widths that are multiples of {_ALIGNED_VALUES}"
    if problem.experts > _MOST_GROUPS:
        yield f"needs at most {_MOST_GROUPS} experts, and there are {problem.experts}"
    # Elsewhere the op loops over the experts, and waits for the device to learn their sizes.
    has_blackwell = version_tuple(device.details.get("torch") or "0") >= (2, 9)
    majors = (HOPPER[0], BLACKWELL[0]) if has_blackwell else (HOPPER[0],)
    yield from _only_on(device, *majors)


def _flash_objections(version: int, problem: AttentionProblem, device: Device) -> Iterator[str]:
    if version == 3 and not find_spec("flash_attn_interface"):
        yield "needs FlashAttention 3, the package flash_attn_3"
    if problem.dtype == "float32":
        yield "needs 16-bit activations, and these are float32"
    if problem.head_dim % _ALIGNED_VALUES or problem.head_dim > _FLASH_MAX_HEAD_DIM:
        sizes = f"a multiple of {_ALIGNED_VALUES} up to {_FLASH_MAX_HEAD_DIM}"
        yield f"needs a head size that is {sizes}, and this is {problem.head_dim}"
    if version == 3:
        yield from _only_on(device, AMPERE[0], HOPPER[0])
    elif capability_of(device) < AMPERE:
        yield shortfall(device, AMPERE)


def _only_on(device: Device, *majors: int) -> Iterator[str]:
    if capability_of(device)[0] not in majors:
        needed = " or ".join(f"{major}.x" for major in majors)
        found = capability_text(capability_of(device))
        yield f"needs compute capability {needed}, and {device.name} has {found}"
