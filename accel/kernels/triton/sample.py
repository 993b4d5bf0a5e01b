"""Chooses each row's token in three launches, with no sort, and with sums in a fixed order.

A row is cut into slices. `_survey` finds their largest logits. `_weigh` adds up their weights, and
lists those that top-k and top-p could keep, which are usually few. `_choose` finds the least
weight to keep by bisection over those lists, then the slice that the draw falls in, then the token.
A weight is a probability over that of the likeliest token.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two
from accel.kernels.triton.tunings import Tunings
from accel.spi import Adjustments, BoundOp, Device, SampleProblem, Sampling

SLICE_TOKENS = 4096
#: Any vocabulary of up to this many slices takes the same binaries.
LEAST_SLICES = 64
_WARPS = 8
_SLICE = tl.constexpr(SLICE_TOKENS)
#: A slice reports the largest logit of each of this many groups of its tokens.
_GROUPS = tl.constexpr(16)
#: The entries of each slice's list that are read at a time.
_LIST_STEP = tl.constexpr(64)
_LARGEST = tl.constexpr(torch.finfo(torch.float32).max)
#: Floats that are not negative are in the order of their bits. These are those of 1.
_ONE_BITS = tl.constexpr(0x3F800000)
_SIZES = ["vocab_size", "bits_stride", "bias_stride"]
_ROW_VALUES = ["temperature", "top_p", "top_k", "uniform", "out", "finite"]


@triton.jit
def _bit(bits: tl.tensor, tokens: tl.tensor, inside: tl.tensor) -> tl.tensor:
    byte = tl.load(bits + tokens // 8, mask=inside, other=0).to(tl.int32)
    return (byte >> (tokens % 8)) & 1 != 0


@triton.jit
def _scores(
    logits: tl.tensor,
    rules: tl.tuple,
    row: tl.tensor,
    tokens: tl.tensor,
    vocab_size: tl.tensor,
    bits_stride: tl.tensor,
    bias_stride: tl.tensor,
) -> tl.tensor:
    """Some of a row's logits after its adjustments. `rules` are the tensors of `Adjustments`."""
    inside = tokens < vocab_size
    scores = tl.load(logits + tokens, mask=inside, other=0.0).to(tl.float32)
    if rules is not None:
        _, penalties, repeated, biased, bias, masked, allowed = rules
        penalty = tl.load(penalties + row)
        if penalty != 1.0:
            penalized = tl.where(scores > 0, scores / penalty, scores * penalty)
            scores = tl.where(_bit(repeated + row * bits_stride, tokens, inside), penalized, scores)
        if tl.load(biased + row) != 0:
            scores += tl.load(bias + row * bias_stride + tokens, mask=inside, other=0.0)
        scores = tl.minimum(tl.maximum(scores, -_LARGEST), _LARGEST)
        if tl.load(masked + row) != 0:
            inside &= _bit(allowed + row * bits_stride, tokens, inside)
    return tl.where(inside, scores, -float("inf"))


@triton.jit
def _weights(scores: tl.tensor, best: tl.tensor, temperature: tl.tensor) -> tl.tensor:
    return tl.exp((scores - best) / temperature)


@triton.jit
def _as_float(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _group_maxima(
    maxima: tl.tensor, row: tl.tensor, slices: tl.tensor, SLICES: tl.constexpr
) -> tl.tensor:
    groups = tl.arange(0, SLICES * _GROUPS)
    own = maxima + row * slices * _GROUPS + groups
    return tl.load(own, mask=groups < slices * _GROUPS, other=-float("inf"))


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=_SIZES)
def _survey(
    logits: tl.tensor,
    rules: tl.tuple,
    maxima: tl.tensor,
    firsts: tl.tensor,
    flaws: tl.tensor,
    logits_stride: tl.int32,
    vocab_size: tl.int32,
    bits_stride: tl.int32,
    bias_stride: tl.int32,
) -> None:
    """A slice's group maxima, its first best token, and whether a logit is not finite."""
    row, tokens = tl.program_id(0).to(tl.int64), tl.program_id(1) * _SLICE + tl.arange(0, _SLICE)
    place, own = row * tl.num_programs(1) + tl.program_id(1), logits + row * logits_stride
    scores = _scores(own, rules, row, tokens, vocab_size, bits_stride, bias_stride)
    # Likely tokens have neighbouring ids, so neighbours go to different groups.
    groups = tl.max(tl.reshape(scores, (_SLICE // _GROUPS, _GROUPS)), axis=0)
    tl.store(maxima + place * _GROUPS + tl.arange(0, _GROUPS), groups)
    tl.store(firsts + place, tl.min(tl.where(scores == tl.max(groups), tokens, vocab_size - 1)))
    raw = tl.load(own + tokens, mask=tokens < vocab_size, other=0.0).to(tl.float32)
    tl.store(flaws + place, tl.max(tl.where(tl.abs(raw) <= _LARGEST, 0, 1)))


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=_SIZES + _ROW_VALUES)
def _weigh(
    logits: tl.tensor,
    rules: tl.tuple,
    temperature: tl.tensor,
    top_p: tl.tensor,
    top_k: tl.tensor,
    maxima: tl.tensor,
    sums: tl.tensor,
    counts: tl.tensor,
    lists: tl.tensor,
    logits_stride: tl.int32,
    vocab_size: tl.int32,
    bits_stride: tl.int32,
    bias_stride: tl.int32,
    SLICES: tl.constexpr,
) -> None:
    """Without top-k and top-p, a slice's sum is that of its kept weights. Otherwise it is that of
    all of them, and those that may be kept are listed."""
    row, tokens = tl.program_id(0).to(tl.int64), tl.program_id(1) * _SLICE + tl.arange(0, _SLICE)
    heat, share, count = tl.load(temperature + row), tl.load(top_p + row), tl.load(top_k + row)
    if heat == 0:
        return
    place, own = row * tl.num_programs(1) + tl.program_id(1), logits + row * logits_stride
    groups = _group_maxima(maxima, row, tl.num_programs(1), SLICES)
    best = tl.max(groups)
    scores = _scores(own, rules, row, tokens, vocab_size, bits_stride, bias_stride)
    weights = _weights(scores, best, heat)
    if (share < 1) | (count < vocab_size):
        # All the weights below this add up to less than top-p leaves out.
        floor = (1 - share) / vocab_size
        if count < vocab_size:
            # The k-th likeliest token is at least as likely as the k-th of the groups' best.
            leaders, low, high = _weights(groups, best, heat), count * 0, count * 0 + _ONE_BITS
            while low < high:
                middle = high - (high - low) // 2
                enough = tl.sum((leaders >= _as_float(middle)).to(tl.int32)) >= count
                low, high = tl.where(enough, middle, low), tl.where(enough, high, middle - 1)
            floor = _as_float(low)
        listed = (weights >= floor) & (weights > 0)
        ends = tl.cumsum(listed.to(tl.int32), axis=0)
        tl.store(lists + place * _SLICE + ends - 1, weights, mask=listed)
        tl.store(counts + place, tl.max(ends))
    elif rules is not None:
        weights = tl.where(weights >= tl.load(rules[0] + row), weights, 0.0)
    tl.store(sums + place, tl.sum(weights))


@triton.jit
def _from_lists(
    lists: tl.tensor, counts: tl.tensor, longest: tl.tensor, least: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    """`[slices, step]`: partial sums of the listed weights from `least` up, or their numbers."""
    totals = tl.zeros((counts.shape[0], _LIST_STEP), tl.float32)
    for first in range(0, longest, _LIST_STEP):
        entries = first + tl.arange(0, _LIST_STEP)[None, :]
        weights = tl.load(lists[:, None] + entries, mask=entries < counts[:, None], other=-1.0)
        totals += tl.where(weights >= least, 1.0 if COUNT else weights, 0.0)
    return totals


@triton.jit
def _least_kept(
    lists: tl.tensor,
    counts: tl.tensor,
    longest: tl.tensor,
    floor: tl.tensor,
    wanted: tl.tensor,
    COUNT: tl.constexpr,
) -> tl.tensor:
    """The largest weight, from `floor` up, at which `_from_lists` still reaches `wanted`."""
    low = floor.to(tl.int32, bitcast=True)
    high = low * 0 + _ONE_BITS
    while low < high:
        middle = high - (high - low) // 2
        enough = tl.sum(_from_lists(lists, counts, longest, _as_float(middle), COUNT)) >= wanted
        low, high = tl.where(enough, middle, low), tl.where(enough, high, middle - 1)
    return _as_float(low)


@triton.jit
def _passing(weights: tl.tensor, places: tl.tensor, target: tl.tensor) -> tl.tensor:
    """The first place with a weight at which the running sum passes the target. If rounding has
    left none, it is the last with a weight, or -1."""
    last = tl.max(tl.where(weights > 0, places, -1))
    return tl.min(tl.where((tl.cumsum(weights, axis=0) > target) & (weights > 0), places, last))


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=_SIZES + _ROW_VALUES)
def _choose(
    logits: tl.tensor,
    rules: tl.tuple,
    temperature: tl.tensor,
    top_p: tl.tensor,
    top_k: tl.tensor,
    uniform: tl.tensor,
    maxima: tl.tensor,
    firsts: tl.tensor,
    flaws: tl.tensor,
    sums: tl.tensor,
    counts: tl.tensor,
    lists: tl.tensor,
    out: tl.tensor,
    finite: tl.tensor,
    logits_stride: tl.int32,
    vocab_size: tl.int32,
    bits_stride: tl.int32,
    bias_stride: tl.int32,
    SLICES: tl.constexpr,
) -> None:
    row, each = tl.program_id(0).to(tl.int64), tl.arange(0, SLICES)
    slices = tl.cdiv(vocab_size, _SLICE)
    places, real = row * slices + each, each < slices
    if finite is not None:
        tl.store(finite + row, 1 - tl.max(tl.load(flaws + places, mask=real, other=0)))
    groups = tl.reshape(_group_maxima(maxima, row, slices, SLICES), (SLICES, _GROUPS))
    best, leaders = tl.max(groups), tl.max(groups, axis=1)
    token = tl.min(tl.load(firsts + places, mask=real & (leaders == best), other=vocab_size - 1))

    heat, share, count = tl.load(temperature + row), tl.load(top_p + row), tl.load(top_k + row)
    if heat != 0:
        totals = tl.load(sums + places, mask=real, other=0.0)
        least = heat * 0 if rules is None else tl.load(rules[0] + row)
        if (share < 1) | (count < vocab_size):
            own, lengths = lists + places * _SLICE, tl.load(counts + places, mask=real, other=0)
            longest, cut, total = tl.max(lengths), heat * 0, tl.sum(totals)
            if count < vocab_size:
                cut = _least_kept(own, lengths, longest, cut, count.to(tl.float32), True)
                total = tl.sum(_from_lists(own, lengths, longest, cut, False))
            else:
                cut = (1 - share) / vocab_size
            if share < 1:
                cut = _least_kept(own, lengths, longest, cut, share * total, False)
            least = tl.maximum(least, cut)
            totals = tl.sum(_from_lists(own, lengths, longest, least, False), axis=1)

        target = tl.load(uniform + row) * tl.sum(totals)
        chosen = tl.maximum(_passing(totals, each, target), 0)
        target -= tl.sum(tl.where(each < chosen, totals, 0.0))
        tokens, start = chosen * _SLICE + tl.arange(0, _SLICE), logits + row * logits_stride
        scores = _scores(start, rules, row, tokens, vocab_size, bits_stride, bias_stride)
        weights = _weights(scores, best, heat)
        drawn = _passing(tl.where(weights >= least, weights, 0.0), tokens, target)
        token = tl.where(drawn < 0, token, drawn)
    tl.store(out + row, token)


def bind(tunings: Tunings, problem: SampleProblem, device: Device) -> BoundOp:
    slices = cdiv(problem.vocab_size, SLICE_TOKENS)
    padded = max(LEAST_SLICES, power_of_two(slices))
    warps = _WARPS * tunings.warps_factor

    def adjusted(
        logits: Tensor,
        sampling: Sampling,
        adjustments: Adjustments | None,
        out: Tensor,
        finite: Tensor | None,
    ) -> None:
        if not (rows := len(logits)):
            return
        rules, strides = None, (0, 0)
        if adjustments:
            rules = tuple(vars(adjustments).values())
            strides = adjustments.allowed.stride(0), adjustments.bias.stride(0)
        sizes = logits.stride(0), problem.vocab_size, *strides
        firsts, flaws, counts = (out.new_empty(rows, slices) for _ in range(3))
        maxima, sums, lists = (
            sampling.uniform.new_empty(rows, slices, size)
            for size in (_GROUPS.value, 1, SLICE_TOKENS)
        )
        how = logits, rules, sampling.temperature, sampling.top_p, sampling.top_k
        over(_survey, rows, slices)(logits, rules, maxima, firsts, flaws, *sizes, num_warps=warps)
        over(_weigh, rows, slices)(
            *how, maxima, sums, counts, lists, *sizes, padded, num_warps=warps
        )
        found = maxima, firsts, flaws, sums, counts, lists
        over(_choose, rows)(
            *how, sampling.uniform, *found, out, finite, *sizes, padded, num_warps=warps
        )

    if problem.adjusts:
        return adjusted
    return lambda logits, sampling, out: adjusted(logits, sampling, None, out, None)
