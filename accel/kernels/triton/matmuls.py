"""The linear op's kernels. Each can also do some of the work of the ops around it.

`gating`, `feeds` and `fed` are None unless `fusion.py` has joined the product to its neighbours.
Whatever those would have written is written all the same.
"""

from __future__ import annotations

import triton
import triton.language as tl

from accel.kernels.triton.common import store
from accel.kernels.triton.fused import gated
from accel.kernels.triton.products import times_matrix, times_vectors

#: Tiles of tokens that run side by side, and so find each tile of the weight in the cache.
_TOKEN_TILES_TOGETHER = tl.constexpr(8)
_NORMED_STEP = tl.constexpr(128)


@triton.jit
def _own_rows(
    tile: tl.tensor, row_count: tl.tensor, gating: tl.tuple, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's rows, and which of them exist. Before an activation, gates alternate with ups."""
    places = tile * ROWS + tl.arange(0, ROWS)
    rows = places if gating is None else places // 2 + places % 2 * (row_count // 2)
    return tl.minimum(rows, row_count - 1), places < row_count


@triton.jit
def _activate_pairs(
    total: tl.tensor,
    tile: tl.tensor,
    row_count: tl.tensor,
    tokens: tl.tensor,
    token_count: tl.tensor,
    gating: tl.tuple,
    ACTIVATION: tl.constexpr,
) -> None:
    """`total` is `[rows, tokens]`. `gating` has the activation's output and its stride."""
    PAIRS: tl.constexpr = total.shape[0] // 2
    rounded = total.to(gating[0].dtype.element_ty)
    gate, up = tl.split(tl.reshape(tl.trans(rounded), (total.shape[1], PAIRS, 2)))
    result = gated(gate.to(tl.float32), up.to(tl.float32), ACTIVATION)
    columns, tokens = (tile * PAIRS + tl.arange(0, PAIRS))[None, :], tokens.to(tl.int64)[:, None]
    inside = (columns < row_count // 2) & (tokens < token_count)
    store(gating[0] + tokens * gating[1] + columns, result, inside)


@triton.jit
def _start_norm(update: tl.tensor, rows: tl.tensor, inside: tl.tensor, feeds: tl.tuple) -> None:
    """Adds to the residual, and leaves the next product all of the norm but its one division."""
    residual, scale, scaled, squares = feeds
    DTYPE: tl.constexpr = residual.dtype.element_ty
    old = tl.load(residual + rows, mask=inside, other=0.0).to(tl.float32)
    new = tl.where(inside, old + update.to(DTYPE).to(tl.float32), 0.0).to(DTYPE)
    # Where threads outnumber values, several read each: none may see it already replaced.
    tl.debug_barrier()
    tl.store(residual + rows, new, mask=inside)
    wide = new.to(tl.float32)
    store(scaled + rows, wide * tl.load(scale + rows), inside)
    tl.store(squares + tl.program_id(0), tl.sum(wide * wide))


@triton.jit
def _end_norm(
    scaled: tl.tensor,
    fed: tl.tuple,
    EPS: tl.constexpr,
    SQUARES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """The factor that `_start_norm` has left out. `SQUARES` is a power of two; the rest are 0."""
    squares, normed = fed
    factor = tl.rsqrt(tl.sum(tl.load(squares + tl.arange(0, SQUARES))) / COLUMNS + EPS)
    for first in range(tl.program_id(0) * _NORMED_STEP, COLUMNS, tl.num_programs(0) * _NORMED_STEP):
        columns = first + tl.arange(0, _NORMED_STEP)
        values = tl.load(scaled + columns, mask=columns < COLUMNS).to(tl.float32)
        store(normed + columns, values * factor, columns < COLUMNS)
    return factor


@triton.jit(do_not_specialize=["token_count"])
def _matvec(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    out: tl.tensor,
    token_count: tl.int32,
    row_count: tl.int32,
    x_stride: tl.int32,
    out_stride: tl.int32,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
    gating: tl.tuple = None,
    feeds: tl.tuple = None,
    fed: tl.tuple = None,
    ACTIVATION: tl.constexpr = None,
    EPS: tl.constexpr = None,
    SQUARES: tl.constexpr = None,
) -> None:
    """A few tokens. Memory sets its speed, so it uses no tensor cores and many small programs."""
    group, tokens = tl.program_id(1), tl.arange(0, TOKENS)
    rows, real = _own_rows(tl.program_id(0), row_count, gating, ROWS)
    places = (group * row_count + rows).to(tl.int64)
    own = x + group * COLUMNS
    total = times_vectors(
        parts, places, own, x_stride, token_count, FORMAT, COLUMNS, TOKENS, DEPTH, STAGES
    )
    if fed is not None:
        total *= _end_norm(x, fed, EPS, SQUARES, COLUMNS)
    if bias is not None:
        total += tl.load(bias + places)[:, None]
    inside = real[:, None] & (tokens[None, :] < token_count)
    store(out + tokens[None, :] * out_stride + places[:, None], total, inside)
    if gating is not None:
        _activate_pairs(total, tl.program_id(0), row_count, tokens, token_count, gating, ACTIVATION)
    if feeds is not None:
        _start_norm(tl.reshape(total, (ROWS,)), rows, real, feeds)


@triton.jit(do_not_specialize=["token_count", "turns"])
def _matmul(
    x: tl.tensor,
    parts: tl.tuple,
    bias: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    token_count: tl.int32,
    turns: tl.int32,
    row_count: tl.int32,
    x_stride: tl.int32,
    out_stride: tl.int32,
    FORMAT: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    gating: tl.tuple = None,
    ACTIVATION: tl.constexpr = None,
) -> None:
    """Split `s` sums `turns` tiles of columns into `partials[s]`, of `[splits, tokens, rows]`,
    or into `out` if it is the only one. One binary does both, so a small weight can test it."""
    program, split, group = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    band_programs = _TOKEN_TILES_TOGETHER * tl.cdiv(row_count, ROWS)
    band_start = program // band_programs * _TOKEN_TILES_TOGETHER
    band_height = tl.minimum(tl.cdiv(token_count, TOKENS) - band_start, _TOKEN_TILES_TOGETHER)
    place = program % band_programs
    tile = place // band_height
    tokens = (band_start + place % band_height) * TOKENS + tl.arange(0, TOKENS)
    rows, real = _own_rows(tile, row_count, gating, ROWS)
    read_rows = (group * row_count + rows).to(tl.int64)
    x_rows = x + tl.minimum(tokens, token_count - 1).to(tl.int64) * x_stride + group * COLUMNS
    end_turn = tl.minimum((split + 1) * turns, tl.cdiv(COLUMNS, DEPTH))
    total = times_matrix(parts, read_rows, x_rows, split * turns, end_turn, FORMAT, COLUMNS, DEPTH)

    if gating is None:  # rows that are known to be consecutive are stored several at a time
        rows = tile * ROWS + tl.arange(0, ROWS)
    inside = real[:, None] & (tokens[None, :] < token_count)
    places, out_rows = (group * row_count + rows)[:, None], tokens.to(tl.int64)[None, :]
    if gating is None and tl.num_programs(1) > 1:
        width = tl.num_programs(2) * row_count
        store(partials + (split * token_count + out_rows) * width + places, total, inside)
    else:
        if bias is not None:
            total += tl.load(bias + read_rows)[:, None]
        store(out + out_rows * out_stride + places, total, inside)
        if gating is not None:
            _activate_pairs(total, tile, row_count, tokens, token_count, gating, ACTIVATION)
