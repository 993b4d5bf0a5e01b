"""Ops along a row, each in one launch: norm with residual, gated activation, and gather."""

from __future__ import annotations

import math

import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two, soft_cap, store
from accel.kernels.triton.tunings import Tunings
from accel.spi import ActivationProblem, BoundOp, Device, GatherProblem, NormProblem

#: A warp's share of a row: one 16-byte load for each thread.
_WARP_VALUES = 256
_MOST_WARPS = 16
#: A program's share of a row, where no value depends on the others.
_STEP = 1024
_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_GELU_SLOPE = tl.constexpr(math.sqrt(2 / math.pi))
_GELU_CUBIC = tl.constexpr(0.044715)


@triton.jit
def _norm(
    x: tl.tensor,
    addend: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    x_stride: tl.int32,
    addend_stride: tl.int32,
    out_stride: tl.int32,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """One group of one token. With a `shift`, it is a layer norm."""
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * WIDTH + tl.arange(0, PADDED)
    inside = tl.arange(0, PADDED) < WIDTH
    own = x + token * x_stride + columns
    factors = tl.load(scale + columns, mask=inside, other=0.0)
    row = tl.load(own, mask=inside, other=0.0)
    if addend is not None:
        added = tl.load(addend + token * addend_stride + columns, mask=inside, other=0.0)
        row = (row.to(tl.float32) + added.to(tl.float32)).to(x.dtype.element_ty)
    # Where threads outnumber values, several read each: none may see it already replaced.
    tl.debug_barrier()
    if addend is not None:
        tl.store(own, row, mask=inside)
    wide = row.to(tl.float32)
    if shift is not None:
        wide = tl.where(inside, wide - tl.sum(wide) / WIDTH, 0.0)
    result = wide * tl.rsqrt(tl.sum(wide * wide) / WIDTH + EPS) * factors
    if shift is not None:
        result += tl.load(shift + columns, mask=inside, other=0.0)
    store(out + token * out_stride + columns, result, inside)


def bind_norm(
    tunings: Tunings,
    problem: NormProblem,
    device: Device,
    scale: Tensor,
    shift: Tensor | None = None,
) -> BoundOp:
    scale = scale.to(device.torch_device)
    shift = None if shift is None else shift.to(device.torch_device)
    padded = power_of_two(problem.width)
    warps = min(cdiv(padded, _WARP_VALUES), _MOST_WARPS)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if len(x):
            over(_norm, len(x), problem.groups)(
                x,
                addend,
                scale,
                shift,
                out,
                x.stride(0),
                0 if addend is None else addend.stride(0),
                out.stride(0),
                EPS=problem.eps,
                WIDTH=problem.width,
                PADDED=padded,
                num_warps=warps,
            )

    return norm


@triton.jit
def _activation(
    gate_up: tl.tensor,
    out: tl.tensor,
    gate_up_stride: tl.int32,
    out_stride: tl.int32,
    FUNCTION: tl.constexpr,
    CAP: tl.constexpr,
    GATED: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    inside = columns < WIDTH
    gates = gate_up + token * gate_up_stride + columns
    gate = tl.load(gates, mask=inside, other=0.0).to(tl.float32)
    if FUNCTION == "silu":
        result = gate * tl.sigmoid(gate)
    elif FUNCTION == "gelu":
        result = 0.5 * gate * (1.0 + tl.erf(gate * _SQRT_HALF))
    elif FUNCTION == "gelu-tanh":
        result = gate * tl.sigmoid((gate + gate * gate * gate * _GELU_CUBIC) * _GELU_SLOPE * 2.0)
    else:
        result = soft_cap(gate, CAP)
    if GATED:
        result *= tl.load(gates + WIDTH, mask=inside, other=0.0).to(tl.float32)
    store(out + token * out_stride + columns, result, inside)


def bind_activation(tunings: Tunings, problem: ActivationProblem, device: Device) -> BoundOp:
    def activation(gate_up: Tensor, out: Tensor) -> None:
        if len(out):
            over(_activation, len(out), cdiv(problem.width, _STEP))(
                gate_up,
                out,
                gate_up.stride(0),
                out.stride(0),
                FUNCTION=problem.function,
                CAP=problem.cap,
                GATED=problem.gated,
                WIDTH=problem.width,
                STEP=_STEP,
            )

    return activation


@triton.jit
def _gather(
    x: tl.tensor,
    sources: tl.tensor,
    out: tl.tensor,
    x_stride: tl.int32,
    out_stride: tl.int32,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    found = tl.load(sources + columns, mask=columns < WIDTH, other=-1)
    values = tl.load(x + token * x_stride + found, mask=found >= 0, other=0.0)
    tl.store(out + token * out_stride + columns, values, mask=columns < WIDTH)


def bind_gather(
    tunings: Tunings, problem: GatherProblem, device: Device, columns: Tensor
) -> BoundOp:
    sources, width = columns.contiguous().to(device.torch_device), problem.out_features

    def gather(x: Tensor, out: Tensor) -> None:
        if len(x):
            over(_gather, len(x), cdiv(width, _STEP))(
                x, sources, out, x.stride(0), out.stride(0), WIDTH=width, STEP=_STEP
            )

    return gather
