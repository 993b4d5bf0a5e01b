"""Deals attention's work out to programs, on the device, from the lengths of the sequences.

An item is one tile of a sequence's queries with one split of its keys. A sequence with few tokens,
which decodes or checks drafts, has too few tiles to fill a GPU. It gets splits in proportion to its
share of all the keys, so that one long sequence does not hold up a batch of short ones.
"""

from __future__ import annotations

import triton
import triton.language as tl

from accel.spi import MOST_DRAFTS

#: The most tokens of a sequence whose keys may be split.
FEW_TOKENS = MOST_DRAFTS + 1
MOST_SPLITS = 32
_FEW_TOKENS = tl.constexpr(FEW_TOKENS)
_MOST_SPLITS = tl.constexpr(MOST_SPLITS)
#: Sequences that are looked at together.
_STEP = tl.constexpr(128)


@triton.jit
def _sizes(
    batch: tl.tuple, first: tl.tensor, TOKENS: tl.constexpr, KEYS: tl.constexpr, FEW: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Some sequences' tiles, and the turns of the keys that each sees.

    `batch` has the query starts, the context lengths, their number and the window. Only sequences
    with few tokens have tiles, or without `FEW` only the others.
    """
    sequences = first + tl.arange(0, _STEP)
    real = sequences < batch[2]
    starts = batch[0] + sequences
    tokens = tl.load(starts + 1, mask=real, other=0) - tl.load(starts, mask=real, other=0)
    keys = tl.minimum(tl.load(batch[1] + sequences, mask=real, other=0), batch[3])
    tiles = tl.where((tokens <= _FEW_TOKENS) == FEW, tl.cdiv(tokens, TOKENS), 0)
    return tiles, tl.cdiv(keys, KEYS)


@triton.jit
def _splits(turns: tl.tensor, span: tl.tensor, FEW: tl.constexpr) -> tl.tensor:
    if FEW:
        splits = tl.minimum(tl.maximum(tl.cdiv(turns, span), 1), _MOST_SPLITS)
    else:
        splits = tl.full(turns.shape, 1, tl.int32)
    return splits


@triton.jit
def count_items(
    batch: tl.tuple, shares: tl.tensor, TOKENS: tl.constexpr, KEYS: tl.constexpr, FEW: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The items, and the turns of a split: one of so many shares of all the work.

    Sequences that are split have fewer than `2 * shares` items between them.
    """
    span, items = shares * 0, shares * 0
    if FEW:
        for first in range(0, batch[2], _STEP):
            tiles, turns = _sizes(batch, first, TOKENS, KEYS, FEW)
            span += tl.sum(tiles * turns)
        span = tl.maximum(tl.cdiv(span, shares), 1)
    for first in range(0, batch[2], _STEP):
        tiles, turns = _sizes(batch, first, TOKENS, KEYS, FEW)
        items += tl.sum(tiles * _splits(turns, span, FEW))
    return items, span


@triton.jit
def find_item(
    batch: tl.tuple,
    item: tl.tensor,
    span: tl.tensor,
    TOKENS: tl.constexpr,
    KEYS: tl.constexpr,
    FEW: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """An item's sequence, its place among that one's items, the sequence's splits, and the items
    of the earlier sequences that are split."""
    sequence, passed, before, partials = item * 0, item * 0, item * 0, item * 0
    for first in range(0, batch[2], _STEP):
        tiles, turns = _sizes(batch, first, TOKENS, KEYS, FEW)
        splits = _splits(turns, span, FEW)
        items = tiles * splits
        earlier = passed + tl.cumsum(items, axis=0) <= item
        sequence += tl.sum(earlier.to(tl.int32))
        before += tl.sum(tl.where(earlier, items, 0))
        partials += tl.sum(tl.where(earlier & (splits > 1), items, 0))
        passed += tl.sum(items)
    keys = tl.minimum(tl.load(batch[1] + sequence), batch[3])
    return sequence, item - before, _splits(tl.cdiv(keys, KEYS), span, FEW), partials


@triton.jit
def token_context(
    query_starts: tl.tensor, context_lens: tl.tensor, sequence_count: tl.tensor, token: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A token's sequence, and how many of its tokens it sees."""
    low, high = sequence_count * 0, sequence_count
    while high - low > 1:
        middle = (low + high) // 2
        reached = tl.load(query_starts + middle) <= token
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    later = tl.load(query_starts + low + 1) - 1 - token
    return low.to(tl.int64), tl.maximum(tl.load(context_lens + low) - later, 0)
