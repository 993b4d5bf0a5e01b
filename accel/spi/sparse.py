"""The problems of sparse attention, in which an indexer chooses the tokens that a query sees.

Both ops read a cache with one KV head, whose values are part of its keys.
"""

from __future__ import annotations

from dataclasses import dataclass

from accel.spi.problems import FP8_CACHE, Problem


@dataclass(frozen=True, kw_only=True)
class SparseProblem(Problem):
    """The cache is contiguous `[blocks, 1, block_size, head_dim]`, and holds this step's tokens.

    `query` is `[tokens, heads, head_dim]`, strided between tokens only. `chosen` is int32
    `[tokens, top_k]`: slots of the cache, and then `NO_SLOT` in all places that are left.
    """

    heads: int
    head_dim: int
    block_size: int
    #: `FP8_CACHE` is the feature `fp8-cache`. It has no scale.
    cache_dtype: str
    top_k: int

    @property
    def features(self) -> frozenset[str]:
        return frozenset({"fp8-cache"} if self.cache_dtype == FP8_CACHE else ())


@dataclass(frozen=True, kw_only=True)
class IndexerProblem(SparseProblem):
    """Of the tokens up to its own, choose for each query the `top_k` with the highest scores.

    A score is the sum over heads of `weight * max(0, query . key)`. Ties go to the earlier token,
    and the chosen ones are in the sequence's order. A padding sequence chooses none. Where scores
    are NaN, any of the tokens may be chosen.

    bind: nothing.
    call: `query`, `weights [tokens, heads]`, `key_cache`, `batch`, `chosen`.
    """

    op = "indexer"


@dataclass(frozen=True, kw_only=True)
class SparseAttentionProblem(SparseProblem):
    """Latent attention over each token's chosen slots. A token that has none gets zeros.

    bind: nothing.
    call: `query`, `key_cache`, `chosen`, `out [tokens, heads, latent_dim]`.
    """

    op = "sparse_attention"
    #: A value is the last `latent_dim` elements of its key.
    latent_dim: int
    scale: float
