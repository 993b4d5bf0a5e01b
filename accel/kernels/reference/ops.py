"""The reference ops. They compute in float32, never wait for the device and use bounded memory."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from accel.spi import (
    NO_SLOT,
    ActivationProblem,
    AttentionProblem,
    Batch,
    BoundOp,
    Device,
    EmbeddingProblem,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    SampleProblem,
    Sampling,
    Weight,
)

#: Weights that are expanded at once, so that a low-bit model never exists at full size.
_TILE_VALUES = 2**20
#: Queries that are scored at once, so that memory is not quadratic in the prompt's length.
_QUERY_TILE = 128


def bind_embedding(problem: EmbeddingProblem, device: Device, weight: Weight) -> BoundOp:
    parts, dequantize = weight.parts_on(device.torch_device), weight.format.dequantize

    def embedding(token_ids: Tensor, out: Tensor) -> None:
        rows = {name: part.index_select(0, token_ids) for name, part in parts.items()}
        out.copy_(dequantize(rows))

    return embedding


def bind_linear(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    parts, dequantize = weight.parts_on(device.torch_device), weight.format.dequantize
    device_bias = None if bias is None else bias.to(device.torch_device)
    tile_rows = max(1, _TILE_VALUES // problem.in_features)

    def linear(x: Tensor, out: Tensor) -> None:
        wide = x.float()
        for first in range(0, problem.out_features, tile_rows):
            rows = slice(first, first + tile_rows)
            tile = dequantize({name: part[rows] for name, part in parts.items()})
            tile_bias = None if device_bias is None else device_bias[rows]
            out[:, rows] = functional.linear(wide, tile, tile_bias)

    return linear


def bind_norm(problem: NormProblem, device: Device, scale: Tensor) -> BoundOp:
    scale = scale.to(device.torch_device)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if addend is not None:
            x.add_(addend)
        wide = x.float()
        out.copy_(wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + problem.eps) * scale)

    return norm


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    def activation(gate_up: Tensor, out: Tensor) -> None:
        gate, up = gate_up.float().split(problem.width, dim=-1)
        out.copy_(functional.silu(gate) * up)

    return activation


def bind_rotary(problem: RotaryProblem, device: Device, table: Tensor) -> BoundOp:
    table = table.to(device.torch_device)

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
        cos, sin = table.index_select(0, batch.positions).unsqueeze(1).chunk(2, dim=-1)
        query.copy_(_rotate(query, cos, sin))
        write_slots(key_cache, batch.slots, _rotate(key, cos, sin))
        write_slots(value_cache, batch.slots, value.float())

    return rotary


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.float().chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


def write_slots(cache: Tensor, slots: Tensor, rows: Tensor) -> None:
    """Store float32 `[tokens, kv_heads, head_dim]` rows in the cache, without the padding."""
    limit = torch.finfo(cache.dtype).max
    rows = rows.clamp(-limit, limit).to(cache.dtype)
    # Picking out the real tokens would wait for the device. Padding tokens repeat a real token's
    # write instead, or, where there is none, write back what the cache already holds.
    stand_in = slots.argmax(0, keepdim=True)
    padding = slots == NO_SLOT
    source = torch.where(padding, stand_in, torch.arange(len(slots), device=slots.device))
    slots = slots.index_select(0, source).long()
    block_size = cache.shape[2]
    blocks, offsets = slots.clamp(min=0) // block_size, slots.clamp(min=0) % block_size
    unwritten = (slots == NO_SLOT).view(-1, 1, 1)
    kept = cache[blocks, :, offsets]
    cache[blocks, :, offsets] = torch.where(unwritten, kept, rows.index_select(0, source))


def bind_attention(problem: AttentionProblem, device: Device) -> BoundOp:
    def attention(
        query: Tensor, key_cache: Tensor, value_cache: Tensor, batch: Batch, out: Tensor
    ) -> None:
        for sequence, context_len in enumerate(batch.host_context_lens):
            start, end = batch.host_query_starts[sequence], batch.host_query_starts[sequence + 1]
            if context_len == 0:
                out[start:end].zero_()
                continue
            blocks = batch.block_tables[sequence, : -(-context_len // problem.block_size)]
            keys = _gather(key_cache, blocks, context_len)
            values = _gather(value_cache, blocks, context_len)
            for first in range(start, end, _QUERY_TILE):
                tile = slice(first, min(first + _QUERY_TILE, end))
                first_position = context_len - (end - first)
                out[tile] = _attend(problem, query[tile], keys, values, first_position)

    return attention


def _gather(cache: Tensor, blocks: Tensor, length: int) -> Tensor:
    """One sequence's entries, as float32 `[kv_heads, 1, length, head_dim]`."""
    entries = cache.index_select(0, blocks).transpose(0, 1).flatten(1, 2)
    return entries[:, :length].float().unsqueeze(1)


def _attend(
    problem: AttentionProblem, query: Tensor, keys: Tensor, values: Tensor, first_position: int
) -> Tensor:
    grouped = query.float().transpose(0, 1).unflatten(0, (problem.kv_heads, -1))
    scores = grouped @ keys.mT * problem.scale
    key_positions = torch.arange(keys.shape[2], device=query.device)
    query_positions = key_positions[first_position : first_position + len(query)].unsqueeze(1)
    scores.masked_fill_(key_positions > query_positions, -torch.inf)
    return (scores.softmax(-1) @ values).flatten(0, 1).transpose(0, 1)


def bind_sample(problem: SampleProblem, device: Device) -> BoundOp:
    def sample(logits: Tensor, sampling: Sampling, out: Tensor) -> None:
        best = logits.argmax(-1)
        if sampling.all_greedy:
            out.copy_(best)
            return
        greedy = sampling.temperature == 0
        temperature = sampling.temperature.masked_fill(greedy, 1.0).unsqueeze(1)
        wide = logits.float()
        weights = ((wide - wide.amax(-1, keepdim=True)) / temperature).exp()
        if sampling.any_truncated:
            weights = weights.masked_fill(weights < _least_kept(weights, sampling), 0.0)
        running = weights.cumsum(-1)
        passed = running > sampling.uniform.unsqueeze(1) * running[:, -1:]
        # A parallel running sum can creep up over zeros, so a dropped token is ruled out by name.
        found, drawn = (passed & (weights > 0)).to(torch.uint8).max(-1)
        out.copy_(torch.where(greedy | (found == 0), best, drawn))

    return sample


def _least_kept(weights: Tensor, sampling: Sampling) -> Tensor:
    """The weight of the least likely token that top-k and top-p keep, as `[rows, 1]`."""
    ranked = weights.sort(-1, descending=True).values
    kth = ranked.gather(1, sampling.top_k.long().unsqueeze(1) - 1)
    running = ranked.masked_fill(ranked < kth, 0.0).cumsum(-1)
    top_p = sampling.top_p.unsqueeze(1)
    last = (running < top_p * running[:, -1:]).sum(-1, keepdim=True)
    nucleus = ranked.gather(1, last.clamp(max=ranked.shape[1] - 1))
    return torch.where(top_p < 1, torch.maximum(kth, nucleus), kth)
