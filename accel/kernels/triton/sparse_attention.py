"""Latent attention over chosen slots. A tile's rows are heads of one token, which share its keys.

With too few tokens to fill a GPU, the slots are split among programs, and torch merges the results.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import MIN_DOT_SIZE, cdiv, dot, over, power_of_two, store
from accel.kernels.triton.fp8 import as_bits, load_cached
from accel.kernels.triton.tunings import Tunings
from accel.spi import NO_SLOT, BoundOp, Device, SparseAttentionProblem

_NO_SLOT = tl.constexpr(NO_SLOT)
#: Below any real score, yet finite, so that a row which has seen no key makes no NaN.
_NO_SCORE = tl.constexpr(-1e30)
#: Heads, and keys. With a latent size of 512, no larger tile fits every GPU's shared memory.
_TILE = MIN_DOT_SIZE
#: With fewer, a latent size of 512 spills.
_WARPS = 8
_PROGRAMS = 256
LEAST_SPLIT_KEYS = 128


# The self-test has a smaller top-k, and has to run the same binary.
@triton.jit(do_not_specialize=["chosen_stride", "top_k"])
def _attend_chosen(
    query: tl.tensor,
    key_cache: tl.tensor,
    chosen: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    query_stride: tl.int32,
    chosen_stride: tl.int32,
    out_stride: tl.int32,
    top_k: tl.int32,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    LEAD: tl.constexpr,
    PADDED_LEAD: tl.constexpr,
    LATENT: tl.constexpr,
    PADDED_LATENT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A key is a lead followed by its value. With `log_sums`, each split has a row of its own."""
    token, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(2), tl.num_programs(2)
    heads = tl.program_id(1) * TILE + tl.arange(0, TILE)
    dims, lead_dims = tl.arange(0, PADDED_LATENT)[None, :], tl.arange(0, PADDED_LEAD)[None, :]
    used = (heads < HEADS)[:, None]
    own = query + token * query_stride + heads[:, None] * (LEAD + LATENT)
    queries = tl.load(own + LEAD + dims, mask=used & (dims < LATENT), other=0.0)
    query_leads = tl.load(own + lead_dims, mask=used & (lead_dims < LEAD), other=0.0)

    best = tl.full((TILE,), _NO_SCORE, tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    result = tl.zeros((TILE, PADDED_LATENT), tl.float32)
    row, first = chosen + token * chosen_stride, split * TILE
    while tl.load(row + first, mask=first < top_k, other=_NO_SLOT) != _NO_SLOT:
        places = first + tl.arange(0, TILE)
        slots = tl.load(row + places, mask=places < top_k, other=_NO_SLOT)
        wanted = slots != _NO_SLOT
        keys = key_cache + slots.to(tl.int64)[:, None] * (LEAD + LATENT)
        values = load_cached(keys + LEAD + dims, wanted[:, None] & (dims < LATENT), queries.dtype)
        leads = load_cached(keys + lead_dims, wanted[:, None] & (lead_dims < LEAD), queries.dtype)
        scores = dot(queries, tl.trans(values), tl.zeros((TILE, TILE), tl.float32))
        scores = dot(query_leads, tl.trans(leads), scores) * SCALE
        scores = tl.where(wanted[None, :], scores, -float("inf"))
        new_best = tl.maximum(best, tl.max(scores, axis=1))
        weights, fade = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        total = total * fade + tl.sum(weights, axis=1)
        result = dot(weights.to(queries.dtype), values, result * fade[:, None])
        best = new_best
        first += splits * TILE

    # The best key weighs 1, so this changes only a row without keys, which gets zeros.
    total = tl.maximum(total, 1.0)
    out_row = token * splits + split
    cells = out_row * out_stride + heads[:, None] * LATENT + dims
    store(out + cells, result / total[:, None], used & (dims < LATENT))
    if log_sums is not None:
        tl.store(log_sums + out_row * HEADS + heads, best + tl.log(total), mask=heads < HEADS)


def bind(tunings: Tunings, problem: SparseAttentionProblem, device: Device) -> BoundOp:
    heads, latent, lead = problem.heads, problem.latent_dim, problem.head_dim - problem.latent_dim
    tiles = cdiv(heads, _TILE)
    constants = {
        "SCALE": problem.scale,
        "HEADS": heads,
        "LEAD": lead,
        "PADDED_LEAD": max(MIN_DOT_SIZE, power_of_two(lead)),
        "LATENT": latent,
        "PADDED_LATENT": max(MIN_DOT_SIZE, power_of_two(latent)),
        "top_k": problem.top_k,
        "TILE": _TILE,
        "num_warps": _WARPS,
        "num_stages": 1,
    }

    def sparse_attention(query: Tensor, key_cache: Tensor, chosen: Tensor, out: Tensor) -> None:
        if not (tokens := len(query)):
            return
        splits = min(cdiv(_PROGRAMS, tokens * tiles), cdiv(problem.top_k, LEAST_SPLIT_KEYS))
        launch = over(_attend_chosen, tokens, tiles, splits)
        inputs, strides = (query, as_bits(key_cache), chosen), (query.stride(0), chosen.stride(0))
        if splits == 1:
            launch(*inputs, out, None, *strides, out.stride(0), **constants)
            return
        partials = query.new_empty(tokens, splits, heads, latent, dtype=torch.float32)
        log_sums = partials.new_empty(tokens, splits, heads, 1)
        launch(*inputs, partials, log_sums, *strides, heads * latent, **constants)
        out.copy_(partials.mul_(log_sums.softmax(1)).sum(1))

    return sparse_attention
