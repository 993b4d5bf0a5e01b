"""Mla attention: the cache holds one compressed vector for each token, shared by all heads.

Keys and values are never expanded. The matrix that would expand the keys is applied to the queries
instead, and the one that would expand the values is applied to what attention returns.
"""

from __future__ import annotations

from accel.models.layers.attention import attend, project_out
from accel.models.layers.builder import Builder
from accel.models.parts import Glue, Matrix, View, WeightSlice
from accel.models.spec import Mla

#: The two inner norms do not follow the config's `rms_norm_eps`.
_NORM_EPS = 1e-6


def latent_attention(
    build: Builder, latent: Mla, layer: int, module: str, x: View, out: View
) -> None:
    """Leaves this rank's partial sum in `out`."""
    spec = build.spec
    heads = build.shard.heads(spec.heads)
    count, rank = len(heads), latent.kv_rank
    plain, rotary = _queries(build, latent, module, x, heads)

    # The rotary part goes first, where the rotary op looks for it.
    whole = WeightSlice.whole(
        f"{module}.kv_a_proj_with_mqa", rank + spec.rotary_dim, spec.hidden_size
    )
    piece = whole.with_rows(*_in_halves(latent, rank, spec.rotary_dim), range(rank))
    key = build.linear(x, [piece], "key", spec.qkv_bias)
    compressed = key.columns(spec.rotary_dim, rank)
    build.norm(f"{module}.kv_a_layernorm", compressed, compressed, eps=_NORM_EPS)

    stride = latent.plain_dim + latent.value_dim
    expand = WeightSlice.whole(f"{module}.kv_b_proj", spec.heads * stride, rank)
    to_keys = expand.with_rows(*(_rows(head * stride, latent.plain_dim) for head in heads))
    to_values = expand.with_rows(
        *(_rows(head * stride + latent.plain_dim, latent.value_dim) for head in heads)
    )
    # Both stay dense: transposing a low-bit matrix would mean rounding it a second time.
    dense = build.precision.dense
    absorbed, values = View("absorbed", count * rank), View("values", count * latent.value_dim)
    query = View("query", count * key.width, heads=count)
    build.product(plain, Matrix((to_keys,), dense, transposed_groups=count), absorbed, groups=count)
    build.add(Glue.CONCATENATE, rotary.by_head(count), absorbed.by_head(count), query)
    attended = attend(build, layer, query, key.by_head(1), None)
    build.product(attended, Matrix((to_values,), dense), values, groups=count)
    project_out(build, module, values, heads, out)


def _queries(build: Builder, latent: Mla, module: str, x: View, heads: range) -> list[View]:
    """Every head's plain part, and every head's rotary part."""
    spec, name = build.spec, "q_proj"
    if latent.query_rank:
        down = WeightSlice.whole(f"{module}.q_a_proj", latent.query_rank, spec.hidden_size)
        x, name = build.linear(x, [down], "narrow_query", spec.qkv_bias), "q_b_proj"
        build.norm(f"{module}.q_a_layernorm", x, x, eps=_NORM_EPS)
    starts = [head * spec.head_dim for head in heads]
    rows = [_rows(start, latent.plain_dim) for start in starts]
    for start in starts:
        rows += _in_halves(latent, start + latent.plain_dim, spec.rotary_dim)
    whole = WeightSlice.whole(f"{module}.{name}", spec.heads * spec.head_dim, x.width)
    queries = build.linear(x, [whole.with_rows(*rows)], "qkv")
    return queries.split(len(heads) * latent.plain_dim, len(heads) * spec.rotary_dim)


def _in_halves(latent: Mla, start: int, size: int) -> list[range]:
    """Rotary rows in the order in which an element of the first half pairs with the second's."""
    rows = _rows(start, size)
    return [rows[::2], rows[1::2]] if latent.interleaved else [rows]


def _rows(start: int, size: int) -> range:
    return range(start, start + size)
