"""Routed experts. A pair is one token's choice of one expert, and only chosen experts are read.

Few pairs each get a matrix-vector product. More are listed by expert on the device, and each
expert's list is cut into tiles. The grid has room for the most tiles that there can be, so the
host never has to learn which experts were chosen.
"""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.portable.pieces import scratch_bytes, side_by_side, spans, stacked
from accel.kernels.triton.common import cdiv, over, power_of_two, store
from accel.kernels.triton.fused import ActivationOp
from accel.kernels.triton.products import StoredParts, times_matrix, times_vectors
from accel.kernels.triton.tunings import Tunings
from accel.spi import DTYPE_BYTES, Device, ExpertsProblem

_LIST_STEP = 1024
_COMBINE_WIDTH = 512
#: Up to this many experts take one binary, so that a self-test on a few of them checks it.
_USUAL_EXPERTS = 512


@triton.jit(do_not_specialize_on_alignment=["expert_ids"])
def _pair_products(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    expert_ids: tl.tensor,
    out: tl.tensor,
    row_count: tl.int32,
    x_stride: tl.int32,
    ids_stride: tl.int32,
    TOP_K: tl.constexpr,
    PAIRS_A_ROW: tl.constexpr,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """`out[pair]` is the pair's expert times row `pair // PAIRS_A_ROW` of `x`."""
    pair = tl.program_id(1).to(tl.int64)
    expert = tl.load(expert_ids + pair // TOP_K * ids_stride + pair % TOP_K).to(tl.int64)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    read_rows = expert * row_count + tl.minimum(rows, row_count - 1)
    own = x + pair // PAIRS_A_ROW * x_stride
    result = times_vectors(parts, read_rows, own, 0, 1, FORMAT, COLUMNS, 1, DEPTH, STAGES)
    result = tl.reshape(result, (ROWS,))
    if bias is not None:
        result += tl.load(bias + read_rows)
    store(out + pair * row_count + rows, result, rows < row_count)


@triton.jit(do_not_specialize=["token_count"], do_not_specialize_on_alignment=["expert_ids"])
def _list_pairs(
    expert_ids: tl.tensor,
    lists: tl.tensor,
    counts: tl.tensor,
    token_count: tl.int32,
    ids_stride: tl.int32,
    TOP_K: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """`lists[expert]` begins with the expert's `counts[expert]` pairs: at most one a token."""
    expert = tl.program_id(0)
    count = expert * 0
    for first in range(0, token_count * TOP_K, STEP):
        pairs = first + tl.arange(0, STEP)
        cells = expert_ids + pairs // TOP_K * ids_stride + pairs % TOP_K
        own = tl.load(cells, mask=pairs < token_count * TOP_K, other=-1) == expert
        places = count + tl.cumsum(own.to(tl.int32), axis=0) - 1
        tl.store(lists + expert * token_count + places, pairs, mask=own)
        count += tl.sum(own.to(tl.int32))
    tl.store(counts + expert, count)


@triton.jit(do_not_specialize=["token_count", "expert_count"])
def _tile_products(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    lists: tl.tensor,
    counts: tl.tensor,
    out: tl.tensor,
    token_count: tl.int32,
    expert_count: tl.int32,
    row_count: tl.int32,
    x_stride: tl.int32,
    PADDED_EXPERTS: tl.constexpr,
    PAIRS_A_ROW: tl.constexpr,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """As `_pair_products`, for a tile of one expert's list."""
    tile, experts = tl.program_id(0), tl.arange(0, PADDED_EXPERTS)
    tiles = tl.cdiv(tl.load(counts + experts, mask=experts < expert_count, other=0), TOKENS)
    earlier = tl.cumsum(tiles, axis=0) <= tile
    expert = tl.sum(earlier.to(tl.int32))
    if expert >= expert_count:
        return
    count = tl.load(counts + expert)
    places = (tile - tl.sum(tl.where(earlier, tiles, 0))) * TOKENS + tl.arange(0, TOKENS)
    pairs = tl.load(lists + expert * token_count + tl.minimum(places, count - 1)).to(tl.int64)
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    read_rows = expert.to(tl.int64) * row_count + tl.minimum(rows, row_count - 1)
    x_rows = x + pairs // PAIRS_A_ROW * x_stride
    TURNS: tl.constexpr = (COLUMNS + DEPTH - 1) // DEPTH
    total = times_matrix(parts, read_rows, x_rows, 0, TURNS, FORMAT, COLUMNS, DEPTH)
    if bias is not None:
        total += tl.load(bias + read_rows)[:, None]
    inside = (rows[:, None] < row_count) & (places[None, :] < count)
    store(out + pairs[None, :] * row_count + rows[:, None], total, inside)


@triton.jit(do_not_specialize_on_alignment=["weights"])
def _combine(
    results: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    weights_stride: tl.int32,
    out_stride: tl.int32,
    TOP_K: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * STEP + tl.arange(0, STEP)
    total = tl.zeros((STEP,), tl.float32)
    for choice in tl.static_range(TOP_K):
        result = tl.load(results + (token * TOP_K + choice) * WIDTH + columns, columns < WIDTH)
        total += result.to(tl.float32) * tl.load(weights + token * weights_stride + choice)
    store(out + token * out_stride + columns, total, columns < WIDTH)


class ExpertsOp:
    def __init__(
        self, tunings: Tunings, problem: ExpertsProblem, device: Device, *constants: Any
    ) -> None:
        self._tunings, self._problem = tunings, problem
        self._biases: dict[StoredParts, Tensor | None] = {}
        for weights, bias in problem.with_biases(constants):
            stored = StoredParts(stacked(weights), device, tunings)
            self._biases[stored] = None if bias is None else bias.to(device.torch_device)
        *self._gate_up, self._down = self._biases
        self._activation = ActivationOp(tunings, problem.activation, device)
        pair_bytes = max(2 * problem.inner, problem.width) * DTYPE_BYTES[problem.dtype]
        self._scratch_bytes = scratch_bytes(device)
        self._most_tokens = self._scratch_bytes // (problem.top_k * pair_bytes)

    def __call__(self, x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        for tokens in spans(len(x), self._most_tokens):
            self._run(x[tokens], expert_ids[tokens], weights[tokens], out[tokens])

    def takes_tiles(self, expert_ids: Tensor) -> bool:
        """With fewer pairs than this, few of them would share an expert."""
        return len(expert_ids) > 1 and 2 * expert_ids.numel() > self._problem.experts

    def _run(self, x: Tensor, expert_ids: Tensor, weights: Tensor, out: Tensor) -> None:
        problem = self._problem
        over(_combine, len(x), cdiv(problem.width, _COMBINE_WIDTH))(
            self._pair_results(x, expert_ids),
            weights,
            out,
            weights.stride(0),
            out.stride(0),
            TOP_K=problem.top_k,
            WIDTH=problem.width,
            STEP=_COMBINE_WIDTH,
        )

    def _pair_results(self, x: Tensor, expert_ids: Tensor) -> Tensor:
        problem, tokens = self._problem, len(x)
        listed = None
        if self.takes_tiles(expert_ids):
            listed = (
                expert_ids.new_empty(problem.experts, tokens),
                expert_ids.new_empty(problem.experts),
            )
            over(_list_pairs, problem.experts)(
                expert_ids, *listed, tokens, expert_ids.stride(0), problem.top_k, _LIST_STEP
            )
        hidden = side_by_side(
            [self._multiply(each, x, expert_ids, listed, problem.top_k) for each in self._gate_up]
        )
        activated = hidden.new_empty(len(hidden), problem.inner)
        self._activation(hidden, activated)
        return self._multiply(self._down, activated, expert_ids, listed, 1)

    def _multiply(
        self,
        weight: StoredParts,
        x: Tensor,
        expert_ids: Tensor,
        listed: tuple[Tensor, Tensor] | None,
        pairs_a_row: int,
    ) -> Tensor:
        """One row for each pair."""
        experts, pairs = self._problem.experts, expert_ids.numel()
        rows = weight.rows // experts
        out = x.new_empty(pairs, rows)
        if listed is None:
            over(_pair_products, cdiv(rows, self._tunings.matvec.rows), pairs)(
                x,
                weight.parts,
                self._biases[weight],
                expert_ids,
                out,
                rows,
                x.stride(0),
                expert_ids.stride(0),
                TOP_K=self._problem.top_k,
                PAIRS_A_ROW=pairs_a_row,
                **weight.matvec_constants(self._tunings.matvec),
            )
            return out
        # Two sizes of tile are enough here, and each one more is another kernel to compile.
        small, large = self._tunings.matmul[0], self._tunings.matmul[-1]
        tile = small if pairs <= 2 * small.tokens * experts else large
        most_tiles = pairs // tile.tokens + min(experts, pairs)
        over(_tile_products, most_tiles, cdiv(rows, tile.rows))(
            x,
            weight.parts,
            self._biases[weight],
            *listed,
            out,
            len(expert_ids),
            experts,
            rows,
            x.stride(0),
            PADDED_EXPERTS=max(_USUAL_EXPERTS, power_of_two(experts)),
            PAIRS_A_ROW=pairs_a_row,
            **weight.matmul_constants(tile),
        )
        return out
