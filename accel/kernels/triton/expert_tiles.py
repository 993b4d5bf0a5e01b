"""Routed experts on the vendor's batched matmul, over weights that are expanded tile by tile.

Each expert's pairs are padded to whole tiles. There is room for the most tiles that there can be,
so the host never has to learn which experts were chosen. A spare tile expands nothing, and its
results are never read.
"""

from __future__ import annotations

import torch
from torch import Tensor

from accel.kernels.portable.pieces import row_spans, side_by_side, spans
from accel.kernels.triton.common import cdiv, power_of_two
from accel.kernels.triton.experts import ExpertsOp
from accel.kernels.triton.lookup import expand_rows
from accel.kernels.triton.products import StoredParts

#: Tiles, and the spare ones, take up to this many times the rows of the pairs.
_PADDING = 3


class ExpertsByTiles(ExpertsOp):
    def __call__(self, x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), self._most_tokens // _PADDING):
            self._run(x[tokens], expert_ids[tokens], weights[tokens], out[tokens])

    def _pair_results(self, x: Tensor, expert_ids: Tensor) -> Tensor:
        problem, pairs = self._problem, expert_ids.numel()
        size = power_of_two(cdiv(pairs, problem.experts))
        owners, places = _tiled(expert_ids.flatten(), problem.experts, size)
        sources = places.new_zeros(len(owners) * size)
        sources.index_copy_(0, places, torch.arange(pairs, device=x.device) // problem.top_k)
        inputs = x.index_select(0, sources)
        hidden = side_by_side([self._times_tiles(each, owners, inputs) for each in self._gate_up])
        del inputs  # the plan has no room for them beside the results
        activated = hidden.new_empty(len(hidden), problem.inner)
        self._activation(hidden, activated)
        return self._times_tiles(self._down, owners, activated).index_select(0, places)

    def _times_tiles(self, weight: StoredParts, owners: Tensor, x: Tensor) -> Tensor:
        """Each tile of `x` times the matrix of its owner."""
        experts, tiles = self._problem.experts, x.view(len(owners), -1, weight.columns)
        rows, most_rows = weight.rows // experts, self._scratch_bytes // x[0].nbytes
        out = x.new_empty(*tiles.shape[:2], rows)
        for part in row_spans(rows, most_rows):
            offsets = torch.arange(part.start, part.stop, dtype=owners.dtype, device=x.device)
            for some in spans(len(owners), most_rows // len(offsets)):
                ids = owners[some].unsqueeze(1) * rows + offsets
                values = x.new_empty(*ids.shape, weight.columns)
                expand_rows(self._tunings, weight, ids.flatten(), 0, values.flatten(0, 1))
                out[some, :, part] = tiles[some] @ values.mT
        if (bias := self._biases[weight]) is not None:
            out += bias.view(experts, 1, rows).index_select(0, owners.clamp(max=experts - 1))
        return out.flatten(0, 1)


def _tiled(chosen: Tensor, experts: int, size: int) -> tuple[Tensor, Tensor]:
    """Each tile's expert, which is `experts` for a spare one, and each pair's row among them."""

    def numbers(count: int) -> Tensor:
        return torch.arange(count, dtype=torch.int32, device=chosen.device).unsqueeze(1)

    # `[experts, pairs]`: how many of the pairs so far are each expert's.
    so_far = (numbers(experts) == chosen).cumsum(1, dtype=torch.int32)
    tiles = (so_far[:, -1] + size - 1) // size
    ends = tiles.cumsum(0, dtype=torch.int32)
    most_tiles = min(len(chosen), (len(chosen) + experts * (size - 1)) // size)
    owners = (ends <= numbers(most_tiles)).sum(1, dtype=torch.int32)
    ranks = so_far.gather(0, chosen.long().unsqueeze(0)).squeeze(0) - 1
    return owners, ((ends - tiles).index_select(0, chosen) * size + ranks).long()
