"""sym_int4 on torch's own XPU op, which is oneDNN's weight-only matmul.

The op computes `(code - zero) * scale` over groups, with even columns in the low nibble. With every
zero at 8 that is the portable format itself, so the codes are used as they are. The nibble order is
not documented; the load-time self-test is what vouches for it.
"""

from __future__ import annotations

from weakref import WeakValueDictionary

import torch
from torch import Tensor

from accel.lowbit.formats import INT4_OFFSET
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import piecewise, scratch_bytes, spans

#: Layers of one shape share their zeros, which would otherwise add a bit to every four weights.
_zeros: WeakValueDictionary[tuple[str, torch.Size], Tensor] = WeakValueDictionary()


@piecewise
def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    parts, group = weight.parts_on(device.torch_device), weight.format.block_size
    codes = parts["codes"].contiguous().view(torch.int32)
    # The scales stay float16 beside bfloat16 activations too, or they would be rounded again.
    scales = parts["scales"].t().contiguous()
    zeros = _zeros.setdefault(
        (device.torch_device, scales.shape), torch.full_like(scales, INT4_OFFSET, dtype=torch.int8)
    )
    device_bias = None if bias is None else bias.to(device.torch_device)
    matmul = torch.ops.aten._weight_int4pack_mm_with_scales_and_zeros
    widest = max(problem.in_features, problem.out_features)
    tile_tokens = scratch_bytes(device) // (widest * DTYPE_BYTES["float32"])

    def linear(x: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), tile_tokens):
            product = matmul(x[tokens].contiguous(), codes, group, scales, zeros)
            out[tokens] = product if device_bias is None else product + device_bias

    return linear
