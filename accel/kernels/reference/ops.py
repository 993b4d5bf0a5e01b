"""The reference ops. They compute in float32, never wait for the device and use bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
    ExpertsProblem,
    GatherProblem,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
    Sampling,
    Weight,
)

#: Weights that are expanded at once, so that a low-bit model never exists at full size.
_TILE_VALUES = 2**20
#: Queries that are scored at once, so that memory is not quadratic in the prompt's length.
_QUERY_TILE = 128


def bind_embedding(problem: EmbeddingProblem, device: Device, weight: Weight) -> BoundOp:
    parts, format = weight.parts_on(device.torch_device), weight.format

    def embedding(token_ids: Tensor, out: Tensor) -> None:
        rows = format.take_rows(parts, token_ids)
        out.copy_(format.dequantize(rows) * problem.scale)

    return embedding


def bind_linear(
    problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    parts, format = weight.parts_on(device.torch_device), weight.format
    device_bias = None if bias is None else bias.to(device.torch_device)
    tile_rows = max(1, _TILE_VALUES // problem.in_features)

    def linear(x: Tensor, out: Tensor) -> None:
        for group, wide in enumerate(x.float().split(problem.in_features, dim=1)):
            end = (group + 1) * problem.out_features
            for first in range(end - problem.out_features, end, tile_rows):
                rows = slice(first, min(first + tile_rows, end))
                tile = format.dequantize(format.take_rows(parts, rows))
                tile_bias = None if device_bias is None else device_bias[rows]
                out[:, rows] = functional.linear(wide, tile, tile_bias)

    return linear


def bind_gather(problem: GatherProblem, device: Device, columns: Tensor) -> BoundOp:
    sources = columns.clamp(min=0).to(device.torch_device)
    padding = (columns < 0).to(device.torch_device)

    def gather(x: Tensor, out: Tensor) -> None:
        out.copy_(x.index_select(1, sources).masked_fill_(padding, 0.0))

    return gather


def bind_norm(
    problem: NormProblem, device: Device, scale: Tensor, shift: Tensor | None = None
) -> BoundOp:
    scale = scale.to(device.torch_device)
    device_shift = None if shift is None else shift.to(device.torch_device)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if addend is not None:
            x.add_(addend)
        wide = x.float().unflatten(1, (problem.groups, problem.width))
        if problem.centered:
            wide = wide - wide.mean(-1, keepdim=True)
        unit = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + problem.eps)
        scaled = unit.flatten(1) * scale
        out.copy_(scaled if device_shift is None else scaled + device_shift)

    return norm


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "silu": functional.silu,
        "gelu": functional.gelu,
        "gelu-tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "soft-cap": lambda x: _soft_cap(x, problem.cap),
    }
    function = functions[problem.function]

    def activation(gate_up: Tensor, out: Tensor) -> None:
        wide = gate_up.float()
        activated = function(wide[:, : problem.width])
        out.copy_(activated * wide[:, problem.width :] if problem.gated else activated)

    return activation


def _soft_cap(x: Tensor, cap: float) -> Tensor:
    return (x / cap).tanh() * cap


def bind_route(problem: RouteProblem, device: Device, bias: Tensor | None) -> BoundOp:
    device_bias = None if bias is None else bias.to(device.torch_device)

    def route(logits: Tensor, expert_ids: Tensor, weights: Tensor) -> None:
        scores = logits.float().sigmoid() if problem.sigmoid else logits.float().softmax(-1)
        merits = scores if device_bias is None else scores + device_bias
        if problem.groups > 1:
            grouped = merits.unflatten(1, (problem.groups, problem.experts // problem.groups))
            worth = grouped.topk(min(2, grouped.shape[-1])).values.sum(-1)
            dropped = torch.ones_like(worth).scatter(1, _best(worth, problem.top_groups), 0.0) > 0
            merits = grouped.masked_fill(dropped.unsqueeze(-1), -torch.inf).flatten(1)
        chosen = _best(merits, problem.top_k)
        shares = scores.gather(1, chosen)
        if problem.normalize:
            shares = shares / shares.sum(-1, keepdim=True).clamp(min=torch.finfo().tiny)
        expert_ids.copy_(chosen)
        weights.copy_(shares * problem.scale)

    return route


def _best(values: Tensor, count: int) -> Tensor:
    return values.sort(dim=-1, descending=True, stable=True).indices[:, :count]


def bind_experts(
    problem: ExpertsProblem, device: Device, gate_up: Sequence[Weight], down: Sequence[Weight]
) -> BoundOp:
    def linear(weight: Weight) -> BoundOp:
        wide = LinearProblem(
            dtype="float32",
            format=problem.format,
            in_features=weight.columns,
            out_features=weight.rows,
        )
        return bind_linear(wide, device, weight, None)

    pairs = [(linear(first), linear(second)) for first, second in zip(gate_up, down, strict=True)]

    def experts(x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        hidden = weights.new_empty(len(x), 2 * problem.inner)
        total, result = weights.new_zeros(x.shape), weights.new_empty(x.shape)
        for expert, (widen, narrow) in enumerate(pairs):
            chosen = expert_ids == expert
            # Only the host can tell without a wait that no token has chosen an expert.
            if x.is_cpu and not chosen.any():
                continue
            widen(x, hidden)
            gate, up = hidden.split(problem.inner, dim=1)
            narrow(functional.silu(gate) * up, result)
            total += result * (weights * chosen).sum(-1, keepdim=True)
        out.copy_(total)

    return experts


def bind_rotary(problem: RotaryProblem, device: Device, table: Tensor) -> BoundOp:
    table = table.to(device.torch_device)

    def rotary(
        query: Tensor,
        key: Tensor,
        value: Tensor | None,
        key_cache: Tensor,
        value_cache: Tensor | None,
        batch: Batch,
    ) -> None:
        if not len(query):
            return
        cos, sin = table.index_select(0, batch.positions).unsqueeze(1).chunk(2, dim=-1)
        query.copy_(_rotate(query, cos, sin))
        write_slots(key_cache, batch.slots, _rotate(key, cos, sin))
        if value is not None and value_cache is not None:
            write_slots(value_cache, batch.slots, value.float())

    return rotary


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1]
    first, second, rest = heads.float().split([half, half, heads.shape[-1] - 2 * half], dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin, rest), dim=-1)


def write_slots(cache: Tensor, slots: Tensor, rows: Tensor) -> None:
    """Store float32 `[tokens, kv_heads, head_dim]` rows in the cache, without the padding."""
    limit = torch.finfo(cache.dtype).max
    rows = rows.clamp(-limit, limit).to(cache.dtype)
    if cache.itemsize == 1:  # torch 2.8 cannot index fp8
        cache, rows = cache.view(torch.uint8), rows.view(torch.uint8)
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
        query: Tensor, key_cache: Tensor, value_cache: Tensor | None, batch: Batch, out: Tensor
    ) -> None:
        for sequence, context_len in enumerate(batch.host_context_lens):
            start, end = batch.host_query_starts[sequence], batch.host_query_starts[sequence + 1]
            if context_len == 0:
                out[start:end].zero_()
                continue
            blocks = batch.block_tables[sequence, : -(-context_len // problem.block_size)]
            keys = _gather(key_cache, blocks, context_len)
            if value_cache is None:
                values = keys[..., -problem.latent_dim :]
            else:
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
    if problem.soft_cap:
        scores = _soft_cap(scores, problem.soft_cap)
    key_positions = torch.arange(keys.shape[2], device=query.device)
    query_positions = key_positions[first_position : first_position + len(query)].unsqueeze(1)
    scores.masked_fill_(key_positions > query_positions, -torch.inf)
    if problem.window:
        scores.masked_fill_(key_positions <= query_positions - problem.window, -torch.inf)
    return torch.matmul(scores.softmax(-1), values).flatten(0, 1).transpose(0, 1)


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
