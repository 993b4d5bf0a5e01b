"""Paged attention and fused ops from Intel Extension for PyTorch, through its public `llm` API.

This module is imported only where a child process has already imported a matching IPEX.
"""

from __future__ import annotations

import itertools

import intel_extension_for_pytorch as ipex
import torch
from torch import Tensor

from accel.spi import (
    ActivationProblem,
    AttentionProblem,
    Batch,
    BoundOp,
    Device,
    NormProblem,
    RotaryProblem,
)
from accel.toolkit.binding import write_slots

_ops = ipex.llm.functional


def bind_norm(problem: NormProblem, device: Device, scale: Tensor) -> BoundOp:
    scale = scale.to(device.torch_device, getattr(torch, problem.dtype))

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if not len(x):
            return
        if addend is not None:
            x.add_(addend)
        out.copy_(_ops.rms_norm(x.contiguous(), scale, problem.eps))

    return norm


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    def activation(gate_up: Tensor, out: Tensor) -> None:
        if len(gate_up):
            gate, up = gate_up.chunk(2, dim=-1)
            out.copy_(_ops.silu_mul(gate.contiguous(), up.contiguous()))

    return activation


def bind_rotary(problem: RotaryProblem, device: Device, table: Tensor) -> BoundOp:
    # IPEX wants a sine and a cosine for each element of a head, in the dtype of the heads.
    halves = table.to(getattr(torch, problem.dtype)).chunk(2, dim=-1)
    cosines, sines = (half.repeat(1, 2).unsqueeze(1).to(device.torch_device) for half in halves)

    def rotary(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        batch: Batch,
    ) -> None:
        if not len(query):
            return
        sin, cos = sines.index_select(0, batch.positions), cosines.index_select(0, batch.positions)
        # It works in place, and the key has to stay as it is.
        dense = torch.contiguous_format
        heads = query.clone(memory_format=dense), key.clone(memory_format=dense)
        rotated, rotated_key = _ops.rotary_embedding(*heads, sin, cos, problem.head_dim, True)
        query.copy_(rotated)
        write_slots(key_cache, batch.slots, rotated_key.float())
        write_slots(value_cache, batch.slots, value.float())

    return rotary


def bind_attention(problem: AttentionProblem, device: Device) -> BoundOp:
    """Each KV head of each sequence goes to IPEX as a sequence of its own.

    IPEX for XPU keeps a block's tokens before its heads, and Accel's cache has the heads first.
    With one head to a block the two layouts are the same memory, so the cache is never copied.
    """
    kv_heads, size, head_dim = problem.kv_heads, problem.block_size, problem.head_dim
    block = (size, 1, head_dim) if ipex._C._has_xpu() else (1, size, head_dim)
    heads = torch.arange(kv_heads, dtype=torch.int32, device=device.torch_device).view(-1, 1, 1)
    attend = ipex.llm.modules.PagedAttention.flash_attn_varlen_func

    def offsets(lengths: Tensor) -> Tensor:
        ends = lengths.repeat(kv_heads).cumsum(0, dtype=torch.int32)
        return torch.cat((ends.new_zeros(1), ends))

    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        starts, context_lens = batch.host_query_starts, batch.host_context_lens
        # IPEX has no notion of a padding sequence, so it gets each run of real ones.
        for real, run in itertools.groupby(range(len(context_lens)), lambda s: context_lens[s] > 0):
            members = list(run)
            first, end = members[0], members[-1] + 1
            tokens = slice(starts[first], starts[end])
            if not real:
                out[tokens].zero_()
                continue
            by_head = torch.unflatten(query[tokens], 1, (kv_heads, -1)).transpose(0, 1).contiguous()
            result = torch.empty_like(by_head)
            attend(
                result.flatten(0, 1),
                by_head.flatten(0, 1),
                key_cache.view(-1, *block),
                value_cache.view(-1, *block),
                offsets(batch.query_starts[first : end + 1].diff()),
                offsets(batch.context_lens[first:end]),
                max(starts[member + 1] - starts[member] for member in members),
                max(context_lens[first:end]),
                problem.scale,
                True,  # causal; IPEX's name for this argument is misspelt
                (batch.block_tables[first:end] * kv_heads + heads).flatten(0, 1),
                None,  # no ALiBi
            )
            out[tokens] = result.transpose(0, 1).flatten(1, 2)

    return attention
