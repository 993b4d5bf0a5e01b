"""Holds a linear kernel to the reference at a weight's real size, for little work on the host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch

from accel.kernels.check import HOST, row_error
from accel.kernels.ops import make_case
from accel.kernels.ops.linear import bind_linear
from accel.kernels.portable.pieces import scratch_bytes
from accel.spi import DTYPE_BYTES, Device, Format, Kernel, LinearProblem

#: The weight repeats this many rows, so the reference computes no more. It is prime, so that a
#: tile of rows in the wrong place shows.
_DISTINCT_ROWS = 127


def check_full_size(
    kernel: Kernel,
    problem: LinearProblem,
    device: Device,
    formats: Mapping[str, Format],
    token_counts: Iterable[int],
) -> list[str]:
    """What it gets wrong in steps of these sizes, or of the most that fits the scratch memory."""
    widest = max(problem.in_features, problem.out_features)
    most = max(1, scratch_bytes(device) // (widest * DTYPE_BYTES["float32"]))
    counts = sorted({min(tokens, most) for tokens in token_counts})
    few = replace(problem, out_features=min(problem.out_features, _DISTINCT_ROWS))
    case = make_case(few, (counts[-1],), formats=formats)
    x, expected = case.arguments.values()
    bind_linear(few, HOST, *case.constants)(x, expected)

    (weight, bias), where = case.constants, device.torch_device
    rows = torch.arange(problem.out_features) % few.out_features
    linear = kernel.bind(
        problem, device, weight.take_rows(rows), None if bias is None else bias[rows]
    )
    x, expected = x.to(where), expected.to(where).index_select(1, rows.to(where))
    for tokens in counts:
        out = torch.full_like(expected[:tokens], torch.nan)
        linear(x[:tokens], out)
        if (error := row_error(out, expected[:tokens])) > case.outputs["out"]:
            return [
                f"at full size and {tokens} tokens, out differs from the reference by {error:.2g}"
            ]
    return []
