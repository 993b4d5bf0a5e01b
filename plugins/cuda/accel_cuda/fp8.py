"""fp8 weights on torch's own fp8 matmul, which needs no Triton.

The op takes fp8 activations too, whose three bits of mantissa would be an error of some percent.
So each token becomes two rows, its rounded values and what the rounding left, which are added up.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from accel.lowbit.formats import FP8_BLOCK_SIZE, FP8_DTYPES, FP8_E4M3
from accel.spi import DTYPE_BYTES, BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import piecewise, scratch_bytes, spans

_INPUT_DTYPE = torch.float8_e4m3fn
_LARGEST_INPUT = torch.finfo(_INPUT_DTYPE).max
_LEAST_SCALE = torch.finfo(torch.float32).tiny
#: With block scales cuBLAS takes rows in fours, and so tokens in pairs.
_TOKENS_TOGETHER = 2

#: From the doubled rows and their scales, `[rows, blocks]`, to the product.
_Multiply = Callable[[Tensor, Tensor], Tensor]


@piecewise
def bind(problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None) -> BoundOp:
    parts = weight.parts_on(device.torch_device)
    codes = parts["codes"].view(getattr(torch, FP8_DTYPES[problem.format])).T
    scales, block = parts["scales"], problem.in_features
    multiply: _Multiply
    if "row_bands" in parts:
        block, multiply = FP8_BLOCK_SIZE, _by_blocks(codes, scales, parts["row_bands"])
    elif (problem.format, problem.dtype) == (FP8_E4M3.name, "bfloat16"):
        multiply = _by_rows(codes, scales)
    else:
        multiply = _unscaled(codes, scales)
    bias = None if bias is None else bias.to(device.torch_device)
    token_bytes = 2 * max(problem.in_features, problem.out_features) * DTYPE_BYTES["float32"]

    def linear(x: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), scratch_bytes(device) // token_bytes - 1):
            wide = x[tokens].float()
            if spare := -len(wide) % _TOKENS_TOGETHER:
                wide = functional.pad(wide, (0, 0, 0, spare))
            wide = wide.view(len(wide), -1, block)
            sizes = (wide.abs().amax(-1, keepdim=True) / _LARGEST_INPUT).clamp(min=_LEAST_SCALE)
            wide = wide / sizes
            rounded = wide.to(_INPUT_DTYPE).float()
            rows = torch.cat((rounded, wide - rounded)).flatten(1).to(_INPUT_DTYPE)
            coarse, fine = multiply(rows, sizes.squeeze(2).repeat(2, 1)).chunk(2)
            product = (coarse + fine)[: len(wide) - spare]
            out[tokens] = product if bias is None else product + bias

    return linear


def _by_rows(codes: Tensor, scales: Tensor) -> _Multiply:
    """The op applies a scale for each row of both factors, but only to e4m3 and into bfloat16."""
    own = scales.unsqueeze(0).contiguous()
    return lambda rows, sizes: torch._scaled_mm(rows, codes, sizes, own, out_dtype=torch.bfloat16)


def _by_blocks(codes: Tensor, scales: Tensor, bands: Tensor) -> _Multiply:
    """A shard's rows may come from any band, so each gets its own copy of its scales."""

    def multiply(rows: Tensor, sizes: Tensor) -> Tensor:
        # The op wants the scales of neighbouring rows side by side.
        left, right = sizes.T.contiguous().T, scales.T.index_select(1, bands)
        # With one block in a row it takes them for row scales.
        dtype = torch.bfloat16 if len(right) == 1 else torch.float32
        return torch._scaled_mm(rows, codes, left, right, out_dtype=dtype)

    return multiply


def _unscaled(codes: Tensor, scales: Tensor) -> _Multiply:
    one = scales.new_ones(1)
    return lambda rows, sizes: (
        torch._scaled_mm(rows, codes, one, one, out_dtype=torch.float32) * sizes * scales
    )
