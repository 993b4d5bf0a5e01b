"""Symmetric 4-bit weights on Humming, where it is installed.

It packs codes as we do, from the lowest bits up and with an offset of 8. It takes scales in the
activations' dtype.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor

from accel.spi import BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import place_bias

#: By default its programs add their parts atomically, in 16 bits, so results vary from run to run.
_REPRODUCIBLE = '{"use_batch_invariant": true}'


def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    key = "humming", device.torch_device, problem.dtype
    layer = weight.packed(key, lambda weight: _layer(weight, problem, device))
    multiply = partial(layer, compute_config=_REPRODUCIBLE)
    bias = place_bias(problem, device, bias)

    def linear(x: Tensor, out: Tensor) -> None:
        if not len(x):
            return
        if bias is not None:
            torch.add(multiply(x.contiguous()), bias, out=out)
        elif out.is_contiguous():
            multiply(x.contiguous(), out)
        else:
            out.copy_(multiply(x.contiguous()))

    return linear


def _layer(weight: Weight, problem: LinearProblem, device: Device) -> Any:
    assert weight.format.encoding is not None
    dtype = getattr(torch, problem.dtype)
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=weight.rows,
        shape_k=weight.columns,
        weight_config={"dtype": "uint4", "group_size": weight.format.encoding.group},
        torch_dtype=dtype,
    )
    codes, scales = weight.parts["codes"].contiguous(), weight.parts["scales"]
    layer.load_from_tensors({"weight": codes.view(torch.int32), "weight_scale": scales.to(dtype)})
    layer.to(device.torch_device).transform()
    return layer
