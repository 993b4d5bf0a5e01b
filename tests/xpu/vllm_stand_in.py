"""The ops of vllm-xpu-kernels on the host: its schemas, and the checks and habits of its source."""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import pytest
import torch

from accel_xpu.software import VLLM_MODULES
from tests.xpu.stand_ins import int4_matmul

#: Release 0.1.16.2's. Earlier ones lack `q_scale`.
ATTENTION = (
    "varlen_fwd(Tensor q, Tensor k, Tensor v, Tensor!? out, Tensor cu_seqlens_q, "
    "Tensor cu_seqlens_k, Tensor? seqused_k, Tensor? leftpad_k, Tensor? block_table, "
    "Tensor? alibi_slopes, int max_seqlen_q, int max_seqlen_k, float p_dropout, Tensor? q_scale, "
    "Tensor? k_scale, Tensor? v_scale, float softmax_scale, Tensor? softmax_sink, "
    "bool zero_tensors, bool is_causal, int window_size_left, int window_size_right, "
    "float softcap, bool return_softmax, Generator? gen, int? num_splits, bool mix_batch, "
    "Tensor? splits_per_seq, Tensor? work_list) -> Tensor[]"
)
INT4 = (
    "int4_gemm_w4a16(Tensor A, Tensor B, Tensor? bias, Tensor B_scale, Tensor B_zp, "
    "int group_size, Tensor? g_idx) -> Tensor"
)
FP8 = "fp8_gemm_w8a16(Tensor A, Tensor B, Tensor? B_scale_, Tensor? bias_) -> Tensor"


def _int4(x, codes, bias, scales, zero, group, order):
    assert codes.stride(0) == 1 and zero.shape == (1,) and order is None
    zeros = zero.expand(scales.shape).contiguous()
    return _with_bias(int4_matmul(x, codes.T, group, scales, zeros), bias)


def _fp8(x, weight, scales, bias):
    assert x.is_contiguous() and weight.is_floating_point() and weight.itemsize == 1
    assert scales.shape == weight.shape[1:] and scales.is_contiguous()
    return _with_bias((x.float() @ weight.float() * scales).to(x.dtype), bias)


def _with_bias(product, bias):
    assert bias is None or bias.dtype == product.dtype
    return product if bias is None else product + bias


def whole_blocks(call):
    """Attention as its kernels compute it: a slot past the end gets a weight of 0, but is read."""
    results, size = [], call.k.shape[1]
    for sequence, length in enumerate(call.seqused_k.tolist()):
        blocks = call.block_table[sequence, : -(-length // size)]
        query = call.q[slice(*call.cu_seqlens_q[sequence : sequence + 2])].float().transpose(0, 1)
        keys, values = (
            cache.float()[blocks].flatten(0, 1).repeat_interleave(len(query) // cache.shape[2], 1)
            for cache in (call.k, call.v)
        )
        scores = query @ keys.permute(1, 2, 0) * call.softmax_scale
        ages = torch.arange(length - query.shape[1], length)[:, None] - torch.arange(len(keys))
        oldest = call.window_size_left if call.window_size_left >= 0 else length
        scores.masked_fill_((ages < 0) | (ages > oldest), -torch.inf)
        sinks = torch.tensor(-torch.inf) if call.softmax_sink is None else call.softmax_sink.float()
        weights = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:2], 1)], 2).softmax(
            2
        )
        results.append((weights[..., :-1] @ values.transpose(0, 1)).transpose(0, 1))
    return torch.cat(results)


@contextmanager
def installed(attend=whole_blocks, schema=ATTENTION):
    """`attend` receives the attention op's arguments by name. Gives the list of those."""
    calls, names = [], [each.name for each in torch._C.parse_schema(schema).arguments]

    def attention(*arguments):
        call = SimpleNamespace(**dict(zip(names, arguments, strict=True)))
        for rows in (call.q, call.k, call.v):
            assert rows.stride(-1) == 1
            assert all(stride * rows.itemsize % 16 == 0 for stride in rows.stride()[:-1])
        assert call.out.is_contiguous() and call.k.shape[1] == 64 and call.is_causal
        for table in (call.cu_seqlens_q, call.cu_seqlens_k, call.seqused_k, call.block_table):
            assert table.dtype == torch.int32 and table.is_contiguous()
        assert call.cu_seqlens_q.diff().max() == call.max_seqlen_q
        assert call.seqused_k.min() > 0 and call.seqused_k.max() <= call.max_seqlen_k
        assert (call.k.itemsize == 1) == (call.k_scale is not None) == (call.v_scale is not None)
        assert call.softmax_sink is None or call.softmax_sink.dtype == call.q.dtype
        calls.append(call)
        return [call.out.copy_(attend(call))]

    modules = {name: ModuleType(name) for name in ("vllm_xpu_kernels", *VLLM_MODULES)}
    with (
        torch.library._scoped_library("_vllm_fa2_C", "DEF") as flash,
        torch.library._scoped_library("_xpu_C", "DEF") as matmuls,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        for library, own, op in (
            (flash, schema, attention),
            (matmuls, INT4, _int4),
            (matmuls, FP8, _fp8),
        ):
            library.impl(library.define(own), op, "CPU")
        yield calls
