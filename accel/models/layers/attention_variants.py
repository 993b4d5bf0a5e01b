"""Kinds of attention that treat their queries and keys differently before they rotate them."""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.caches import CacheGroup
from accel.models.layers.attention import AttentionSpec
from accel.models.layers.builder import Builder, span
from accel.models.parts import Glue, RopeTable, View, WeightSlice
from accel.models.spec import QueryGain
from accel.spi import RotaryProblem

#: The most elements in a row of the gains' table. Narrower rows would waste a CPU's vectors.
_GAIN_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class JointNormAttention(AttentionSpec):
    """One norm covers all of a token's query heads, and another all of its key heads."""

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        size = self.head_dim
        heads, kv_heads = build.shard.heads(self.heads), build.shard.heads(self.kv_heads)
        own, own_kv = span(heads, size), span(kv_heads, size)
        to_query, to_key, to_value = (
            WeightSlice.whole(f"{module}.{name}", count * size, x.width)
            for name, count in zip(self.qkv, (self.heads, *[self.kv_heads] * 2), strict=True)
        )
        # A norm needs every head. Each rank projects all keys, which are few.
        pieces = [to_key, to_value.with_rows(own_kv)]
        if build.shard.size == 1:
            qkv = build.linear(x, [to_query, *pieces], "qkv", self.qkv_bias)
            query, key, value = qkv.split(to_query.height, to_key.height, len(own_kv))
        else:
            query = View("every_query", to_query.height)
            build.add(Glue.CLEAR, query)
            own_columns = query.columns(own.start, len(own))
            build.linear(x, [to_query.with_rows(own)], own_columns, self.qkv_bias)
            build.all_reduce(query)
            key, value = build.linear(x, pieces, "qkv", self.qkv_bias).split(
                to_key.height, len(own_kv)
            )
        build.norm(f"{module}.q_norm", query, query)
        build.norm(f"{module}.k_norm", key, key)
        attended = self.attend(
            build,
            layer,
            query.columns(own.start, len(own)).by_head(len(heads)),
            key.columns(own_kv.start, len(own_kv)).by_head(len(kv_heads)),
            value.by_head(len(kv_heads)),
        )
        self.project_out(build, module, attended, out)


@dataclass(frozen=True, kw_only=True)
class ScaledQueryAttention(AttentionSpec):
    """Queries grow with their position, which keeps attention sharp in a long context."""

    gain: QueryGain

    def attend(
        self,
        build: Builder,
        layer: int,
        query: View,
        key: View | None = None,
        value: View | None = None,
    ) -> View:
        # A rotation by no angle, with the gain for its cosines, is a product by position.
        width = _GAIN_WIDTH if query.width % _GAIN_WIDTH == 0 else self.head_dim
        problem = RotaryProblem(
            dtype=build.dtype,
            heads=query.width // width,
            kv_heads=1,
            head_dim=width,
            block_size=build.precision.kv_block_size,
            cache_dtype=build.precision.cache,
            writes=False,
        )
        group = CacheGroup.of_attention(problem.block_size, self.window)
        arguments = query.by_head(problem.heads), None, None, None, None, group
        build.add(problem, *arguments, constants=[RopeTable(self.gain, width)])
        return super().attend(build, layer, query, key, value)
