"""Grouped-query attention."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from accel.checkpoints.base import CACHE_SCALES
from accel.models.caches import Cache, CacheGroup
from accel.models.config import invalid_config
from accel.models.layers.builder import Builder, span
from accel.models.parts import RopeTable, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import Block, Rope
from accel.spi import FP8_CACHE, AttentionProblem, Format, NormProblem, PagedProblem, RotaryProblem


@dataclass(frozen=True, kw_only=True)
class AttentionSpec(Block):
    module: str = "self_attn"
    #: Three modules, or one that holds all three as `fused_qkv` says.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    fused_qkv: Literal["stacked", "by-kv-head"] = "stacked"
    out: str = "o_proj"

    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    #: None for a layer that does not rotate.
    rope: Rope | None
    #: Elements at the end of each head that are not rotated.
    unrotated: int = 0
    qkv_bias: bool = False
    out_bias: bool = False
    #: Each head's query and key are normalised before they are rotated.
    qk_norm: bool = False
    head_norms: tuple[str, str] = ("q_norm", "k_norm")
    #: With `qk_norm`: each head's value is normalised too, without a scale.
    value_norm: bool = False
    #: With `value_norm`: it has no module for values, and takes the keys from before their norm.
    values_from_keys: bool = False
    #: The query's module gives each head a gate after its query, whose sigmoid weighs the result.
    output_gate: bool = False
    #: Each head has a learned score that takes part in its softmax.
    sinks: bool = False
    soft_cap: float | None = None
    window: int | None = None
    #: It projects no keys and values, and reads those of this earlier layer of the same shape.
    kv_layer: int | None = None

    def __post_init__(self) -> None:
        """Refuse numbers that are each valid but do not go together."""
        if self.heads % self.kv_heads:
            message = f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly."
            raise invalid_config(message)
        if self.rope is None:
            return
        if self.rotary_dim % 2 or not 0 < self.rotary_dim <= self.head_dim:
            raise invalid_config(f"Cannot rotate {self.rotary_dim} of {self.head_dim} in pairs.")
        factors = {len(self.rope.short_factors), len(self.rope.long_factors)}
        if self.rope.scaling == "longrope" and factors != {self.rotary_dim // 2}:
            message = f"short_factor and long_factor need {self.rotary_dim // 2} numbers."
            raise invalid_config(message)

    @property
    def rotary_dim(self) -> int:
        return self.head_dim - self.unrotated

    @property
    def value_dim(self) -> int:
        """Of each head, as the output projection receives it."""
        return self.head_dim

    @property
    def ropes(self) -> tuple[Rope, ...]:
        return (self.rope,) if self.rope else ()

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        if self.heads % ranks:
            return f"it has {self.heads} attention heads"
        if self.kv_heads % ranks and ranks % self.kv_heads:
            return f"its {self.kv_heads} KV heads can be neither divided nor repeated evenly"
        attended = self.heads * self.value_dim
        if attended % format.block_size == 0 and attended // ranks % format.block_size:
            return f"a rank's heads would end inside a block of {format.name}"
        return None

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        size = self.head_dim
        heads, kv_heads = build.shard.heads(self.heads), build.shard.heads(self.kv_heads)
        own = [heads]
        if self.kv_layer is None:
            own += [kv_heads] * (1 if self.values_from_keys else 2)
        qkv = build.linear(x, self._qkv_slices(module, x.width, own), "qkv", self.qkv_bias)
        gates = len(heads) * size if self.output_gate else 0
        gate, *parts = qkv.split(gates, *(len(each) * size for each in own))
        if self.qk_norm:
            scales = [
                VectorSlice.whole(f"{module}.{name}.weight", size, repeats=len(each))
                for name, each in zip(self.head_norms, own, strict=False)
            ]
            unscaled = VectorSlice.neutral(len(kv_heads) * size)
            if self.kv_layer is None and self.values_from_keys:
                parts.append(View("values", unscaled.size))
                self._norm_heads(build, parts[1], parts[2], [unscaled])
            elif self.kv_layer is None and self.value_norm:
                scales.append(unscaled)
            normed = qkv.columns(gates, sum(part.width for part in parts[: len(scales)]))
            self._norm_heads(build, normed, normed, scales)
        attended = self.attend(build, layer, *(part.by_head(part.width // size) for part in parts))
        if self.output_gate:
            build.gate(attended, gate)
        self.project_out(build, module, attended, out)

    def _norm_heads(self, build: Builder, x: View, out: View, scales: list[VectorSlice]) -> None:
        size, eps = self.head_dim, build.spec.norm_eps
        norm = NormProblem(dtype=build.dtype, width=size, eps=eps, groups=x.width // size)
        build.add(norm, x, None, out, constants=[build.norm_scale(*scales)])

    def attend(
        self,
        build: Builder,
        layer: int,
        query: View,
        key: View | None = None,
        value: View | None = None,
    ) -> View:
        """Rotate, cache and attend. Given keys alone, the values are their unrotated part."""
        head_dim = query.width // query.heads
        unrotated = head_dim - self.rotary_dim
        paged = PagedProblem(
            dtype=build.dtype,
            heads=query.heads,
            kv_heads=len(build.shard.heads(self.kv_heads)),
            head_dim=head_dim,
            block_size=build.precision.kv_block_size,
            cache_dtype=build.precision.cache,
            latent_dim=unrotated if key and not value else 0,
        )
        group = CacheGroup.of_attention(paged.block_size, self.window)
        shape = paged.kv_heads, paged.block_size, head_dim
        writer = layer if self.kv_layer is None else self.kv_layer
        keys = Cache(writer, "keys", group, shape, paged.cache_dtype)
        values = None if paged.latent_dim else Cache(writer, "values", group, shape, keys.dtype)
        key_scale, value_scale = self._cache_scales(build, writer, is_latent=bool(paged.latent_dim))
        # The scores stay the same, since queries grow by as much as keys shrink.
        _rescale(build, query, key_scale)
        _rescale(build, key, key_scale, inverted=True)
        _rescale(build, value, value_scale, inverted=True)
        if key or self.rope:
            rotary = RotaryProblem(
                **vars(paged),
                unrotated=unrotated if self.rope else 0,
                rotates=self.rope is not None,
                writes=key is not None,
            )
            table = [RopeTable(self.rope, self.rotary_dim)] if self.rope else []
            written = (keys, values) if key else (None, None)
            build.add(rotary, query, key, value, *written, group, constants=table)

        problem = AttentionProblem(
            **vars(paged),
            scale=self.scale,
            window=self.window,
            soft_cap=self.soft_cap,
            sinks=self.sinks,
        )
        attended = View("attended", query.heads * problem.value_dim)
        name = f"{build.spec.names.layers}.{layer}.{self.module}.sinks"
        own = VectorSlice(name, self.heads, (build.shard.heads(self.heads),))
        arguments = query, keys, values, group, attended.by_head(query.heads)
        build.add(problem, *arguments, constants=[Vector((own,))] if self.sinks else [])
        _rescale(build, attended, value_scale)
        return attended

    def _cache_scales(self, build: Builder, layer: int, is_latent: bool) -> tuple[str, str]:
        """The tensors by which an fp8 cache's keys and values are divided; empty for none."""
        if build.precision.cache != FP8_CACHE or not build.precision.storage.has_cache_scales:
            return "", ""
        names = build.spec.names
        module = f"{names.layers}.{names.first_layer + layer}.{self.module}"
        keys, values = (f"{module}.{own}" for own in CACHE_SCALES)
        return keys, keys if is_latent else values

    def project_out(self, build: Builder, module: str, attended: View, out: View) -> None:
        whole = WeightSlice.whole(f"{module}.{self.out}", out.width, self.heads * self.value_dim)
        own = whole.with_columns(span(build.shard.heads(self.heads), self.value_dim))
        build.partial_sum(attended, own, out, self.out_bias)

    def _qkv_slices(self, module: str, width: int, own: list[range]) -> list[WeightSlice]:
        size = self.head_dim
        totals = self.heads * size, self.kv_heads * size, self.kv_heads * size
        if len(self.qkv) > 1:
            pieces = [
                WeightSlice.whole(f"{module}.{name}", total, width).with_rows(span(share, size))
                for name, total, share in zip(self.qkv, totals, own, strict=False)
            ]
            if self.output_gate:
                # The gates go first, so that queries and keys stay side by side.
                halves = (2 * head + half for half in (1, 0) for head in own[0])
                doubled = WeightSlice.whole(pieces[0].module, 2 * totals[0], width)
                pieces[0] = doubled.with_rows(*(span(range(at, at + 1), size) for at in halves))
            return pieces

        fused = WeightSlice.whole(f"{module}.{self.qkv[0]}", sum(totals), width)
        if self.fused_qkv == "stacked":
            rows = (span(share, size, sum(totals[:part])) for part, share in enumerate(own))
            return [fused.with_rows(*rows)]
        # Each KV head's queries are followed by its key and its value.
        heads, kv_heads, _ = own
        group = self.heads // self.kv_heads
        places = [head // group * (group + 2) + head % group for head in heads]
        places += [head * (group + 2) + place for place in (group, group + 1) for head in kv_heads]
        return [fused.with_rows(*(range(place * size, (place + 1) * size) for place in places))]


def _rescale(build: Builder, x: View | None, scale: str, inverted: bool = False) -> None:
    if x and scale:
        vector = Vector((VectorSlice.whole(scale, 1),), neutral=1.0, inverted=inverted)
        build.gate(replace(x, heads=0), scale=vector)
