"""What the engine hands to bound ops in each step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

#: A kernel bound to one problem and its constants. Its arguments are in the problem's docstring.
BoundOp = Callable[..., object]

#: The slot of a padding token, which is not written to the cache.
NO_SLOT = -1
#: The most draft tokens that a step checks for one sequence.
MOST_DRAFTS = 15


@dataclass(kw_only=True, eq=False)
class Batch:
    """Where a step's tokens stand. Tensors are int32, on the device, and shared by all layers.

    When a step is replayed, the tensors and the host lists are updated in place. Each cache group
    has a `Batch` of its own, with its own `slots` and `block_tables`.

    For an op with recurrent state, a block is one state. A sequence starts from the state in
    `block_tables[s, 0]`, or from zeros if its context is no more than its tokens in this step. The
    state after a token goes to that token's slot. A sequence's last token has one; the others have
    `NO_SLOT`, unless they are at most `MOST_DRAFTS`. A sequence may write the slot that it reads.
    """

    #: `[tokens]`: each token's row of the rotary table. Attention goes by `context_lens` instead.
    positions: Tensor
    #: `[tokens]`: `block * block_size + offset`, or `NO_SLOT`.
    slots: Tensor
    #: `[sequences + 1]`: sequence `s` has the tokens from `query_starts[s]` to the next entry.
    query_starts: Tensor
    #: `[sequences]`: tokens in the cache, this step's included; 0 for a padding sequence.
    context_lens: Tensor
    #: `[sequences, width]`, contiguous. Entries past a context are valid but arbitrary blocks.
    block_tables: Tensor
    #: Copies that cost no sync to read. A kernel that reads them is not `capturable`.
    host_query_starts: Sequence[int]
    host_context_lens: Sequence[int]


@dataclass(kw_only=True, eq=False)
class Sampling:
    """How to choose each row's token. Tensors are `[rows]`, on the device."""

    #: float32; 0 is greedy.
    temperature: Tensor
    #: float32 in (0, 1].
    top_p: Tensor
    #: int32 from 1 to the size of the vocabulary.
    top_k: Tensor
    #: float32 in [0, 1). Drawn on the host, so that a seed means the same on every device.
    uniform: Tensor
    #: Every temperature is 0.
    all_greedy: bool
    #: Some row's top-k or top-p leaves tokens out.
    any_truncated: bool


@dataclass(kw_only=True, eq=False)
class Adjustments:
    """What changes each row's logits before a token is chosen. Tensors are on the device.

    A set of tokens is uint8 `[rows, ceil(vocab_size / 8)]`, with token `t` in bit `t % 8` of byte
    `t // 8`; both sets have the same strides. A row that is said to be unused may hold anything.
    """

    #: float32 `[rows]`: kept tokens that are under this share of the likeliest one are dropped.
    min_p: Tensor
    #: float32 `[rows]`: divides the logits of the `repeated` set, or multiplies negative ones.
    #: Where it is 1, that set is unused.
    repetition_penalty: Tensor
    repeated: Tensor
    #: int32 `[rows]`: where it is 0 the row of `bias`, float32 `[rows, vocab_size]`, is unused.
    biased: Tensor
    bias: Tensor
    #: int32 `[rows]`: where it is not 0, only the `allowed` set can be chosen.
    masked: Tensor
    allowed: Tensor


class Call(NamedTuple):
    """One bound op with its arguments. A step is a list of these, and nothing else."""

    op: BoundOp
    args: tuple[Any, ...]


#: The calls that a bound op's `fuse` is shown.
MOST_FUSED = 4


class Fusion(NamedTuple):
    """One function that does the work of several consecutive calls, in a recorded step.

    A bound op may have a method `fuse(calls)`, which returns this or None. The first of `calls` is
    its own. It may join calls whose arguments are all float matrices or None, and has to write
    everything that they do. It is used only if it gives their results, and `run` is recorded.
    """

    calls: int
    run: Callable[[], object]
    #: Equal for fusions that launch the same code, of which only one in a step is checked.
    key: Hashable


def prepare_calls(calls: Iterable[Call]) -> list[Call]:
    """What has to run once before these calls, outside any recording.

    A bound op that takes a `Batch` may have a method `prepare(batch)`. It runs on the host once a
    step, however many layers use the op, and may read the host lists. It is where a kernel plans
    its work, into tensors that never move.
    """
    pairs = (
        Call(prepare, (argument,))
        for op, arguments in calls
        if (prepare := getattr(op, "prepare", None))
        for argument in arguments
        if isinstance(argument, Batch)
    )
    return list(dict.fromkeys(pairs))


def run_calls(calls: Iterable[Call]) -> None:
    for op, args in calls:
        op(*args)
