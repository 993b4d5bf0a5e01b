"""Matrix products on the vendor's BLAS, through torch."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from accel.kernels.portable.pieces import piecewise, row_spans, scratch_bytes
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight


@piecewise
def bind_dense(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    values, bias = weight.parts_on(device.torch_device)["values"], place_bias(problem, device, bias)

    def linear(x: Tensor, out: Tensor) -> None:
        _multiply(x, values, bias, out)

    def grouped(x: Tensor, out: Tensor) -> None:
        inputs, outputs = (torch.unflatten(each, 1, (problem.groups, -1)) for each in (x, out))
        products = inputs.transpose(0, 1) @ torch.unflatten(values, 0, (problem.groups, -1)).mT
        outputs.copy_(products.transpose(0, 1))

    return grouped if problem.groups > 1 else linear


@piecewise
def bind_tiles(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    """Runs any format, a plugin's too, through the format's own dequantizer."""
    parts, format = weight.parts_on(device.torch_device), weight.format
    dtype = getattr(torch, problem.dtype)

    def expand(rows: slice) -> Tensor:
        return format.dequantize(format.take_rows(parts, rows)).to(dtype)

    return over_tiles(problem, device, expand, bias)


def over_tiles(
    problem: LinearProblem, device: Device, expand: Callable[[slice], Tensor], bias: Tensor | None
) -> BoundOp:
    """A product that expands a few rows at a time, so that the model never exists at full size."""
    bias = place_bias(problem, device, bias)
    most_rows = scratch_bytes(device) // (problem.in_features * DTYPE_BYTES["float32"])
    tiles = list(row_spans(problem.out_features, most_rows))

    def linear(x: Tensor, out: Tensor) -> None:
        for rows in tiles:
            _multiply(x, expand(rows), None if bias is None else bias[rows], out[:, rows])

    return linear


def place_bias(problem: LinearProblem, device: Device, bias: Tensor | None) -> Tensor | None:
    """The bias as torch's ops take it: on the device, in the dtype of the activations."""
    return None if bias is None else bias.to(getattr(torch, problem.dtype)).to(device.torch_device)


def _multiply(x: Tensor, values: Tensor, bias: Tensor | None, out: Tensor) -> None:
    if not out.is_contiguous():
        # Not every vendor's product can write to strided rows.
        out.copy_(torch.nn.functional.linear(x, values, bias))
    elif bias is None:
        torch.mm(x, values.T, out=out)
    else:
        torch.addmm(bias, x, values.T, out=out)
