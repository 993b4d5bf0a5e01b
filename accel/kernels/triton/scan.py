"""Mamba-2's scan and the gated delta rule, in one launch.

A program keeps some columns of one head's state in registers for all of a sequence's tokens, so a
state is read once and written once. A prompt goes by chunks, as matrix products. Tokens whose
states may be saved go one by one.
"""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import MIN_DOT_SIZE, cdiv, dot, over, power_of_two, store
from accel.kernels.triton.tunings import Tunings
from accel.spi import L2_NORM_EPS, MOST_DRAFTS, Batch, BoundOp, Device, ScanProblem

_EPS = tl.constexpr(L2_NORM_EPS)
_DRAFTS = tl.constexpr(MOST_DRAFTS)
_LOG_SERIES_REACH = tl.constexpr(0.0625)


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    # Steps are often near 0.001, where adding 1 would lose their low bits.
    series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - small * (0.25 - small * 0.2))))
    return tl.where(x > 0, x, 0.0) + tl.where(small < _LOG_SERIES_REACH, series, tl.log(1 + small))


@triton.jit
def _unit(vectors: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    wide = vectors.to(tl.float32)
    return wide * tl.rsqrt(tl.sum(wide * wide, axis=AXIS, keep_dims=True) + _EPS)


@triton.jit
def _product(left: tl.tensor, right: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    zeros = tl.zeros((left.shape[0], right.shape[1]), tl.float32)
    return dot(left.to(DTYPE), right.to(DTYPE), zeros)


@triton.jit
def _unit_lower_inverse(lower: tl.tensor, LEVELS: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    """The inverse of the identity plus what is below the diagonal, by blocks that double in size.

    A series in the matrix's powers would cancel badly where the keys are alike.
    """
    places = tl.arange(0, lower.shape[0])
    rows, columns = places[:, None], places[None, :]
    # Its highest bit is the size of the blocks that an element joins.
    apart = tl.where(rows > columns, rows ^ columns, 0)
    inverse = tl.where(rows == columns, 1.0, tl.where(apart == 1, -lower, 0.0))
    for level in tl.static_range(1, LEVELS):
        joins = tl.where(apart >> level == 1, lower, 0.0)
        inverse -= _product(_product(inverse, joins, DTYPE), inverse, DTYPE)
    return inverse


@triton.jit(do_not_specialize=["group", "table_width", "step_stride", "beta_stride"])
def _scan(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    step: tl.tensor,
    beta: tl.tensor,
    rates: tl.tensor,
    step_biases: tl.tensor,
    skips: tl.tensor,
    state: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    group: tl.int32,
    table_width: tl.int32,
    query_stride: tl.int32,
    key_stride: tl.int32,
    value_stride: tl.int32,
    step_stride: tl.int32,
    beta_stride: tl.int32,
    out_stride: tl.int32,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    QUERY_SCALE: tl.constexpr,
    PADDED_KEY: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHUNK: tl.constexpr,
    LEVELS: tl.constexpr,
    INVERSE_DTYPE: tl.constexpr,
) -> None:
    """With `beta`, it is the delta rule. `CHUNK` is 0 where every sequence has one token."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    start, stop = tl.load(query_starts + sequence), tl.load(query_starts + sequence + 1)
    dims, columns = tl.arange(0, PADDED_KEY), tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    in_key, in_value = dims < KEY_DIM, columns < VALUE_DIM
    query += head // group * KEY_DIM
    key += head // group * KEY_DIM
    value += head * VALUE_DIM
    out += head * VALUE_DIM
    rate, step_bias = tl.load(rates + head), tl.load(step_biases + head)
    if beta is None:
        skip = tl.load(skips + head)

    slot_size = tl.num_programs(1) * (KEY_DIM * VALUE_DIM)
    cells = (head * KEY_DIM + dims[:, None]) * VALUE_DIM + columns[None, :]
    in_state = in_key[:, None] & in_value[None, :]
    read = tl.load(block_tables + sequence * table_width).to(tl.int64)
    rows_read = tl.where(tl.load(context_lens + sequence) > stop - start, KEY_DIM, 0)
    held = tl.load(state + read * slot_size + cells, in_state & (dims < rows_read)[:, None], 0.0)
    # Where threads outnumber values, several read each: none may see it already replaced.
    tl.debug_barrier()

    first_single = start
    if CHUNK:
        DTYPE: tl.constexpr = out.dtype.element_ty
        first_single = tl.where(stop - start > _DRAFTS + 1, stop - 1, start)
        places = tl.arange(0, CHUNK)
        for first in range(start, first_single, CHUNK):
            tokens = (first + places).to(tl.int64)
            real = tokens < first_single
            rows = tokens[:, None]
            key_mask, value_mask = (
                real[:, None] & in_key[None, :],
                real[:, None] & in_value[None, :],
            )
            queries = tl.load(query + rows * query_stride + dims[None, :], key_mask, other=0.0)
            keys = tl.load(key + rows * key_stride + dims[None, :], key_mask, other=0.0)
            values = tl.load(value + rows * value_stride + columns[None, :], value_mask, other=0.0)
            steps = tl.load(step + tokens * step_stride + head, real, other=0.0).to(tl.float32)
            steps = tl.where(real, _softplus(steps + step_bias), 0.0)
            log_decays = -rate * steps
            # From token j to token i. A difference of running sums would lose small terms to large.
            later = tl.where(places[:, None] > places[None, :], log_decays[:, None], 0.0)
            between = tl.exp(tl.cumsum(later, axis=0))
            between = tl.where(places[:, None] >= places[None, :], between, 0.0)
            from_start = tl.exp(tl.cumsum(log_decays, axis=0))[:, None]
            if beta is None:
                written = steps[:, None] * values.to(tl.float32)
            else:
                queries, keys = _unit(queries, 1).to(DTYPE), _unit(keys, 1).to(DTYPE)
                betas = tl.load(beta + tokens * beta_stride + head, real, other=0.0)
                strengths = tl.sigmoid(betas.to(tl.float32))[:, None]
                # What a token writes depends on what each earlier one wrote: a triangular system.
                mixing = strengths * between * _product(keys, tl.trans(keys), DTYPE)
                news = values.to(tl.float32) - from_start * _product(keys, held, DTYPE)
                unmixing = _unit_lower_inverse(mixing, LEVELS, INVERSE_DTYPE)
                written = _product(unmixing, strengths * news, DTYPE)
            scores = between * _product(queries, tl.trans(keys), DTYPE)
            results = from_start * _product(queries, held, DTYPE) + _product(scores, written, DTYPE)
            if beta is None:
                results += skip * values.to(tl.float32)
            store(out + rows * out_stride + columns[None, :], results * QUERY_SCALE, value_mask)
            written *= tl.exp(tl.sum(later, axis=0))[:, None]
            held = dot(tl.trans(keys), written.to(DTYPE), held * tl.exp(tl.sum(log_decays)))

    for token in range(first_single, stop):
        row = tl.cast(token, tl.int64)
        q = tl.load(query + row * query_stride + dims, in_key, other=0.0).to(tl.float32)
        k = tl.load(key + row * key_stride + dims, in_key, other=0.0).to(tl.float32)
        v = tl.load(value + row * value_stride + columns, in_value, other=0.0).to(tl.float32)
        dt = _softplus(tl.load(step + row * step_stride + head).to(tl.float32) + step_bias)
        held *= tl.exp(-rate * dt)
        if beta is None:
            update = dt * v
        else:
            q, k = _unit(q, 0), _unit(k, 0)
            strength = tl.sigmoid(tl.load(beta + row * beta_stride + head).to(tl.float32))
            update = strength * (v - tl.sum(k[:, None] * held, axis=0))
        held += k[:, None] * update[None, :]
        result = tl.sum(q[:, None] * held, axis=0)
        if beta is None:
            result += skip * v
        store(out + row * out_stride + columns, result * QUERY_SCALE, in_value)
        slot = tl.load(slots + row).to(tl.int64)
        if slot >= 0:
            tl.store(state + slot * slot_size + cells, held, mask=in_state)


def bind(
    tunings: Tunings,
    problem: ScanProblem,
    device: Device,
    log_rate: Tensor,
    step_bias: Tensor,
    skip: Tensor | None,
) -> BoundOp:
    tile = tunings.scan
    rates, step_biases = log_rate.exp().to(device.torch_device), step_bias.to(device.torch_device)
    skips = None if skip is None else skip.to(device.torch_device)
    columns = max(MIN_DOT_SIZE, min(tile.columns, power_of_two(problem.value_dim)))
    constants = {
        "KEY_DIM": problem.key_dim,
        "VALUE_DIM": problem.value_dim,
        "QUERY_SCALE": problem.key_dim**-0.5 if problem.delta_rule else 1.0,
        "PADDED_KEY": max(MIN_DOT_SIZE, power_of_two(problem.key_dim)),
        "COLUMNS": columns,
        "LEVELS": (tile.tokens - 1).bit_length(),
        # No element of the inverse exceeds 1, so it can have float16's three more bits.
        "INVERSE_DTYPE": tl.float32 if problem.dtype == "float32" else tl.float16,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }

    def scan(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        step: Tensor,
        beta: Tensor | None,
        state: Tensor,
        batch: Batch,
        out: Tensor,
    ) -> None:
        tokens, (sequences, table_width) = len(out), batch.block_tables.shape
        if not tokens:
            return
        over(_scan, sequences, problem.heads, cdiv(problem.value_dim, columns))(
            query,
            key,
            value,
            step,
            beta,
            rates,
            step_biases,
            skips,
            state,
            batch.query_starts,
            batch.context_lens,
            batch.block_tables,
            batch.slots,
            out,
            problem.heads // problem.key_heads,
            table_width,
            query.stride(0),
            key.stride(0),
            value.stride(0),
            step.stride(0),
            0 if beta is None else beta.stride(0),
            out.stride(0),
            CHUNK=0 if tokens == sequences else tile.tokens,
            **constants,
        )

    return scan
