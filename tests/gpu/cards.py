"""NVIDIA cards as discovery describes them, with the strict device in place of the hardware."""

import torch

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.spi import Backend, Device, Discovery
from accel_cuda.kernels import kernels
from tests import plugins
from tests.support.strict_device import TORCH_DEVICE

#: The shared memory that one program may have, in KiB, by architecture.
SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}


def card(architecture=90, torch_device=TORCH_DEVICE, max_allocation=None, **details):
    return Device(
        backend="cuda",
        name=f"the sm_{architecture} card",
        torch_device=torch_device,
        total_memory=2**26,
        free_memory=2**26,
        dtypes=("float16", "float32", *(["bfloat16"] if architecture >= 80 else [])),
        max_allocation=max_allocation,
        details={"capability": list(divmod(architecture, 10)), **details},
    )


def cuda_kernel(op, name):
    return next(kernel for kernel in kernels() if (kernel.op, kernel.name) == (op, name))


def registry_of(gpu, device, offered):
    """A backend with one device, which `gpu` runs, and these kernels."""
    backend = Backend(
        name=device.backend,
        discover=lambda facts: Discovery((device,)),
        context=gpu.context,
        replay=gpu.replay,
        overlap=gpu.overlap,
    )
    return plugins.registry_of(backends=[backend], kernels=offered)


def faults(gpu, name, problem, query_lens, past_lens=None, device=None):
    """What a CUDA kernel gets wrong in one step."""
    device, kernel = device or card(), cuda_kernel(problem.op, name)
    assert not kernel.refusals(problem, device)
    case = make_case(problem, query_lens, past_lens=past_lens)
    with gpu.context():
        return check_case(kernel, problem, device, case)


def _convert_int4(pairs, inner_tiles):
    assert pairs.dtype == torch.uint8 and pairs.dim() == 2 and pairs.is_contiguous()
    assert inner_tiles in (2, 4, 8) and pairs.shape[1] * 2 % (inner_tiles * 16) == 0
    return pairs.clone().view(torch.int32).view(len(pairs) // 8, -1, 32, inner_tiles // 2)


def _multiply_int4(x, packed, group, scales_and_zeros):
    assert x.dtype == scales_and_zeros.dtype == torch.bfloat16 and len(x)
    assert x.is_contiguous() and scales_and_zeros.is_contiguous() and group in (32, 64, 128, 256)
    pairs = packed.view(len(packed) * 8, -1).view(torch.uint8)
    assert scales_and_zeros.shape == (x.shape[1] // group, len(pairs), 2)
    codes = torch.stack((pairs >> 4, pairs & 15), dim=-1).view(len(pairs), -1, group)
    scales, zeros = scales_and_zeros.transpose(0, 1).split(1, dim=-1)
    return x @ ((codes.bfloat16() - 8) * scales + zeros).flatten(1).T


def _multiply_fp8(left, right, left_scale, right_scale, bias=None, scale=None, out_dtype=None):
    assert left.stride(1) == right.stride(0) == 1, "row-major times column-major"
    assert left.shape[1] % 16 == right.shape[1] % 16 == 0
    assert left.itemsize == right.itemsize == 1 and torch.float8_e4m3fn in (left.dtype, right.dtype)
    assert left_scale.dtype == right_scale.dtype == torch.float32 and bias is scale is None
    (rows, depth), columns = left.shape, right.shape[1]
    if left_scale.numel() == right_scale.numel() == 1:
        return (left.float() @ right.float() * left_scale.item() * right_scale.item()).to(out_dtype)
    blocks = left_scale.shape[1]
    assert (left_scale.shape, right_scale.shape) == ((rows, blocks), (blocks, columns))
    assert left_scale.T.is_contiguous() and right_scale.is_contiguous()
    assert left.dtype == right.dtype == torch.float8_e4m3fn
    assert out_dtype == torch.bfloat16 if blocks == 1 else (depth, rows % 4) == (128 * blocks, 0)
    left = left.float() * left_scale.repeat_interleave(depth // blocks, 1)
    return (left @ (right.float() * right_scale.repeat_interleave(depth // blocks, 0))).to(
        out_dtype
    )


def flash_attention(query, keys, values, query_starts, key_starts, most, scale, window, cap=0.0):
    """FlashAttention's variable-length contract: causal, with the last query at the last key."""
    assert query.dtype == keys.dtype == values.dtype and query.itemsize == 2
    assert query.stride(2) == keys.stride(2) == values.stride(2) == 1 and query.shape[2] % 8 == 0
    assert query_starts.dtype == key_starts.dtype == torch.int32
    lengths = [each.diff().tolist() for each in (query_starts, key_starts)]
    assert most == tuple(map(max, lengths))
    group, results = query.shape[1] // keys.shape[1], []
    keys, values = (each.float().repeat_interleave(group, 1) for each in (keys, values))
    parts = query.float().split(lengths[0]), keys.split(lengths[1]), values.split(lengths[1])
    for own, seen, weighed in zip(*parts, strict=True):
        scores = torch.einsum("qhd,khd->hqk", own, seen) * scale
        scores = (scores / cap).tanh() * cap if cap else scores
        ages = torch.arange(len(seen) - len(own), len(seen))[:, None] - torch.arange(len(seen))
        scores.masked_fill_((ages < 0) | (ages > (len(seen) if window < 0 else window)), -torch.inf)
        results.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), weighed))
    return torch.cat(results).to(query.dtype)


def _flash_forward(*given, scale, window_size_left=-1, window_size_right=0):
    assert given[7:] == (0.0, True, False) and window_size_right == 0
    out = flash_attention(*given[:5], given[5:7], scale, window_size_left)
    return out, *(torch.empty(0) for _ in range(4))


#: CUDA's own ops, with the checks and the arithmetic that ATen's source has for them.
CUDA_OPS = {
    torch.ops.aten._scaled_mm.default: _multiply_fp8,
    torch.ops.aten._convert_weight_to_int4pack.default: _convert_int4,
    torch.ops.aten._weight_int4pack_mm.default: _multiply_int4,
    torch.ops.aten._flash_attention_forward.default: _flash_forward,
}
