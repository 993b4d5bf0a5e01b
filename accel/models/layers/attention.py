"""Grouped-query attention."""

from __future__ import annotations

from accel.models.layers.builder import Builder, span
from accel.models.parts import Input, RopeTable, VectorSlice, View, WeightSlice
from accel.spi import AttentionProblem, NormProblem, PagedProblem, RotaryProblem
from accel.spi.problems import KV_BLOCK_SIZE as KV_BLOCK_SIZE


def attention(build: Builder, layer: int, module: str, x: View, out: View) -> None:
    """Leaves this rank's partial sum in `out`."""
    spec = build.spec
    size = spec.head_dim
    heads, kv_heads = build.shard.heads(spec.heads), build.shard.heads(spec.kv_heads)
    qkv = build.linear(x, _qkv_pieces(build, module, heads, kv_heads), "qkv", spec.qkv_bias)
    query, key, value = qkv.split(len(heads) * size, len(kv_heads) * size, len(kv_heads) * size)
    if spec.qk_norm:
        both = qkv.columns(0, query.width + key.width)
        scale = build.norm_scale(
            VectorSlice.whole(f"{module}.q_norm.weight", size, repeats=len(heads)),
            VectorSlice.whole(f"{module}.k_norm.weight", size, repeats=len(kv_heads)),
        )
        groups = len(heads) + len(kv_heads)
        norm = NormProblem(dtype=build.dtype, width=size, eps=spec.norm_eps, groups=groups)
        build.add(norm, both, None, both, constants=[scale])

    attended = attend(build, layer, query.by_head(len(heads)), key.by_head(len(kv_heads)), value)
    project_out(build, module, attended, heads, out)


def attend(build: Builder, layer: int, query: View, key: View, value: View | None) -> View:
    """Rotate, cache and attend. Without values, they are the unrotated part of the keys."""
    spec = build.spec
    head_dim = query.width // query.heads
    unrotated = head_dim - spec.rotary_dim
    paged = PagedProblem(
        dtype=build.dtype,
        heads=query.heads,
        kv_heads=key.heads,
        head_dim=head_dim,
        block_size=KV_BLOCK_SIZE,
        cache_dtype=build.precision.cache,
        latent_dim=0 if value else unrotated,
    )
    windowed = layer in spec.windowed_layers
    rope = spec.windowed_rope if windowed and spec.windowed_rope else spec.rope
    step = Input.KEY_CACHE, Input.VALUE_CACHE if value else None, Input.BATCH
    rotary = RotaryProblem(**vars(paged), unrotated=unrotated)
    value = value.by_head(key.heads) if value else None
    build.add(rotary, query, key, value, *step, constants=[RopeTable(rope, spec.rotary_dim)])

    problem = AttentionProblem(
        **vars(paged),
        scale=spec.attention_scale,
        window=spec.window if windowed else None,
        soft_cap=spec.soft_cap,
    )
    attended = View("attended", query.heads * problem.value_dim)
    build.add(problem, query, *step, attended.by_head(query.heads))
    return attended


def project_out(build: Builder, module: str, attended: View, heads: range, out: View) -> None:
    spec = build.spec
    size = attended.width // len(heads)
    whole = WeightSlice.whole(
        f"{module}.{spec.names.attention_out}", spec.hidden_size, spec.heads * size
    )
    build.partial_sum(attended, whole.with_columns(span(heads, size)), out, spec.attention_out_bias)


def _qkv_pieces(build: Builder, module: str, heads: range, kv_heads: range) -> list[WeightSlice]:
    spec, names = build.spec, build.spec.names
    size = spec.head_dim
    own = heads, kv_heads, kv_heads
    totals = spec.heads * size, spec.kv_heads * size, spec.kv_heads * size
    if len(names.qkv) > 1:
        return [
            WeightSlice.whole(f"{module}.{name}", total, spec.hidden_size).with_rows(
                span(share, size)
            )
            for name, total, share in zip(names.qkv, totals, own, strict=True)
        ]

    fused = WeightSlice.whole(f"{module}.{names.qkv[0]}", sum(totals), spec.hidden_size)
    if names.fused_qkv == "stacked":
        return [fused.with_rows(*(span(own[i], size, sum(totals[:i])) for i in range(len(own))))]
    # Each KV head's queries are followed by its key and its value.
    group = spec.heads // spec.kv_heads
    places = [head // group * (group + 2) + head % group for head in heads]
    places += [head * (group + 2) + place for place in (group, group + 1) for head in kv_heads]
    return [fused.with_rows(*(range(place * size, (place + 1) * size) for place in places))]
