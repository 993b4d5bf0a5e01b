"""4-bit weights on oneDNN's weight-only matmul, through torch's own XPU op.

The op computes `(code - zero) * scale` over groups, with even columns in the low nibble and whole
numbers as zeros. So it reads the portable codes and scales as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from accel.lowbit.formats import INT4_OFFSET
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import piecewise, place_bias, scratch_bytes, spans

#: GPTQ stores each zero point less one, in four bits.
_LARGEST_ZERO = 16
#: Layers of one shape share their zeros, which would otherwise add a bit to every four weights.
_symmetric_zeros: WeakValueDictionary[tuple[str, torch.Size], Tensor] = WeakValueDictionary()


def codes_and_scales(weight: Weight, device: Device) -> tuple[Tensor, Tensor]:
    """int32 `[rows, columns / 8]`, and `[groups, rows]`. Kernels on oneDNN share them."""

    def repack(weight: Weight) -> tuple[Tensor, Tensor]:
        parts = weight.parts_on(device.torch_device)
        # The scales stay float16 beside bfloat16 activations too, or they would be rounded again.
        return parts["codes"].contiguous().view(torch.int32), parts["scales"].t().contiguous()

    return weight.packed(("onednn", device.torch_device), repack)


def by_token_tiles(
    problem: LinearProblem, device: Device, multiply: Callable[[Tensor], Tensor]
) -> BoundOp:
    """The linear op, from a library's function that takes contiguous rows and allocates its own."""
    widest = max(problem.in_features, problem.out_features)
    tile_tokens = scratch_bytes(device) // (widest * DTYPE_BYTES["float32"])

    def linear(x: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), tile_tokens):
            out[tokens] = multiply(x[tokens].contiguous())

    return linear


@piecewise
def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    (codes, scales), group = codes_and_scales(weight, device), weight.format.block_size
    zeros, remainders = _zero_points(weight, scales, device)
    if remainders is not None:
        # They meet a group's mean, since its sum could overflow float16.
        remainders = (remainders * group).to(getattr(torch, problem.dtype))
    bias = place_bias(problem, device, bias)
    matmul = torch.ops.aten._weight_int4pack_mm_with_scales_and_zeros

    def multiply(x: Tensor) -> Tensor:
        product: Tensor = matmul(x, codes, group, scales, zeros)
        if remainders is not None:
            product = product.addmm(x.view(len(x), -1, group).mean(2), remainders)
        return product if bias is None else product + bias

    return by_token_tiles(problem, device, multiply)


def _zero_points(weight: Weight, scales: Tensor, device: Device) -> tuple[Tensor, Tensor | None]:
    """The zeros, shaped like `scales`; and what they leave of the groups' minimums, if anything."""
    parts = weight.parts_on(device.torch_device)
    if "zeros" in parts:
        return parts["zeros"].t().contiguous(), None
    if "minimums" not in parts:
        zeros = torch.full_like(scales, INT4_OFFSET, dtype=torch.int8)
        return _symmetric_zeros.setdefault((device.torch_device, scales.shape), zeros), None
    # GPTQ, AWQ and AutoRound in groups under 128 have `-zero * scale`, rounded, as their minimums.
    minimums, steps = parts["minimums"].t().contiguous(), scales.float()
    zeros = (-minimums / steps).nan_to_num().round().clamp(0, _LARGEST_ZERO)
    is_whole = torch.equal((-zeros * steps).half(), minimums)
    return zeros.to(torch.int8), None if is_whole else minimums + zeros * steps
