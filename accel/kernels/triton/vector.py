"""Linear, experts and scan with no `tl.dot`, for GPUs on which it has no matrix units.

There it is slower than multiplying and summing, and its tiles do not fit the registers. Each of
these keeps, for any number of tokens, to the kernels that its op uses for a few. Autotuning hands
larger steps to the kernels that expand tiles for the vendor's matmul.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from accel.kernels.portable.pieces import piecewise, spans
from accel.kernels.triton import scan
from accel.kernels.triton.experts import ExpertsOp
from accel.kernels.triton.linear import LinearOp
from accel.kernels.triton.tunings import Tunings
from accel.spi import BoundOp, Call, Device, Fusion, LinearProblem, ScanProblem, Weight


class _LinearInPasses(LinearOp):
    """Reads the weight once for every few tokens."""

    def __call__(self, x: Tensor, out: Tensor, **fused: Any) -> None:
        for tokens in spans(len(x), self.tunings.matvec_tokens):
            super().__call__(x[tokens], out[tokens], **fused)

    def fuse(self, calls: Sequence[Call]) -> Fusion | None:
        return super().fuse(calls) if len(calls[0].args[0]) <= self.tunings.matvec_tokens else None


def bind_linear(
    tunings: Tunings, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    return piecewise(partial(_LinearInPasses, tunings))(problem, device, weight, bias)


class ExpertsByPairs(ExpertsOp):
    def takes_tiles(self, expert_ids: Tensor) -> bool:
        return False


def bind_scan(tunings: Tunings, problem: ScanProblem, device: Device, *constants: Any) -> BoundOp:
    one_by_one = replace(tunings, scan=replace(tunings.scan, tokens=0))
    return scan.bind(one_by_one, problem, device, *constants)
