"""The concrete problems that kernels are asked about, one record for each op.

A problem's docstring is its op's contract. `bind` lists what a kernel receives at load, after the
problem and the device; constants arrive on the host. `call` lists what the bound op receives in
each step. An op writes into the tensors that it is given and returns nothing. Tensors are
contiguous in their last dimension, rows may be strided, and there may be no rows at all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What every op's problem has."""

    op: ClassVar[str]
    #: The dtype of activations, in and out.
    dtype: str

    @property
    def features(self) -> frozenset[str]:
        """What this problem needs beyond the op's plain form.

        A field that is added later shows up here whenever it changes the arithmetic, so that a
        kernel written before it existed refuses the problem and never ignores the field.
        """
        return frozenset()


@dataclass(frozen=True, kw_only=True)
class EmbeddingProblem(Problem):
    """Look up rows of a weight.

    bind: `weight`, a `Weight` of `[vocab_size, width]`.
    call: `token_ids` int32 `[tokens]`, `out [tokens, width]`.
    """

    op = "embedding"
    format: str
    vocab_size: int
    width: int


@dataclass(frozen=True, kw_only=True)
class LinearProblem(Problem):
    """`out = x @ weight.T + bias`. Low-bit kernels may round `x` to 8 bits in blocks of 32.

    bind: `weight`, a `Weight` of `[out_features, in_features]`; `bias`, float32 or None.
    call: `x [tokens, in_features]`, `out [tokens, out_features]`.
    """

    op = "linear"
    format: str
    in_features: int
    out_features: int
    bias: bool = False

    @property
    def features(self) -> frozenset[str]:
        return frozenset({"bias"} if self.bias else ())


@dataclass(frozen=True, kw_only=True)
class NormProblem(Problem):
    """`x += addend` in place, if there is one; then `out = x / rms(x) * scale`.

    bind: `scale`, float32 `[width]`.
    call: `x`, `addend` or None, `out`, each `[tokens, width]`.
    """

    op = "norm"
    width: int
    eps: float


@dataclass(frozen=True, kw_only=True)
class ActivationProblem(Problem):
    """`out = silu(gate) * up`.

    bind: nothing.
    call: `gate_up [tokens, 2 * width]`, the gate first; `out [tokens, width]`.
    """

    op = "activation"
    width: int


@dataclass(frozen=True, kw_only=True)
class PagedProblem(Problem):
    """What the ops that touch the KV cache share.

    The key and value caches are contiguous `[blocks, kv_heads, block_size, head_dim]`. Slots that
    were never written may hold anything, NaN included.
    """

    heads: int
    kv_heads: int
    head_dim: int
    block_size: int
    cache_dtype: str


@dataclass(frozen=True, kw_only=True)
class RotaryProblem(PagedProblem):
    """Rotate `query` in place; write the rotated `key` and the `value` to `batch.slots`.

    Element `i` of a head pairs with element `i + head_dim / 2`. `key` and `value` stay as they
    are. Values beyond the cache dtype's range are stored as its largest finite value.

    bind: `table`, float32 `[positions, head_dim]`: the cosines, then the sines. Every layer is
        served by one bound op.
    call: `query [tokens, heads, head_dim]`, `key` and `value [tokens, kv_heads, head_dim]`, each
        strided between tokens only; `key_cache`, `value_cache`, `batch`.
    """

    op = "rotary"


@dataclass(frozen=True, kw_only=True)
class AttentionProblem(PagedProblem):
    """Causal grouped-query attention over the cache, which already holds this step's tokens.

    A sequence's queries are the last of its `context_lens` tokens. A padding sequence, whose
    context is empty, gets zeros.

    bind: nothing. Every layer is served by one bound op.
    call: `query [tokens, heads, head_dim]`, strided between tokens only; `key_cache`,
        `value_cache`, `batch`, `out` shaped like `query`.
    """

    op = "attention"
    scale: float


@dataclass(frozen=True, kw_only=True)
class SampleProblem(Problem):
    """Choose a token for each row of logits, which stay as they are.

    At temperature 0 it is the first of the largest logits. Otherwise the probabilities are
    `softmax(logits / temperature)`. Top-k keeps the tokens at least as likely as the k-th. Top-p
    then keeps those of them whose strictly likelier tokens make up less than `top_p` of what top-k
    kept. The choice is the first kept token, in vocabulary order, at which the running sum passes
    `uniform` times the total. Ties are kept together, so a kernel needs no sort.

    bind: nothing.
    call: `logits [rows, vocab_size]`, `sampling`, `out` int32 `[rows]`.
    """

    op = "sample"
    vocab_size: int
