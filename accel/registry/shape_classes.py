"""The classes of steps for each of which autotuning picks one kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

#: Up to this many tokens a step takes the host longer to launch than a large GPU to run.
_SHORT_STEP = 512
#: The host's time for one layer's launches, which a step pays unless a graph holds it.
_EAGER_LAYER_S = 3e-4


@dataclass(frozen=True, kw_only=True)
class ShapeClass:
    """Steps that one kernel serves."""

    name: str
    #: Whether a call with these arguments is of this class, if it is of no earlier one.
    holds: Callable[..., bool]
    #: The query lengths of the step that is timed, and the tokens before each.
    timed: tuple[int, ...]
    past_len: int = 0
    #: Those of a small such step, on which the winner is held to the reference.
    checked: tuple[int, ...]
    #: Decode steps fall in it, and are recorded where the backend can do that.
    decodes: bool = True
    #: Its steps have more tokens than this.
    beyond: int = 0
    #: What a kernel that would keep its steps out of graphs has to make up for.
    eager_seconds: float = 0.0


def _tokens_from(least: int, most: int) -> ShapeClass:
    return ShapeClass(
        name="1 token" if most == 1 else f"up to {most} tokens",
        holds=lambda x, out: len(x) <= most,
        timed=(most,),
        checked=(least,),
        beyond=least - 1,
    )


#: By op. The last class of each holds whatever is left.
SHAPE_CLASSES: Mapping[str, Sequence[ShapeClass]] = {
    "linear": (
        _tokens_from(1, 1),
        _tokens_from(2, 4),
        _tokens_from(5, 16),
        _tokens_from(17, 32),
        _tokens_from(33, 64),
        _tokens_from(65, 128),
        _tokens_from(129, 256),
        ShapeClass(
            name="more tokens",
            holds=lambda x, out: True,
            timed=(1024,),
            checked=(257,),
            decodes=False,
            beyond=256,
        ),
    ),
    "experts": (
        ShapeClass(
            name="up to 16 tokens", holds=lambda x, *_: len(x) <= 16, timed=(4,), checked=(1,)
        ),
        ShapeClass(
            name="up to 128 tokens",
            holds=lambda x, *_: len(x) <= 128,
            timed=(64,),
            checked=(17,),
            beyond=16,
        ),
        ShapeClass(
            name="more tokens",
            holds=lambda *arguments: True,
            timed=(1024,),
            checked=(129,),
            decodes=False,
            beyond=128,
        ),
    ),
    "attention": (
        ShapeClass(
            name="decode",
            holds=lambda query, keys, values, batch, *_: len(query) == len(batch.context_lens),
            timed=(1,) * 8,
            past_len=512,
            checked=(1, 1),
        ),
        ShapeClass(
            name="short prompts",
            holds=lambda query, *_: len(query) <= _SHORT_STEP,
            timed=(1,) * 8 + (128,) * 3,
            past_len=512,
            checked=(1, 19, 2),
            decodes=False,
            eager_seconds=_EAGER_LAYER_S,
        ),
        ShapeClass(
            name="one prompt",
            holds=lambda query, keys, values, batch, *_: len(batch.context_lens) == 1,
            timed=(1024,),
            checked=(70,),
            decodes=False,
            beyond=_SHORT_STEP,
        ),
        ShapeClass(
            name="mixed",
            holds=lambda *arguments: True,
            timed=(1,) * 8 + (512,) * 2,
            past_len=512,
            checked=(1, 70, 2),
            decodes=False,
            beyond=_SHORT_STEP,
        ),
    ),
}
