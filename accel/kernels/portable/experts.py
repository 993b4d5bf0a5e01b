"""Routed experts in plain torch, without waiting to learn which were chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from accel.kernels.ops.activation import activated
from accel.kernels.portable.pieces import fits, row_spans, scratch_bytes, side_by_side, spans
from accel.lowbit.convert import stack
from accel.lowbit.formats import DENSE_DTYPES
from accel.spi import DTYPE_BYTES, BoundOp, Device, ExpertsProblem, Weight

#: An expert's number, on the host or as a tensor of one value on the device.
_Expert = int | Tensor


class _Bank:
    """One matrix of every expert. They are one tensor, if the device allows one that large."""

    def __init__(self, weights: Sequence[Weight], bias: Tensor | None, device: Device) -> None:
        first = weights[0]
        self._format, self._rows = first.format, first.rows
        self.joined = fits(len(weights) * first.format.bytes_for(first.rows, first.columns), device)
        held = [stack(weights)] if self.joined else weights
        self._parts = [weight.parts_on(device.torch_device) for weight in held]
        self._bias = None if bias is None else bias.to(device.torch_device).view(len(weights), -1)
        most_rows = scratch_bytes(device) // (first.columns * DTYPE_BYTES["float32"])
        self._tiles = list(row_spans(first.rows, most_rows))

    def multiply(self, x: Tensor, expert: _Expert) -> Tensor:
        products = [functional.linear(x, self._tile(expert, rows, x)) for rows in self._tiles]
        result = side_by_side(products)
        if self._bias is None:
            return result
        if isinstance(expert, Tensor):  # an index would wait for the device
            return result + self._bias.index_select(0, expert.view(1))
        return result + self._bias[expert]

    def _tile(self, expert: _Expert, rows: slice, x: Tensor) -> Tensor:
        parts = self._parts[0]
        taken: slice | Tensor = rows
        if isinstance(expert, Tensor):
            taken = torch.arange(rows.start, rows.stop, device=x.device) + expert * self._rows
        elif self.joined:
            taken = slice(expert * self._rows + rows.start, expert * self._rows + rows.stop)
        else:
            parts = self._parts[expert]
        parts = self._format.take_rows(parts, taken)
        dense = self._format.name in DENSE_DTYPES
        return (parts["values"] if dense else self._format.dequantize(parts)).to(x.dtype)


def bind_experts(problem: ExpertsProblem, device: Device, *constants: Any) -> BoundOp:
    banks = [_Bank(weights, bias, device) for weights, bias in problem.with_biases(constants)]
    *widening, narrow = banks
    joined = all(bank.joined for bank in banks)
    token_bytes = max(2 * problem.inner, problem.width) * DTYPE_BYTES["float32"]

    def run(x: Tensor, expert: _Expert) -> Tensor:
        gate_up = side_by_side([bank.multiply(x, expert) for bank in widening])
        hidden = activated(problem.activation, gate_up)
        return narrow.multiply(hidden.to(x.dtype), expert)

    def some_tokens(x: Tensor, expert_ids: Tensor, weights: Tensor) -> Tensor:
        total = weights.new_zeros(x.shape)
        if joined and expert_ids.numel() < problem.experts:
            for token in spans(len(x), 1):
                for choice in range(problem.top_k):
                    total[token] += (
                        run(x[token], expert_ids[token, choice]) * weights[token, choice]
                    )
            return total
        # With this many choices nearly every expert has some, so each runs on all the tokens.
        for expert in range(problem.experts):
            share = (weights * (expert_ids == expert)).sum(-1, keepdim=True)
            # An expert may overflow on a token that is not its own.
            total += torch.where(share == 0, 0.0, run(x, expert) * share)
        return total

    def experts(x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), scratch_bytes(device) // token_bytes):
            out[tokens] = some_tokens(x[tokens], expert_ids[tokens], weights[tokens])

    return experts
