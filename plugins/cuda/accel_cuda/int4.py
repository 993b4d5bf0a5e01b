"""`sym_int4` on torch's own int4 product, which needs no Triton.

The op computes `(code - 8) * scale + zero`, so it takes our codes as they are. It takes scales in
bfloat16, which rounds them as much as any bfloat16 product rounds the weights themselves.
"""

from __future__ import annotations

import torch
from torch import Tensor

from accel.spi import BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import piecewise, place_bias

_TILE_COLUMNS = 16
#: Tiles that the op can pack side by side. The more, the wider its loads.
_INNER_TILES = (8, 4, 2)
_NIBBLE_BITS = 4


@piecewise
def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    codes, scales_and_zeros = weight.packed(
        ("int4pack", device.torch_device), lambda weight: _repack(weight, device)
    )
    bias, group = place_bias(problem, device, bias), weight.format.block_size

    def linear(x: Tensor, out: Tensor) -> None:
        if not len(x):
            return
        product = torch._weight_int4pack_mm(x.contiguous(), codes, group, scales_and_zeros)
        if bias is None:
            out.copy_(product)
        else:
            torch.add(product, bias, out=out)

    return linear


def _repack(weight: Weight, device: Device) -> tuple[Tensor, Tensor]:
    pairs = weight.parts["codes"].to(device.torch_device)
    # The op wants an even column in the high half of its byte.
    swapped = (pairs << _NIBBLE_BITS) | (pairs >> _NIBBLE_BITS)
    tiles = next(count for count in _INNER_TILES if weight.columns % (count * _TILE_COLUMNS) == 0)
    scales = weight.parts["scales"].to(device.torch_device).T.to(torch.bfloat16)
    scales_and_zeros = torch.stack((scales, torch.zeros_like(scales)), dim=-1).contiguous()
    return torch._convert_weight_to_int4pack(swapped.contiguous(), tiles), scales_and_zeros
