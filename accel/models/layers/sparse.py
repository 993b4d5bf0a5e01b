"""Sparse latent attention: a small indexer chooses the tokens that each query attends to.

The indexer's cache is in the group of the latent one, so a slot is the same token in both.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from accel.models.caches import Cache, CacheGroup
from accel.models.config import invalid_config
from accel.models.layers.builder import Builder
from accel.models.layers.mla import MlaSpec, in_halves
from accel.models.parts import Matrix, RopeTable, Vector, VectorSlice, View, WeightSlice
from accel.spi import IndexerProblem, NormProblem, RotaryProblem, SparseAttentionProblem

_KEY_NORM_EPS = 1e-6


@dataclass(frozen=True, kw_only=True)
class Indexer:
    """In the checkpoint, a head's rotated elements come first."""

    heads: int
    head_dim: int
    top_k: int
    interleaved: bool


@dataclass(frozen=True, kw_only=True)
class SparseMlaSpec(MlaSpec):
    indexer: Indexer
    #: It has no indexer of its own, and keeps the choice of this layer, the last that has one.
    choice_layer: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.indexer.head_dim <= self.rotary_dim:
            raise invalid_config("index_head_dim in config.json is not above qk_rope_head_dim.")

    @property
    def reads_layer(self) -> int | None:
        return self.choice_layer

    def choose_keys(self, build: Builder, layer: int, module: str, x: View, narrow: View) -> None:
        """Every rank runs the whole indexer, and so makes the same choice."""
        if self.choice_layer is not None:
            return
        module, heads, size = f"{module}.indexer", self.indexer.heads, self.indexer.head_dim
        rows = (span for head in range(heads) for span in self._indexer_rows(head * size))
        to_query = WeightSlice.whole(f"{module}.wq_b", heads * size, narrow.width).with_rows(*rows)
        query = build.linear(narrow, [to_query], "index_query").by_head(heads)

        order = self._indexer_rows(0)
        to_key = WeightSlice.whole(f"{module}.wk", size, x.width).with_rows(*order)
        key = build.linear(x, [to_key], "index_key")
        scale = Vector((VectorSlice(f"{module}.k_norm.weight", size, order),), neutral=1.0)
        shift = Vector((VectorSlice(f"{module}.k_norm.bias", size, order),))
        norm = NormProblem(dtype=build.dtype, width=size, eps=_KEY_NORM_EPS, centered=True)
        build.add(norm, key, None, key, constants=[scale, shift])

        # Like a router, it stays dense. The checkpoint's positive scales cannot change the choice.
        weights = View("index_weights", heads)
        to_weights = WeightSlice.whole(f"{module}.weights_proj", heads, x.width)
        build.matmul(x, Matrix((to_weights,), build.precision.dense), weights)

        keys = self._rotate_and_write(build, layer, "index keys", query, key.by_head(1))
        problem = IndexerProblem(
            dtype=build.dtype,
            heads=heads,
            head_dim=size,
            block_size=keys.group.block_size,
            cache_dtype=keys.dtype,
            top_k=self.indexer.top_k,
        )
        build.add(problem, query, weights, keys, keys.group, self._chosen)

    def attend(
        self,
        build: Builder,
        layer: int,
        query: View,
        key: View | None = None,
        value: View | None = None,
    ) -> View:
        assert key is not None
        keys = self._rotate_and_write(build, layer, "keys", query, key)
        problem = SparseAttentionProblem(
            dtype=build.dtype,
            heads=query.heads,
            head_dim=key.width,
            block_size=keys.group.block_size,
            cache_dtype=keys.dtype,
            top_k=self.indexer.top_k,
            latent_dim=self.kv_rank,
            scale=self.scale,
        )
        attended = View("attended", query.heads * self.kv_rank)
        build.add(problem, query, keys, self._chosen, attended.by_head(query.heads))
        return attended

    def keeping_choice_of(self, layer: int) -> SparseMlaSpec:
        return replace(self, choice_layer=layer)

    @property
    def _chosen(self) -> View:
        return View("chosen_slots", self.indexer.top_k, dtype="int32")

    def _indexer_rows(self, start: int) -> tuple[range, ...]:
        rotated = range(start, start + self.rotary_dim)
        rest = range(rotated.stop, start + self.indexer.head_dim)
        return *in_halves(rotated, self.indexer.interleaved), rest

    def _rotate_and_write(
        self, build: Builder, layer: int, name: str, query: View, key: View
    ) -> Cache:
        assert self.rope is not None
        size, unrotated = build.precision.kv_block_size, key.width - self.rotary_dim
        group = CacheGroup.of_attention(size)
        keys = Cache(layer, name, group, (1, size, key.width), build.precision.cache)
        problem = RotaryProblem(
            dtype=build.dtype,
            heads=query.heads,
            kv_heads=1,
            head_dim=key.width,
            block_size=size,
            cache_dtype=keys.dtype,
            latent_dim=unrotated,
            unrotated=unrotated,
        )
        table = RopeTable(self.rope, self.rotary_dim)
        build.add(problem, query, key, None, keys, None, group, constants=[table])
        return keys
