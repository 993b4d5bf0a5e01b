"""The linear op: a matrix-vector path, split columns for small batches, and plain tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import piecewise, scratch_bytes
from accel.kernels.triton.common import MOST_SUM_SPLITS, cdiv, over, power_of_two, store, summed
from accel.kernels.triton.matmuls import _matmul, _matvec
from accel.kernels.triton.products import StoredParts
from accel.kernels.triton.tunings import Tunings
from accel.spi import DTYPE_BYTES, BoundOp, Call, Device, Fusion, LinearProblem, Weight

#: A split has at least this many turns, or its pipeline would never fill.
_LEAST_TURNS = 4
#: Beyond this many, writing and reading the splits costs more than idle processors do.
_MOST_SPLIT_TOKENS = 256
_SUM_WIDTH = 256


@triton.jit(do_not_specialize=["splits"])
def _sum_splits(
    partials: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    splits: tl.int32,
    row_count: tl.int32,
    out_stride: tl.int32,
    WIDTH: tl.constexpr,
) -> None:
    """Adding the splits atomically would save this launch, but vary from run to run."""
    token = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    total = summed(partials, bias, splits, rows, row_count)
    store(out + token * out_stride + rows, total, rows < row_count)


def bind_fused(
    tunings: Tunings, problem: LinearProblem, device: Device, weight: Weight, bias: Tensor | None
) -> BoundOp:
    return piecewise(partial(LinearOp, tunings))(problem, device, weight, bias)


class LinearOp:
    def __init__(
        self,
        tunings: Tunings,
        problem: LinearProblem,
        device: Device,
        weight: Weight,
        bias: Tensor | None,
    ) -> None:
        self.tunings, self.problem = tunings, problem
        self._weight = StoredParts(weight, device, tunings)
        self.bias = None if bias is None else bias.to(device.torch_device)
        self._most_partials = scratch_bytes(device) // DTYPE_BYTES["float32"]

    def __call__(self, x: Tensor, out: Tensor, **fused: Any) -> None:
        """`fused` are further arguments of the kernel that the step's size selects."""
        if len(x) > self.tunings.matvec_tokens:
            partials, splits = self.matmul(x, out, **fused)
            if splits > 1:
                tokens, width = out.shape
                over(_sum_splits, tokens, cdiv(width, _SUM_WIDTH))(
                    partials, self.bias, out, splits, width, out.stride(0), _SUM_WIDTH
                )
        elif len(x):
            strides = (x.stride(0), out.stride(0)) if len(x) > 1 else (0, 0)
            over(_matvec, self.matvec_programs, self.problem.groups)(
                x,
                self._weight.parts,
                self.bias,
                out,
                len(x),
                self.problem.out_features,
                *strides,
                TOKENS=power_of_two(len(x)),
                **self._weight.matvec_constants(self.tunings.matvec),
                **fused,
            )

    def fuse(self, calls: Sequence[Call]) -> Fusion | None:
        from accel.kernels.triton.fusion import fuse

        return fuse(self, calls)

    @property
    def matvec_programs(self) -> int:
        return cdiv(self.problem.out_features, self.tunings.matvec.rows)

    def splits(self, tokens: int) -> int:
        """Into how many parts a step of this size cuts the columns."""
        return 1 if tokens <= self.tunings.matvec_tokens else self._plan(tokens)[1]

    def matmul(self, x: Tensor, out: Tensor, **fused: Any) -> tuple[Tensor, int]:
        """Returns the splits and their number. If there are several, `out` is not written."""
        tokens, width = out.shape
        programs, splits, turns, constants = self._plan(tokens)
        partials = out.new_empty(splits * tokens if splits > 1 else 1, width, dtype=torch.float32)
        over(_matmul, programs, splits, self.problem.groups)(
            x,
            self._weight.parts,
            self.bias,
            out,
            partials,
            tokens,
            turns,
            self.problem.out_features,
            x.stride(0),
            out.stride(0),
            **constants,
            **fused,
        )
        return partials, splits

    def _plan(self, tokens: int) -> tuple[int, int, int, dict[str, Any]]:
        """The programs of one split, the splits, the turns of each, and the tile's constants."""
        rows, groups = self.problem.out_features, self.problem.groups
        tile = self.tunings.matmul_for(tokens)
        constants = self._weight.matmul_constants(tile)
        programs = cdiv(tokens, tile.tokens) * cdiv(rows, tile.rows)
        all_turns = cdiv(self._weight.columns, constants["DEPTH"])
        wanted = min(
            cdiv(self.tunings.programs, programs * groups),
            all_turns // _LEAST_TURNS,
            self._most_partials // (tokens * rows * groups),
            MOST_SUM_SPLITS if tokens <= _MOST_SPLIT_TOKENS else 1,
        )
        turns = cdiv(all_turns, max(1, wanted))
        return programs, cdiv(all_turns, turns), turns, constants
