"""The route op: each token's experts and their weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from accel.kernels.ops.base import (
    LARGE_LOGIT,
    MANY_EXPERTS,
    PLAIN,
    SOME_TOKENS,
    TOLERANCES,
    Arguments,
    Case,
    Formats,
    Large,
    OpDefinition,
    Seeded,
    Variants,
    changed,
)
from accel.spi import BoundOp, Device, RouteProblem


def bind_route(
    problem: RouteProblem, device: Device, bias: Tensor | None, scales: Tensor | None = None
) -> BoundOp:
    device_bias = None if bias is None else bias.to(device.torch_device)
    device_scales = None if scales is None else scales.to(device.torch_device)

    def route(logits: Tensor, expert_ids: Tensor, weights: Tensor) -> None:
        scores = logits.float().sigmoid() if problem.sigmoid else logits.float().softmax(-1)
        biased = scores if device_bias is None else scores + device_bias
        if problem.groups > 1:
            grouped = biased.unflatten(1, (problem.groups, problem.experts // problem.groups))
            group_scores = grouped.topk(min(2, grouped.shape[-1])).values.sum(-1)
            kept = _best(group_scores, problem.top_groups)
            dropped = torch.ones_like(group_scores).scatter(1, kept, 0.0) > 0
            biased = grouped.masked_fill(dropped.unsqueeze(-1), -torch.inf).flatten(1)
        chosen = _best(biased, problem.top_k)
        shares = scores.gather(1, chosen)
        if problem.normalize:
            shares = shares / shares.sum(-1, keepdim=True).clamp(min=torch.finfo().tiny)
        if device_scales is not None:
            shares = shares * device_scales[chosen]
        expert_ids.copy_(chosen)
        weights.copy_(shares * problem.scale)

    return route


def _best(values: Tensor, count: int) -> Tensor:
    return values.sort(dim=-1, descending=True, stable=True).indices[:, :count]


class RouteDefinition(OpDefinition[RouteProblem]):
    chooses_columns = True

    def case(self, problem: RouteProblem, seeded: Seeded) -> Case:
        shape = seeded.tokens, problem.top_k
        bias = seeded.normal(problem.experts) * 0.2 if problem.sigmoid else None
        return Case(
            (bias, 1 + seeded.normal(problem.experts) / 4) if problem.scaled else (bias,),
            {
                "logits": seeded.activations(problem.experts),
                "expert_ids": torch.full(shape, -1, dtype=torch.int32),
                "weights": torch.full(shape, torch.nan),
            },
            {"expert_ids": 0.0, "weights": TOLERANCES["float32"]},
        )

    def variants(self, dtype: str, formats: Formats) -> Variants:
        route = partial(RouteProblem, dtype=dtype, normalize=True)
        plain = [
            route(experts=8, top_k=2),
            route(experts=60, top_k=3, normalize=False, scale=1.5),
            route(experts=128, top_k=8),
        ]
        deepseek = route(experts=256, top_k=8, scale=2.5, sigmoid=True, groups=8, top_groups=4)
        yield PLAIN, plain
        yield "sigmoid", changed(plain, sigmoid=True)
        yield "scaled", changed(plain[:2], scaled=True)
        yield "grouped", [route(experts=15, top_k=3, groups=5, top_groups=2), deepseek]

    def large(self, problem: RouteProblem) -> Iterator[Large]:
        experts = MANY_EXPERTS // problem.groups * problem.groups
        yield Large("many experts", replace(problem, experts=experts, top_k=10), SOME_TOKENS)

    def model_sized(self, dtype: str) -> Iterator[RouteProblem]:
        yield RouteProblem(dtype=dtype, experts=128, top_k=8, normalize=True)

    def make_extreme(self, problem: RouteProblem, arguments: Arguments) -> None:
        arguments["logits"][0] = 0
        arguments["logits"][1] += 0 if problem.sigmoid else LARGE_LOGIT


definition = RouteDefinition()
