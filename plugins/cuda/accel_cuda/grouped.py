"""bfloat16 experts on torch's grouped matmul, over the tokens' choices sorted by expert."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from accel.spi import DTYPE_BYTES, BoundOp, Device, ExpertsProblem, Weight
from accel.toolkit.binding import bind_activation, scratch_bytes, spans, stacked


def bind(
    problem: ExpertsProblem, device: Device, gate_up: Sequence[Weight], down: Sequence[Weight]
) -> BoundOp:
    widen, narrow = (
        stacked(each).parts_on(device.torch_device)["values"].view(len(each), *each[0].shape).mT
        for each in (gate_up, down)
    )
    activation = bind_activation(problem.activation, device)
    numbers = torch.arange(problem.experts, dtype=torch.int32).to(device.torch_device)
    widest = max(problem.gate_up_rows, problem.width)
    most_tokens = scratch_bytes(device) // (problem.top_k * widest * DTYPE_BYTES["float32"])

    def experts(x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), most_tokens):
            chosen, pairs = expert_ids[tokens].flatten().sort(stable=True)
            ends = torch.searchsorted(chosen, numbers, right=True, out_int32=True)
            inputs = x[tokens].index_select(0, pairs // problem.top_k)
            activated = inputs.new_empty(len(pairs), problem.inner)
            activation(torch._grouped_mm(inputs, widen, ends), activated)
            # Back in the tokens' order, since adding by index would vary from run to run.
            results = inputs.index_copy_(0, pairs, torch._grouped_mm(activated, narrow, ends))
            by_token = results.view(-1, problem.top_k, problem.width)
            out[tokens] = (by_token * weights[tokens].unsqueeze(2)).sum(1)

    return experts
