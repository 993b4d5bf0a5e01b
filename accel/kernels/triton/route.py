"""Chooses each token's experts, in one launch."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import over, power_of_two
from accel.kernels.triton.tunings import Tunings
from accel.spi import BoundOp, Device, RouteProblem

_TINY = tl.constexpr(torch.finfo(torch.float32).tiny)
#: Below every merit, yet above that of an expert which cannot be chosen.
_WORST = tl.constexpr(-1e30)


@triton.jit
def _route(
    logits: tl.tensor,
    bias: tl.tensor,
    scales: tl.tensor,
    expert_ids: tl.tensor,
    weights: tl.tensor,
    logits_stride: tl.int32,
    ids_stride: tl.int32,
    weights_stride: tl.int32,
    GROUPS: tl.constexpr,
    PADDED_GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    TOP_K: tl.constexpr,
    PADDED_K: tl.constexpr,
    SIGMOID: tl.constexpr,
    NORMALIZE: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """A token's experts are laid out as `GROUPS` rows of `SIZE`."""
    token, none = tl.program_id(0).to(tl.int64), GROUPS * SIZE
    groups, members = tl.arange(0, PADDED_GROUPS), tl.arange(0, PADDED_SIZE)[None, :]
    real = (groups[:, None] < GROUPS) & (members < SIZE)
    experts = tl.where(real, groups[:, None] * SIZE + members, none)
    scores = tl.load(logits + token * logits_stride + experts, mask=real, other=0.0).to(tl.float32)
    if SIGMOID:
        scores = tl.sigmoid(scores)
    else:
        scores = tl.where(real, scores, -float("inf"))
        scores = tl.exp(scores - tl.max(scores))
        scores /= tl.sum(scores)
    merits = scores if bias is None else scores + tl.load(bias + experts, mask=real, other=0.0)
    # Even NaN has to give distinct experts that exist, because they become addresses.
    merits = tl.where(real, tl.where(merits > _WORST, merits, _WORST), -float("inf"))

    if GROUPS > 1:
        worth = tl.max(merits, axis=1)
        if SIZE > 1:
            best = tl.min(tl.where(merits == worth[:, None], experts, none), axis=1)
            worth += tl.max(tl.where(experts == best[:, None], -float("inf"), merits), axis=1)
        ties_ahead = (worth[None, :] == worth[:, None]) & (groups[None, :] < groups[:, None])
        ranks = tl.sum(((worth[None, :] > worth[:, None]) | ties_ahead).to(tl.int32), axis=1)
        merits = tl.where(ranks[:, None] < TOP_GROUPS, merits, tl.minimum(merits, 2 * _WORST))

    places = tl.arange(0, PADDED_K)
    chosen, shares = tl.zeros((PADDED_K,), tl.int32), tl.zeros((PADDED_K,), tl.float32)
    for place in range(TOP_K):
        expert = tl.min(tl.where(merits == tl.max(merits), experts, none))
        chosen = tl.where(places == place, expert, chosen)
        shares = tl.where(places == place, tl.sum(tl.where(experts == expert, scores, 0.0)), shares)
        merits = tl.where(experts == expert, -float("inf"), merits)
    if NORMALIZE:
        shares /= tl.maximum(tl.sum(shares), _TINY)
    if scales is not None:
        shares *= tl.load(scales + chosen)
    tl.store(expert_ids + token * ids_stride + places, chosen, mask=places < TOP_K)
    tl.store(weights + token * weights_stride + places, shares * SCALE, mask=places < TOP_K)


def bind(
    tunings: Tunings,
    problem: RouteProblem,
    device: Device,
    bias: Tensor | None,
    scales: Tensor | None = None,
) -> BoundOp:
    bias = None if bias is None else bias.to(device.torch_device)
    scales = None if scales is None else scales.to(device.torch_device)
    size = problem.experts // problem.groups
    constants = {
        "GROUPS": problem.groups,
        "PADDED_GROUPS": power_of_two(problem.groups),
        "SIZE": size,
        "PADDED_SIZE": power_of_two(size),
        "TOP_GROUPS": problem.top_groups,
        "TOP_K": problem.top_k,
        "PADDED_K": power_of_two(problem.top_k),
        "SIGMOID": problem.sigmoid,
        "NORMALIZE": problem.normalize,
        "SCALE": problem.scale,
        # Within one warp, the many reductions need no barrier.
        "num_warps": 1,
    }

    def route(logits: Tensor, expert_ids: Tensor, weights: Tensor) -> None:
        if len(logits):
            strides = (tensor.stride(0) for tensor in (logits, expert_ids, weights))
            over(_route, len(logits))(
                logits, bias, scales, expert_ids, weights, *strides, **constants
            )

    return route
