"""The concrete problems that kernels are asked about, one record for each op.

A problem's docstring is its op's contract. `bind` lists what a kernel receives at load, after the
problem and the device; constants arrive on the host. `call` lists what the bound op receives in
each step. An op writes into the tensors that it is given and returns nothing. Tensors are
contiguous in their last dimension, rows may be strided, and there may be no rows at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from torch import Tensor

    from accel.spi.weights import Weight

#: The dtype of an 8-bit KV cache.
FP8_CACHE = "float8_e4m3fn"
#: Tokens in one block of the engine's KV cache.
KV_BLOCK_SIZE = 32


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


def _named(wanted: Mapping[str, object]) -> frozenset[str]:
    return frozenset(name for name, value in wanted.items() if value)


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
    #: Feature `scale`: the rows are multiplied by it.
    scale: float = 1.0

    @property
    def features(self) -> frozenset[str]:
        return _named({"scale": self.scale != 1})


@dataclass(frozen=True, kw_only=True)
class LinearProblem(Problem):
    """`out = x @ weight.T + bias`. Low-bit kernels may round `x` to 8 bits in blocks of 32.

    bind: `weight`, a `Weight` of `[out_features, in_features]`; `bias`, float32 or None.
    call: `x [tokens, in_features]`, `out [tokens, out_features]`.

    A bound op may have a method `portable()` that undoes its repack and returns the `Weight`.
    `optimize_model` then keeps no second copy for the model's state dict. It may also have
    `product(x)`, a shortcut for eager callers: `x` has any leading dimensions, and the result is a
    new tensor, or None for an `x` that needs the usual call.
    """

    op = "linear"
    format: str
    in_features: int
    out_features: int
    #: Feature `bias`.
    bias: bool = False
    #: Feature `grouped`: this many products side by side, in a dense format and without a bias.
    #: The weight is `[groups * out_features, in_features]`, and `x` and `out` are `groups` times
    #: as wide; each stretch of `x` meets its own rows of the weight.
    groups: int = 1
    #: With `bf16` weights, a kernel may round a float32 `x` to bfloat16. It need not.
    may_round_x: bool = False

    @property
    def features(self) -> frozenset[str]:
        return _named({"bias": self.bias, "grouped": self.groups > 1})


@dataclass(frozen=True, kw_only=True)
class GatherProblem(Problem):
    """`out[:, j] = x[:, columns[j]]`, and 0 where `columns[j]` is -1.

    It comes before a product whose weight has its columns reordered or padded.

    bind: `columns`, int32 `[out_features]`.
    call: `x [tokens, in_features]`, `out [tokens, out_features]`.
    """

    op = "gather"
    in_features: int
    out_features: int


@dataclass(frozen=True, kw_only=True)
class NormProblem(Problem):
    """`x += addend` in place, if there is one; then `out = x / rms(x) * scale`.

    bind: `scale`, float32 `[width]`.
    call: `x`, `addend` or None, `out`, each `[tokens, width]`. Without an addend, `out` may be `x`.
    """

    op = "norm"
    width: int
    eps: float
    #: Feature `layer-norm`: the mean is taken off first, and `bind` also receives `shift`, shaped
    #: like `scale`, which is added last.
    centered: bool = False
    #: Feature `grouped`: tensors and `scale` are `groups` times as wide, and each stretch of
    #: `width` is normalised alone.
    groups: int = 1

    @property
    def features(self) -> frozenset[str]:
        return _named({"layer-norm": self.centered, "grouped": self.groups > 1})


@dataclass(frozen=True, kw_only=True)
class ActivationProblem(Problem):
    """`out = function(gate) * up`.

    bind: nothing.
    call: `gate_up [tokens, 2 * width]`, the gate first; `out [tokens, width]`.
    """

    op = "activation"
    width: int
    #: `silu`, or a feature of the same name: `gelu` (exact), `gelu-tanh`, `squared-relu`,
    #: `soft-cap`, which is `cap * tanh(x / cap)`, or `clamped-swiglu`. In that, `x` is
    #: `min(gate, cap)` and the function `x * sigmoid(slope * x)`, and `up` counts as
    #: `clamp(up, -cap, cap) + 1`.
    function: str = "silu"
    cap: float = 0.0
    slope: float = 1.0
    #: False is the feature `ungated`: the input is the gate alone, and `out` may be the input.
    gated: bool = True

    @property
    def features(self) -> frozenset[str]:
        return _named({self.function: self.function != "silu", "ungated": not self.gated})


@dataclass(frozen=True, kw_only=True)
class GateProblem(Problem):
    """`out = x * scale * function(gate) + addend`, without those of the three that are None.

    bind: `scale`, float32 `[1]` if `scaled`, or else None.
    call: `x [tokens, width]`; `gate [tokens, gates]` or None; `addend [tokens, width]` if `adds`,
        or else None; `out [tokens, width]`, which may be `x`.
    """

    op = "gate"
    width: int
    #: A token has `width` gates, or one for its whole row, or none.
    gates: int = 0
    #: `sigmoid`, or the feature `gelu-tanh`.
    function: str = "sigmoid"
    scaled: bool = False
    adds: bool = False

    @property
    def features(self) -> frozenset[str]:
        return _named({self.function: self.function != "sigmoid"})


@dataclass(frozen=True, kw_only=True)
class RouteProblem(Problem):
    """Choose each token's experts: those with the highest scores, which are `softmax(logits)`.

    The best comes first, and ties go to the lower index. An expert's weight is its score, over the
    sum of the chosen ones if `normalize`, times `scale`.

    bind: `bias`, float32 `[experts]` or None.
    call: `logits [tokens, experts]`; `expert_ids` int32 and `weights` float32, `[tokens, top_k]`.
    """

    op = "route"
    experts: int
    top_k: int
    normalize: bool
    scale: float = 1.0
    #: Feature `sigmoid`: scores are `sigmoid(logits)`, and the bias is added to them for the
    #: choice but not for the weights.
    sigmoid: bool = False
    #: Feature `grouped`: the experts form equal, consecutive groups, each worth the sum of its two
    #: best. Only those in the `top_groups` best groups can be chosen.
    groups: int = 1
    top_groups: int = 1
    #: Feature `scaled`: `bind` also receives `scales`, float32 `[experts]`, and each weight is
    #: multiplied by its expert's.
    scaled: bool = False

    @property
    def features(self) -> frozenset[str]:
        return _named({"sigmoid": self.sigmoid, "grouped": self.groups > 1, "scaled": self.scaled})


@dataclass(frozen=True, kw_only=True)
class ExpertsProblem(Problem):
    """`out` is the weighted sum, over a token's experts, of `down(activation(gate_up(x)))`.

    A kernel reads only the chosen experts, and does not wait for the device to learn which.

    bind: `gate_up`, a `Weight` of `[gate_up_rows, width]` for each expert, the gate first;
        `down`, a `Weight` of `[width, inner]` for each.
    call: `x [tokens, width]`; `expert_ids` and `weights`, as the route op gives them;
        `out [tokens, width]`.
    """

    op = "experts"
    format: str
    experts: int
    top_k: int
    width: int
    inner: int
    #: These four are those of `ActivationProblem`, and give the same features.
    function: str = "silu"
    cap: float = 0.0
    slope: float = 1.0
    gated: bool = True
    #: Feature `bias`: `bind` also receives `gate_up_bias` and `down_bias`. They are float32
    #: vectors, with an element for each row of each expert in turn.
    bias: bool = False
    #: Feature `two-formats`: the format of `down`, where it is not `format`.
    down_format: str | None = None
    #: Feature `separate-up`: `format` is the gate's alone, and this the up projection's. `bind`
    #: receives `gate` and `up` in the place of `gate_up`, and likewise their biases.
    up_format: str | None = None

    @property
    def formats(self) -> tuple[str, ...]:
        """Of an expert's two or three matrices, in the order in which `bind` receives them."""
        up = (self.up_format,) if self.up_format else ()
        return self.format, *up, self.down_format or self.format

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Of the same matrices."""
        rows = (self.inner, self.inner) if self.up_format else (self.gate_up_rows,)
        return *((each, self.width) for each in rows), (self.width, self.inner)

    def with_biases(self, constants: Sequence[Any]) -> list[tuple[Sequence[Weight], Tensor | None]]:
        """What `bind` receives, as each list of weights with its bias."""
        count = len(self.formats)
        return list(zip_longest(constants[:count], constants[count:]))

    @property
    def gate_up_rows(self) -> int:
        return 2 * self.inner if self.gated else self.inner

    @property
    def activation(self) -> ActivationProblem:
        return ActivationProblem(
            dtype=self.dtype,
            width=self.inner,
            function=self.function,
            cap=self.cap,
            slope=self.slope,
            gated=self.gated,
        )

    @property
    def features(self) -> frozenset[str]:
        own = {"bias": self.bias, "two-formats": self.down_format, "separate-up": self.up_format}
        return self.activation.features | _named(own)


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
    #: `FP8_CACHE` is the feature `fp8-cache`. It has no scale.
    cache_dtype: str
    #: Feature `latent`: a value is the last `latent_dim` elements of its key. `value` and
    #: `value_cache` are then None, and attention's `out` is `[tokens, heads, latent_dim]`.
    latent_dim: int = 0
    #: Feature `strided-cache`: the caches' first three strides are any, and the same in both.
    strided_cache: bool = False

    @property
    def features(self) -> frozenset[str]:
        own = {"latent": self.latent_dim, "strided-cache": self.strided_cache}
        return _named({"fp8-cache": self.cache_dtype == FP8_CACHE, **own})


@dataclass(frozen=True, kw_only=True)
class RotaryProblem(PagedProblem):
    """Rotate `query` in place; write the rotated `key` and the `value` to `batch.slots`.

    Element `i` of a head pairs with element `i + rotary_dim / 2`. `key` and `value` stay as they
    are. Values beyond the cache dtype's range are stored as its largest finite value. In a float16
    cache they should be stored as NaN instead, so that the overflow reaches the logits; a kernel
    may do either.

    bind: `table`, float32 `[positions, rotary_dim]`: the cosines, then the sines.
    call: `query [tokens, heads, head_dim]`, `key` and `value [tokens, kv_heads, head_dim]`, each
        strided between tokens only; `key_cache`, `value_cache`, `batch`.
    """

    op = "rotary"
    #: Feature `partial`: this many elements at the end of each head are not rotated.
    unrotated: int = 0
    #: False is the feature `write-only`: `key` is written as it is. `bind` receives no table, and
    #: neither `query`, which may be None, nor `batch.positions` is read.
    rotates: bool = True
    #: False is the feature `rotate-only`: `key`, `value` and the caches are None, and
    #: `batch.slots` is not read.
    writes: bool = True

    def __post_init__(self) -> None:
        if not (self.rotates or self.writes):
            raise ValueError("A RotaryProblem has to rotate, or write, or both.")

    @property
    def rotary_dim(self) -> int:
        return self.head_dim - self.unrotated

    @property
    def features(self) -> frozenset[str]:
        halves = {"write-only": not self.rotates, "rotate-only": not self.writes}
        return super().features | _named({"partial": self.unrotated, **halves})


@dataclass(frozen=True, kw_only=True)
class AttentionProblem(PagedProblem):
    """Causal grouped-query attention over the cache, which already holds this step's tokens.

    A sequence's queries are the last of its `context_lens` tokens. A padding sequence, whose
    context is empty, gets zeros.

    bind: nothing. One bound op serves many layers.
    call: `query [tokens, heads, head_dim]`, strided between tokens only; `key_cache`,
        `value_cache`, `batch`, `out` shaped like `query`.
    """

    op = "attention"
    scale: float
    #: Feature `window`: a query sees this many tokens, its own included. The block table's
    #: entries that lie wholly before the first key that a sequence's first query sees may name a
    #: block of other, finite values: the engine frees the real ones.
    window: int | None = None
    #: Feature `soft-cap`: a scaled score becomes `soft_cap * tanh(score / soft_cap)`.
    soft_cap: float | None = None
    #: Feature `sinks`: `bind` receives `sinks`, float32 `[heads]`, and the bound op serves one
    #: layer. A head's softmax has its sink as one more score, which has no value.
    sinks: bool = False

    @property
    def value_dim(self) -> int:
        return self.latent_dim or self.head_dim

    @property
    def features(self) -> frozenset[str]:
        own = {"window": self.window, "soft-cap": self.soft_cap, "sinks": self.sinks}
        return super().features | _named(own)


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
    #: Feature `adjustments`: the call is `logits`, `sampling`, `adjustments`, `out`, `finite`. In
    #: float32, a logit is penalized, biased, held to the finite range and masked, in that order;
    #: min-p comes after top-p. `finite`, int32 `[rows]`, becomes 1 where all the given logits are
    #: finite, and else 0. The call is recorded with its step, so it reads no flag of `sampling`.
    adjusts: bool = False

    @property
    def features(self) -> frozenset[str]:
        return _named({"adjustments": self.adjusts})
