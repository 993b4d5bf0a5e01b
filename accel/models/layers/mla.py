"""Multi-head latent attention: the cache holds one compressed vector a token, for all heads.

Keys and values are never expanded. The matrix that would expand the keys is applied to the queries
instead, and the one that would expand the values is applied to what attention returns.
"""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.layers.attention import AttentionSpec
from accel.models.layers.builder import Builder
from accel.models.parts import Glue, Matrix, View, WeightSlice

#: The two inner norms do not follow the config's `rms_norm_eps`.
_NORM_EPS = 1e-6


@dataclass(frozen=True, kw_only=True)
class MlaSpec(AttentionSpec):
    """In the checkpoint, a head's `unrotated` elements come before the rotated ones."""

    kv_heads: int = 1
    query_rank: int | None
    kv_rank: int
    value_head_dim: int
    #: The checkpoint pairs neighbouring elements for rotation, and not the two halves.
    interleaved: bool

    @property
    def value_dim(self) -> int:
        return self.value_head_dim

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        heads = build.shard.heads(self.heads)
        count, rank = len(heads), self.kv_rank
        narrow = self._narrow_query(build, module, x)
        self.choose_keys(build, layer, module, x, narrow)
        plain, rotary = self._queries(build, module, narrow, heads)

        # The rotary part goes first, where the rotary op looks for it.
        whole = WeightSlice.whole(f"{module}.kv_a_proj_with_mqa", rank + self.rotary_dim, x.width)
        reordered = whole.with_rows(*self._in_halves(rank), range(rank))
        key = build.linear(x, [reordered], "key", self.qkv_bias)
        compressed = key.columns(self.rotary_dim, rank)
        build.norm(f"{module}.kv_a_layernorm", compressed, compressed, eps=_NORM_EPS)

        stride = self.unrotated + self.value_dim
        expand = WeightSlice.whole(f"{module}.kv_b_proj", self.heads * stride, rank)
        to_keys = expand.with_rows(*(_rows(head * stride, self.unrotated) for head in heads))
        to_values = expand.with_rows(
            *(_rows(head * stride + self.unrotated, self.value_dim) for head in heads)
        )
        # Both stay dense: transposing a low-bit matrix would mean rounding it a second time.
        dense = build.precision.dense
        absorbed, values = View("absorbed", count * rank), View("values", count * self.value_dim)
        query = View("query", count * key.width, heads=count)
        absorb = Matrix((to_keys,), dense, transposed_groups=count)
        build.matmul(plain, absorb, absorbed, groups=count)
        build.add(Glue.CONCATENATE, rotary.by_head(count), absorbed.by_head(count), query)
        attended = self.attend(build, layer, query, key.by_head(1))
        build.matmul(attended, Matrix((to_values,), dense), values, groups=count)
        self.project_out(build, module, values, out)

    def choose_keys(self, build: Builder, layer: int, module: str, x: View, narrow: View) -> None:
        """For sparse attention. Here a query sees every key."""

    def _narrow_query(self, build: Builder, module: str, x: View) -> View:
        """What the queries are projected from."""
        if not self.query_rank:
            return x
        down = WeightSlice.whole(f"{module}.q_a_proj", self.query_rank, x.width)
        narrow = build.linear(x, [down], "narrow_query", self.qkv_bias)
        return build.norm(f"{module}.q_a_layernorm", narrow, narrow, eps=_NORM_EPS)

    def _queries(self, build: Builder, module: str, x: View, heads: range) -> list[View]:
        """Every head's unrotated part, and every head's rotary part."""
        name = "q_b_proj" if self.query_rank else "q_proj"
        starts = [head * self.head_dim for head in heads]
        rows = [_rows(start, self.unrotated) for start in starts]
        for start in starts:
            rows += self._in_halves(start + self.unrotated)
        whole = WeightSlice.whole(f"{module}.{name}", self.heads * self.head_dim, x.width)
        queries = build.linear(x, [whole.with_rows(*rows)], "qkv")
        return queries.split(len(heads) * self.unrotated, len(heads) * self.rotary_dim)

    def _in_halves(self, start: int) -> list[range]:
        return in_halves(_rows(start, self.rotary_dim), self.interleaved)


def in_halves(rows: range, interleaved: bool) -> list[range]:
    """Rotary rows, ordered so that an element of the first half pairs with the second's."""
    return [rows[::2], rows[1::2]] if interleaved else [rows]


def _rows(start: int, size: int) -> range:
    return range(start, start + size)
