"""The problems of the ops that keep a state of fixed size for each sequence.

They follow the conventions of `problems.py`. `state` is contiguous float32, whatever the dtype,
with one slot in each row. `Batch` says which slots are read and written. The others may hold
anything, NaN included. A padding sequence is computed from zeros, and writes no slot.
"""

from __future__ import annotations

from dataclasses import dataclass

from accel.spi.problems import Problem

#: The delta rule adds it to the squared length of a query or a key, before it divides by the root.
L2_NORM_EPS = 1e-6


@dataclass(frozen=True, kw_only=True)
class ConvolutionProblem(Problem):
    """`out = silu(convolution(x) + bias)`: causal, over a sequence's tokens, each channel alone.

    bind: `weight`, float32 `[width * taps]`: each channel's taps, of which the last meets the
        token itself; `bias`, float32 `[width]` or None.
    call: `x [tokens, width]`; `state [slots, taps - 1, width]`, the convolution's last inputs, the
        oldest first; `batch`; `out [tokens, width]`, which does not overlap `x`.
    """

    op = "convolution"
    width: int
    #: 2 or more.
    taps: int
    #: Feature `gated`: `x` is three times as wide and holds `before`, `after` and `values`, and
    #: `out = after * (convolution(before * values) + bias)`.
    gated: bool = False

    @property
    def in_width(self) -> int:
        return self.width * (3 if self.gated else 1)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.taps - 1, self.width

    @property
    def features(self) -> frozenset[str]:
        return frozenset({"gated"} if self.gated else ())


@dataclass(frozen=True, kw_only=True)
class ScanProblem(Problem):
    """Linear attention with a decaying state: Mamba-2's scan, or the gated delta rule.

    Each head has a `[key_dim, value_dim]` matrix `S`. Neighbouring heads share a query and a key,
    which are Mamba's C and B. For each token:

        dt = softplus(step + step_bias)
        S = exp(-exp(log_rate) * dt) * S
        S = S + outer(key, dt * value)
        out = query @ S + skip * value

    bind: `log_rate`, `step_bias` and `skip`, each float32 `[heads]`.
    call: `query` and `key [tokens, key_heads * key_dim]`; `value [tokens, heads * value_dim]`;
        `step [tokens, heads]`; `beta`, which is None; `state [slots, heads, key_dim, value_dim]`;
        `batch`; `out` shaped like `value`.
    """

    op = "scan"
    heads: int
    key_heads: int
    key_dim: int
    value_dim: int
    #: Feature `delta-rule`: `skip` is None, and `beta` is shaped like `step`. Each query and key is
    #: scaled to length 1, with `L2_NORM_EPS`. The last two lines become:
    #:
    #:     S = S + outer(key, sigmoid(beta) * (value - key @ S))
    #:     out = query @ S / sqrt(key_dim)
    delta_rule: bool = False

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.heads, self.key_dim, self.value_dim

    @property
    def features(self) -> frozenset[str]:
        return frozenset({"delta-rule"} if self.delta_rule else ())
