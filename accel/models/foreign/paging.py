"""Finds out whether a transformers model can run on packed sequences, over a paged cache."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from accel.models.foreign.interfaces import Halves, MaskRule, attending, use_attention
from accel.models.foreign.layout import AttentionCall

#: Masks are compared with ours this far into a sequence, at most.
_LONGEST_MASK = 2**20
#: These kinds of RoPE choose their angles by the longest sequence of the batch.
_BATCH_WIDE_ROPES = ("dynamic", "longrope")
#: Layers that spare the trial, which is slow for them.
_RECURRENT = frozenset(("linear_attention", "mamba", "conv", "hybrid"))
#: Of the largest hidden value. The two runs differ only in the order of their rows.
_TOLERANCE = 1e-4


class _Unpageable(Exception):
    """Completes the sentence "It takes one sequence at a time, since"."""


def try_paging(
    model: Any, halves: Halves, token_ids: Tensor, positions: int
) -> tuple[tuple[AttentionCall, ...], str | None]:
    """Its calls of the attention interface; or else none, and why it cannot be paged."""
    try:
        return _calls(model, halves, token_ids, min(positions, _LONGEST_MASK)), None
    except _Unpageable as obstacle:
        return (), str(obstacle)
    except Exception as error:
        return (), f"its attention is not that of transformers' interface ({type(error).__name__})"


def _calls(
    model: Any, halves: Halves, token_ids: Tensor, positions: int
) -> tuple[AttentionCall, ...]:
    if set(getattr(model.config.get_text_config(), "layer_types", None) or ()) & _RECURRENT:
        raise _Unpageable("it keeps a recurrent state")
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
            if kind in _BATCH_WIDE_ROPES:
                raise _Unpageable(f"its {kind} RoPE depends on the other sequences of a batch")

    names = {module: name for name, module in model.named_modules()}
    window_of = functools.cache(functools.partial(_window, positions))
    calls: list[AttentionCall] = []

    def note(
        module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
    ) -> Tensor:
        name, mask = names[module], rest[0] if rest else options.pop("attention_mask", None)
        options.pop("position_ids", None)
        options.pop("cache_position", None)
        if extra := [option for option, each in options.items() if isinstance(each, Tensor)]:
            raise _Unpageable(f"{name} passes {extra[0]} to its attention")
        if any(each.shape[::2] != (1, len(token_ids)) for each in (query, key, value)):
            raise _Unpageable(f"{name} attends to more than the sequence's tokens")
        if not isinstance(mask, MaskRule) or (window := window_of(mask)) is None:
            raise _Unpageable(f"the mask of {name} is neither causal nor a sliding window")
        scale = options.get("scaling")
        call = AttentionCall(
            name,
            heads=query.shape[1],
            kv_heads=key.shape[1],
            head_dim=max(key.shape[-1], value.shape[-1]),
            scale=query.shape[-1] ** -0.5 if scale is None else float(scale),
            window=window if window < positions else None,
            soft_cap=options.get("softcap"),
        )
        calls.append(call)
        return _own_token(module, query, key, value)

    # With attention cut off, a token's state may follow from nothing but its id and position.
    use_attention(model)
    with attending(note):
        in_order, _ = halves.body(token_ids, use_cache=False)
    if not calls:
        raise _Unpageable("it does not use transformers' attention interface")
    order = torch.arange(len(token_ids)).flip(0).roll(2)
    with attending(_own_token):
        shuffled, _ = halves.body(token_ids[order], position_ids=order[None], use_cache=False)
    if not (shuffled - in_order[order]).abs().max() <= _TOLERANCE * in_order.abs().max():
        raise _Unpageable("it mixes tokens outside attention, or counts their positions itself")
    return tuple(calls)


def _own_token(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *mask: Any, **options: Any
) -> Tensor:
    """In the place of attention: each token's own query, key and value, added up."""
    group, padding = query.shape[1] // key.shape[1], (0, value.shape[-1] - key.shape[-1])
    shared = (functional.pad(key, padding) + value).repeat_interleave(group, dim=1)
    return (functional.pad(query, padding) + shared).transpose(1, 2).contiguous()


def _window(positions: int, mask: MaskRule) -> int | None:
    """How many keys a query sees at most, if those are always the latest."""
    zero, keys = torch.tensor(0), torch.arange(positions)
    queries = torch.tensor([positions - 1, positions - 2, positions // 2 + 1, 1, 0])[:, None]
    seen = mask.sees(zero, zero, queries, keys).expand(len(queries), positions)
    window = int(seen[0].sum())
    return window if seen.equal((keys <= queries) & (keys > queries - window)) else None
