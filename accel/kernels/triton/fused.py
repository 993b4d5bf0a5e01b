"""Ops along a row, each in one launch: norm with residual, activation, gate and gather."""

from __future__ import annotations

import math

import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two, soft_cap, store, summed
from accel.kernels.triton.tunings import Tunings
from accel.spi import ActivationProblem, BoundOp, Device, GateProblem, GatherProblem, NormProblem

#: A warp's share of a row: one 16-byte load for each thread.
_WARP_VALUES = 256
_MOST_WARPS = 16
#: A program's share of a row, where no value depends on the others.
_STEP = 1024
_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_GELU_SLOPE = tl.constexpr(math.sqrt(2 / math.pi))
_GELU_CUBIC = tl.constexpr(0.044715)


@triton.jit(do_not_specialize=["splits"])
def _norm(
    x: tl.tensor,
    addend: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    bias: tl.tensor,
    splits: tl.int32,
    x_stride: tl.int32,
    addend_stride: tl.int32,
    out_stride: tl.int32,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """One group of one token. With a `shift`, it is a layer norm. With `partials`, the addend
    is first made from the splits of a product and its `bias`."""
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * WIDTH + tl.arange(0, PADDED)
    inside = tl.arange(0, PADDED) < WIDTH
    own = x + token * x_stride + columns
    factors = tl.load(scale + columns, mask=inside, other=0.0)
    row = tl.load(own, mask=inside, other=0.0)
    if addend is not None:
        cells = addend + token * addend_stride + columns
        if partials is None:
            added = tl.load(cells, mask=inside, other=0.0)
        else:
            added = summed(partials, bias, splits, columns, WIDTH).to(x.dtype.element_ty)
            tl.store(cells, added, mask=inside)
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


class NormOp:
    def __init__(
        self,
        tunings: Tunings,
        problem: NormProblem,
        device: Device,
        scale: Tensor,
        shift: Tensor | None = None,
    ) -> None:
        self.problem, self.scale = problem, scale.to(device.torch_device)
        self._shift = None if shift is None else shift.to(device.torch_device)

    def __call__(
        self,
        x: Tensor,
        addend: Tensor | None,
        out: Tensor,
        product: tuple[Tensor | None, Tensor | None, int] = (None, None, 0),
    ) -> None:
        """`product` has the splits that are to make the addend, their bias and their number."""
        padded = power_of_two(self.problem.width)
        if len(x):
            over(_norm, len(x), self.problem.groups)(
                x,
                addend,
                self.scale,
                self._shift,
                out,
                *product,
                x.stride(0),
                0 if addend is None else addend.stride(0),
                out.stride(0),
                EPS=self.problem.eps,
                WIDTH=self.problem.width,
                PADDED=padded,
                num_warps=min(cdiv(padded, _WARP_VALUES), _MOST_WARPS),
            )


@triton.jit
def _activate(
    x: tl.tensor, FUNCTION: tl.constexpr, CAP: tl.constexpr, SLOPE: tl.constexpr
) -> tl.tensor:
    """Bounds go through `where`, since `minimum` and `maximum` would swallow NaN."""
    if FUNCTION == "silu":
        result = x * tl.sigmoid(x)
    elif FUNCTION == "gelu":
        result = 0.5 * x * (1.0 + tl.erf(x * _SQRT_HALF))
    elif FUNCTION == "gelu-tanh":
        result = x * tl.sigmoid((x + x * x * x * _GELU_CUBIC) * _GELU_SLOPE * 2.0)
    elif FUNCTION == "squared-relu":
        result = tl.where(x < 0.0, 0.0, x * x)
    elif FUNCTION == "clamped-swiglu":
        low = tl.where(x > CAP, CAP, x)
        result = low * tl.sigmoid(low * SLOPE)
    elif FUNCTION == "sigmoid":
        result = tl.sigmoid(x)
    else:
        result = soft_cap(x, CAP)
    return result


class ActivationConstant(str):
    """The `ACTIVATION` of a kernel: text, by which Triton caches it, with its three fields."""

    def __init__(self, text: str) -> None:
        self.function, cap, slope = text.split()
        self.cap, self.slope = float(cap), float(slope)


@triton.jit
def gated(gate: tl.tensor, up: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """`up` is None for an ungated activation."""
    # Triton 3.6 cannot pass a bare string to a function.
    FUNCTION: tl.constexpr = ACTIVATION.function
    CAP: tl.constexpr = ACTIVATION.cap
    result = _activate(gate, FUNCTION, CAP, ACTIVATION.slope)
    if up is not None:
        if FUNCTION == "clamped-swiglu":
            up = tl.where(up > CAP, CAP, tl.where(up < -CAP, -CAP, up)) + 1.0
        result *= up
    return result


@triton.jit
def _activation(
    gate_up: tl.tensor,
    out: tl.tensor,
    gate_up_stride: tl.int32,
    out_stride: tl.int32,
    ACTIVATION: tl.constexpr,
    GATED: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    inside = columns < WIDTH
    gates = gate_up + token * gate_up_stride + columns
    gate = tl.load(gates, mask=inside, other=0.0).to(tl.float32)
    up = tl.load(gates + WIDTH, mask=inside, other=0.0).to(tl.float32) if GATED else None
    store(out + token * out_stride + columns, gated(gate, up, ACTIVATION), inside)


class ActivationOp:
    def __init__(self, tunings: Tunings, problem: ActivationProblem, device: Device) -> None:
        self.problem = problem
        self.constant = ActivationConstant(f"{problem.function} {problem.cap} {problem.slope}")

    def __call__(self, gate_up: Tensor, out: Tensor) -> None:
        if len(out):
            over(_activation, len(out), cdiv(self.problem.width, _STEP))(
                gate_up,
                out,
                gate_up.stride(0),
                out.stride(0),
                ACTIVATION=self.constant,
                GATED=self.problem.gated,
                WIDTH=self.problem.width,
                STEP=_STEP,
            )


@triton.jit(do_not_specialize_on_alignment=["gate"])
def _gate(
    x: tl.tensor,
    gate: tl.tensor,
    addend: tl.tensor,
    out: tl.tensor,
    scale: tl.float32,
    x_stride: tl.int32,
    gate_stride: tl.int32,
    addend_stride: tl.int32,
    out_stride: tl.int32,
    FUNCTION: tl.constexpr,
    GATES: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    inside = columns < WIDTH
    result = tl.load(x + token * x_stride + columns, inside, other=0.0).to(tl.float32) * scale
    if gate is not None:
        gates = tl.load(gate + token * gate_stride + columns % GATES, inside, other=0.0)
        result *= _activate(gates.to(tl.float32), FUNCTION, 0.0, 1.0)
    if addend is not None:
        added = tl.load(addend + token * addend_stride + columns, inside, other=0.0)
        result += added.to(tl.float32)
    store(out + token * out_stride + columns, result, inside)


def bind_gate(
    tunings: Tunings, problem: GateProblem, device: Device, scale: Tensor | None
) -> BoundOp:
    factor = 1.0 if scale is None else float(scale)

    def scaled(x: Tensor, gate: Tensor | None, addend: Tensor | None, out: Tensor) -> None:
        if len(x):
            tensors = x, gate, addend, out
            over(_gate, len(x), cdiv(problem.width, _STEP))(
                *tensors,
                factor,
                *(0 if tensor is None else tensor.stride(0) for tensor in tensors),
                FUNCTION=problem.function,
                GATES=problem.gates,
                WIDTH=problem.width,
                STEP=_STEP,
            )

    return scaled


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
