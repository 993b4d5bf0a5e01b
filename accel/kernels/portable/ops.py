"""The small ops. The reference's forms never wait for the device, so these build on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.activation import bind_activation as reference_activation
from accel.kernels.ops.embedding import bind_embedding as reference_embedding
from accel.kernels.ops.gate import bind_gate
from accel.kernels.ops.gather import bind_gather
from accel.kernels.ops.norm import bind_norm as reference_norm
from accel.kernels.ops.rotary import bind_rotary
from accel.kernels.ops.route import bind_route
from accel.kernels.ops.sample import bind_sample as reference_sample
from accel.kernels.portable.pieces import scratch_bytes, spans, split_weight
from accel.spi import (
    ActivationProblem,
    BoundOp,
    Device,
    EmbeddingProblem,
    NormProblem,
    SampleProblem,
    Sampling,
    Weight,
)

__all__ = [
    "bind_activation",
    "bind_embedding",
    "bind_gate",
    "bind_gather",
    "bind_norm",
    "bind_rotary",
    "bind_route",
    "bind_sample",
]

#: Sorting a row of logits also makes an int64 index for each.
_SORT_INDEX_BYTES = 8


def bind_embedding(problem: EmbeddingProblem, device: Device, weight: Weight) -> BoundOp:
    lookups = [
        (rows, reference_embedding(problem, device, piece))
        for rows, piece in split_weight(weight, device)
    ]
    if len(lookups) == 1:
        return lookups[0][1]

    def embedding(token_ids: Tensor, out: Tensor) -> None:
        found = torch.empty_like(out)
        for rows, lookup in lookups:
            inside = token_ids.clamp(rows.start, rows.stop - 1)
            lookup(inside - rows.start, found)
            out.copy_(torch.where((inside == token_ids).unsqueeze(1), found, out))

    return embedding


def bind_norm(
    problem: NormProblem, device: Device, scale: Tensor, shift: Tensor | None = None
) -> BoundOp:
    if problem.features:
        return reference_norm(problem, device, scale, shift)
    scale = scale.to(device.torch_device)

    def norm(x: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if addend is not None:
            x.add_(addend)
        out.copy_(functional.rms_norm(x.float(), (problem.width,), scale, problem.eps))

    return norm


def bind_activation(problem: ActivationProblem, device: Device) -> BoundOp:
    if problem.features:
        return reference_activation(problem, device)

    def activation(gate_up: Tensor, out: Tensor) -> None:
        gate, up = gate_up.chunk(2, dim=1)
        torch.mul(functional.silu(gate), up, out=out)

    return activation


def bind_sample(problem: SampleProblem, device: Device) -> BoundOp:
    sample_rows = reference_sample(problem, device)
    most_rows = scratch_bytes(device) // (problem.vocab_size * _SORT_INDEX_BYTES)

    def sample(logits: Tensor, sampling: Sampling, out: Tensor) -> None:
        if sampling.all_greedy or len(logits) <= most_rows:
            sample_rows(logits, sampling, out)
            return
        tensors = {name: held for name, held in vars(sampling).items() if isinstance(held, Tensor)}
        for rows in spans(len(logits), most_rows):
            some: dict[str, Any] = {name: tensor[rows] for name, tensor in tensors.items()}
            sample_rows(logits[rows], replace(sampling, **some), out[rows])

    return sample
