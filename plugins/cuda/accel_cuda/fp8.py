"""fp8 weights on torch's own fp8 product, which needs no Triton.

The op takes fp8 activations too, whose three bits of mantissa would be an error of some percent.
So each token becomes two rows, its rounded values and what the rounding left, which are added up.
"""

from __future__ import annotations

import torch
from torch import Tensor

from accel.kernels.portable.pieces import piecewise, scratch_bytes, spans
from accel.lowbit.formats import FP8_DTYPES
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight

_INPUT_DTYPE = torch.float8_e4m3fn
_LARGEST_INPUT = torch.finfo(_INPUT_DTYPE).max
_LEAST_SCALE = torch.finfo(torch.float32).tiny


@piecewise
def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    parts = weight.parts_on(device.torch_device)
    codes, scales = parts["codes"].view(getattr(torch, FP8_DTYPES[problem.format])), parts["scales"]
    bias = None if bias is None else bias.to(device.torch_device)
    # The op takes a scale for each row only on some cards, so it gets 1 and they are applied here.
    one = torch.ones(1, device=device.torch_device)
    token_bytes = 2 * max(problem.in_features, problem.out_features) * DTYPE_BYTES["float32"]

    def linear(x: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), scratch_bytes(device) // token_bytes):
            wide = x[tokens].float()
            sizes = (wide.abs().amax(-1, keepdim=True) / _LARGEST_INPUT).clamp(min=_LEAST_SCALE)
            wide = wide / sizes
            rounded = wide.to(_INPUT_DTYPE).float()
            rows = torch.cat((rounded, wide - rounded)).to(_INPUT_DTYPE)
            coarse, fine = torch._scaled_mm(rows, codes.T, one, one, out_dtype=torch.float32).chunk(
                2
            )
            product = (coarse + fine) * sizes * scales
            out[tokens] = product if bias is None else product + bias

    return linear
