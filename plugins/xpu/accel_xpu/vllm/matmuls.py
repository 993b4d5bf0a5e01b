"""Weight-only matmuls on the oneDNN in vllm-xpu-kernels, which adds the bias itself."""

from __future__ import annotations

import torch
import vllm_xpu_kernels._xpu_C  # noqa: F401 (it registers the ops)
from torch import Tensor

from accel.lowbit.formats import FP8_DTYPES, INT4_OFFSET
from accel.spi import BoundOp, Device, LinearProblem, Weight
from accel.toolkit.binding import piecewise, place_bias
from accel_xpu.int4 import by_token_tiles, codes_and_scales


@piecewise
def bind_int4(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    """One zero point serves all groups, so no table of them is read."""
    codes, scales = codes_and_scales(weight, device)
    zero = scales.new_full((1,), INT4_OFFSET, dtype=torch.int8)
    given = codes.T, place_bias(problem, device, bias), scales, zero, weight.format.block_size, None
    return by_token_tiles(problem, device, lambda x: torch.ops._xpu_C.int4_gemm_w4a16(x, *given))


@piecewise
def bind_fp8(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    parts = weight.parts_on(device.torch_device)
    codes = parts["codes"].contiguous().view(getattr(torch, FP8_DTYPES[problem.format]))
    given = codes.T, parts["scales"].contiguous(), place_bias(problem, device, bias)
    return by_token_tiles(problem, device, lambda x: torch.ops._xpu_C.fp8_gemm_w8a16(x, *given))
