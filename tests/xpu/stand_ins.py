"""The XPU ops that CPU torch lacks, with the checks of their source, on the strict device."""

from dataclasses import replace
from types import ModuleType, SimpleNamespace

import torch
from torch.nn import functional

import accel_xpu
from accel.spi import Discovery
from accel_xpu.discovery import discover
from accel_xpu.kernels import kernels
from tests.plugins import registry_of
from tests.support.strict_device import TORCH_DEVICE
from tests.xpu.machines import facts_of

INT4_OP = torch.ops.aten._weight_int4pack_mm_with_scales_and_zeros.default
_HALVES = (torch.float16, torch.bfloat16)


def int4_matmul(x, packed, group, scales, zeros, shifts=range(0, 32, 4)):
    """`shifts` gives the place of each of eight columns in an int32."""
    rows, columns = len(packed), x.shape[1]
    assert x.dim() == 2 and len(x) and x.dtype in _HALVES and x.is_contiguous()
    assert packed.dtype == torch.int32 and packed.is_contiguous()
    assert packed.shape == (rows, columns // 8)
    assert group % 32 == 0 and columns % group == 0
    assert scales.shape == zeros.shape == (columns // group, rows)
    assert scales.is_contiguous() and zeros.is_contiguous()
    assert scales.is_floating_point() and zeros.dtype == torch.int8
    codes = torch.stack([packed >> shift & 15 for shift in shifts], dim=-1).view(rows, -1, group)
    weight = (codes - zeros.T.unsqueeze(-1)) * scales.T.unsqueeze(-1).float()
    return (x.float() @ weight.flatten(1).T).to(x.dtype)


def ipex_module(gpu):
    """IPEX's `llm` API as its XPU build has it: contiguous inputs, and tokens before heads."""

    def kernel(function):
        def launch(*arguments):
            assert all(each.is_contiguous() for each in arguments if torch.is_tensor(each))
            gpu.launch(function, *arguments)

        return launch

    @kernel
    def attention(out, query, keys, values, starts, ends, most_q, most_k, scale, causal, table, _):
        assert query.dtype == keys.dtype == values.dtype in _HALVES and causal
        assert starts.dtype == ends.dtype == table.dtype == torch.int32
        assert len(table) == len(starts) - 1 and query.shape[2] % 64 == 0
        assert (starts.diff().max(), ends.diff().max()) == (most_q, most_k)
        for sequence, blocks in enumerate(table):
            tokens, length = slice(*starts[sequence : sequence + 2]), ends.diff()[sequence]
            seen = [cache[blocks].flatten(0, 1)[:length] for cache in (keys, values)]
            heads = [each.float().transpose(0, 1) for each in (query[tokens], *seen)]
            count = heads[0].shape[1]
            mask = torch.ones(count, length, dtype=torch.bool).tril(length - count)
            out[tokens] = functional.scaled_dot_product_attention(
                *heads, mask, scale=scale, enable_gqa=True
            ).transpose(0, 1)

    @kernel
    def rotate(heads, sin, cos):
        assert sin.dtype == heads.dtype and sin.shape == (len(heads), 1, heads.shape[2])
        first, second = heads.float().chunk(2, dim=-1)
        heads.copy_(heads.float() * cos + torch.cat((-second, first), dim=-1) * sin)

    def rotary_embedding(query, key, sin, cos, rotary_dim, rotary_half):
        assert rotary_half and rotary_dim == query.shape[2]
        rotate(query, sin, cos)
        rotate(key, sin, cos)
        return query, key

    def rms_norm(x, weight, eps):
        assert x.is_contiguous() and weight.dtype == x.dtype
        return functional.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)

    def silu_mul(gate, up):
        assert gate.is_contiguous() and up.is_contiguous()
        return (functional.silu(gate.float()) * up).to(gate.dtype)

    module = ModuleType("intel_extension_for_pytorch")
    module._C = SimpleNamespace(_has_xpu=lambda: True)
    module.llm = SimpleNamespace(
        functional=SimpleNamespace(
            rms_norm=rms_norm, silu_mul=silu_mul, rotary_embedding=rotary_embedding
        ),
        modules=SimpleNamespace(PagedAttention=SimpleNamespace(flash_attn_varlen_func=attention)),
    )
    return module


def device_of(snapshot, **changes):
    """The device that discovery finds in a snapshot, with the strict device as its hardware."""
    device = discover(facts_of(snapshot)).devices[0]
    small = {"total_memory": 2**26, "free_memory": 2**26}
    return replace(device, torch_device=TORCH_DEVICE, **small | changes)


def registry_on(gpu, device):
    """The XPU plugin, with only torch.xpu's part of it played by `gpu`.

    Kernels go by their priority, since timings of stand-ins would decide at random.
    """
    (backend,) = accel_xpu.accel_backends()
    backend = replace(
        backend,
        discover=lambda facts: Discovery((device,)),
        context=gpu.context,
        free_memory=None,
        overlap=replace(backend.overlap, record_event=gpu.overlap.record_event),
        replay=replace(backend.replay, record=gpu.replay.record),
    )
    offered = [replace(each, layout=None) for each in kernels()]
    return registry_of(backends=[backend], kernels=offered)
