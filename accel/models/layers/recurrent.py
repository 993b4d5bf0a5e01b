"""The mixers that keep a state of fixed size: the gated delta net, Mamba-2, a short convolution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from accel.models.caches import Cache, CacheGroup, CacheKind
from accel.models.config import invalid_config
from accel.models.layers.builder import Builder, span
from accel.models.parts import Glue, Matrix, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import Block
from accel.spi import ActivationProblem, ConvolutionProblem, Format, NormProblem, ScanProblem


@dataclass(frozen=True, kw_only=True)
class _ConvolvingSpec(Block):
    taps: int
    convolution_bias: bool = False

    def __post_init__(self) -> None:
        if self.taps < 2:
            raise invalid_config(f"A convolution needs 2 taps or more, and this has {self.taps}.")

    def convolve(
        self,
        build: Builder,
        layer: int,
        module: str,
        x: View,
        channels: int,
        own: tuple[range, ...],
        gated: bool = False,
    ) -> View:
        """`own` is this rank's part of the stored convolution's channels."""
        out = View("convolved", sum(map(len, own)))
        problem = ConvolutionProblem(
            dtype=build.dtype, width=out.width, taps=self.taps, gated=gated
        )
        taps = VectorSlice(f"{module}.weight", channels, own, element_shape=(1, self.taps))
        bias = Vector((VectorSlice(f"{module}.bias", channels, own),))
        constants = Vector((taps,), neutral=1 / self.taps), bias if self.convolution_bias else None
        build.add(problem, x, *_state(build, layer, problem), out, constants=constants)
        return out


def _state(
    build: Builder, layer: int, problem: ConvolutionProblem | ScanProblem
) -> tuple[Cache, CacheGroup]:
    group = CacheGroup(CacheKind.RECURRENT, build.precision.kv_block_size)
    return Cache(layer, problem.op, group, problem.state_shape, "float32"), group


@dataclass(frozen=True, kw_only=True)
class ShortConvolutionSpec(_ConvolvingSpec):
    """LFM2's: a convolution with a gate before it and one after. Ranks split its channels."""

    module: str = "conv"
    width: int

    @property
    def uneven_sizes(self) -> tuple[int, ...]:
        return (self.width,)

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        blocks = self.width if self.width % format.block_size else self.width // format.block_size
        if blocks < ranks:
            return f"a convolution of {self.width} has fewer blocks of {format.name} than that"
        return None

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        width, bias = self.width, self.convolution_bias
        down = WeightSlice.whole(f"{module}.out_proj", out.width, width)
        own = build.shard.share(width, build.format_of(down).block_size)
        up = WeightSlice.whole(f"{module}.in_proj", 3 * width, x.width)
        rows = (span(own, 1, offset=part * width) for part in range(3))
        projected = build.linear(x, [up.with_rows(*rows)], "qkv", bias)
        mixed = self.convolve(build, layer, f"{module}.conv", projected, width, (own,), gated=True)
        build.partial_sum(mixed, down.with_columns(own), out, bias)


class _Own(NamedTuple):
    """A rank's heads, and their stretches of a row of all keys and of all values."""

    heads: range
    key_heads: range
    keys: range
    values: range


@dataclass(frozen=True, kw_only=True)
class _ScanningSpec(_ConvolvingSpec):
    """Its sizes are in the terms of `accel.spi.ScanProblem`. Ranks split its heads."""

    heads: int
    key_heads: int
    key_dim: int
    value_dim: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heads % self.key_heads:
            message = f"{self.heads} recurrent heads cannot form {self.key_heads} equal groups."
            raise invalid_config(message)

    @property
    def key_width(self) -> int:
        return self.key_heads * self.key_dim

    @property
    def value_width(self) -> int:
        return self.heads * self.value_dim

    @property
    def channels(self) -> int:
        return 2 * self.key_width + self.value_width

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        if self.heads % ranks:
            return f"it has {self.heads} recurrent heads"
        if self.key_heads % ranks and ranks % self.key_heads:
            return f"its {self.key_heads} recurrent keys can be neither divided nor repeated evenly"
        width = self.value_width
        if width % format.block_size == 0 and width // ranks % format.block_size:
            return f"a rank's recurrent heads would end inside a block of {format.name}"
        return None

    def own(self, build: Builder) -> _Own:
        heads, shared = build.shard.heads(self.heads), build.shard.heads(self.key_heads)
        return _Own(heads, shared, span(shared, self.key_dim), span(heads, self.value_dim))

    def scan(
        self,
        build: Builder,
        layer: int,
        module: str,
        inputs: tuple[View, View, View, View, View | None],
        gate: View,
    ) -> View:
        """`inputs` are the op's. The result follows `gate`, as the activation op needs it to."""
        own = self.own(build)
        problem = ScanProblem(
            dtype=build.dtype,
            heads=len(own.heads),
            key_heads=len(own.key_heads),
            key_dim=self.key_dim,
            value_dim=self.value_dim,
            delta_rule=inputs[-1] is not None,
        )
        log_rate, step_bias, skip = (
            Vector((VectorSlice(f"{module}.{name}", self.heads, (own.heads,)),))
            for name in ("A_log", "dt_bias", "D")
        )
        out = gate.columns(gate.width, gate.width)
        constants = log_rate, step_bias, None if problem.delta_rule else skip
        build.add(problem, *inputs, *_state(build, layer, problem), out, constants=constants)
        return out

    def project_out(
        self, build: Builder, module: str, mixed: View, out: View, bias: bool = False
    ) -> None:
        whole = WeightSlice.whole(f"{module}.out_proj", out.width, self.value_width)
        build.partial_sum(mixed, whole.with_columns(self.own(build).values), out, bias)


def _apply_gate(build: Builder, gate: View, out: View) -> View:
    """`silu(gate)` times the columns that follow it."""
    problem = ActivationProblem(dtype=build.dtype, width=gate.width)
    build.add(problem, gate.columns(0, 2 * gate.width), out)
    return out


def _normalise(build: Builder, x: View, scale: VectorSlice, width: int) -> None:
    """Each stretch of `width` alone. Unlike the model's other norms, its scale has no offset."""
    eps, groups = build.spec.norm_eps, x.width // width
    problem = NormProblem(dtype=build.dtype, width=width, eps=eps, groups=groups)
    build.add(problem, x, None, x, constants=[Vector((scale,), neutral=1.0)])


@dataclass(frozen=True, kw_only=True)
class DeltaNetSpec(_ScanningSpec):
    module: str = "linear_attn"
    #: Qwen3-Next's: two projections in place of four, with their rows grouped by key head.
    interleaved: bool = False

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        own = self.own(build)
        keys, values = len(own.keys), len(own.values)
        channels = own.keys, span(own.keys, 1, self.key_width)
        qkv = (*channels, span(own.values, 1, 2 * self.key_width))
        if self.interleaved:
            wide, narrow = self._interleaved_slices(module, x.width, own)
        else:
            wide = [
                WeightSlice.whole(f"{module}.in_proj_qkv", self.channels, x.width).with_rows(*qkv),
                WeightSlice.whole(f"{module}.in_proj_z", self.value_width, x.width).with_rows(
                    own.values
                ),
            ]
            narrow = [
                WeightSlice.whole(f"{module}.{name}", self.heads, x.width).with_rows(own.heads)
                for name in ("in_proj_b", "in_proj_a")
            ]
        projected, gate = build.linear(x, wide, "qkv").split(2 * keys + values, values)
        # These few rows set how long each head remembers, so they stay dense.
        scalars = View("head_scalars", 2 * len(own.heads))
        build.matmul(x, Matrix(tuple(narrow), build.precision.dense), scalars)
        beta, step = scalars.split(len(own.heads), len(own.heads))

        convolved = self.convolve(build, layer, f"{module}.conv1d", projected, self.channels, qkv)
        query, key, value = convolved.split(keys, keys, values)
        mixed = self.scan(build, layer, module, (query, key, value, step, beta), gate)
        scale = VectorSlice.whole(f"{module}.norm.weight", self.value_dim, repeats=len(own.heads))
        _normalise(build, mixed, scale, self.value_dim)
        self.project_out(build, module, _apply_gate(build, gate, View("attended", values)), out)

    def _interleaved_slices(
        self, module: str, width: int, own: _Own
    ) -> tuple[list[WeightSlice], list[WeightSlice]]:
        group = self.heads // self.key_heads

        def regrouped(name: str, *parts: tuple[range, int, int]) -> list[WeightSlice]:
            """A part is its own heads, how many of them a key head has, and the rows of each."""
            stride = sum(count * size for _, count, size in parts)
            rows, offset = [], 0
            for heads, count, size in parts:
                firsts = (head // count * stride + offset + head % count * size for head in heads)
                rows += [range(first, first + size) for first in firsts]
                offset += count * size
            whole = WeightSlice.whole(f"{module}.{name}", self.key_heads * stride, width)
            return [whole.with_rows(*rows)]

        key, value = (own.key_heads, 1, self.key_dim), (own.heads, group, self.value_dim)
        scalar = own.heads, group, 1
        wide = regrouped("in_proj_qkvz", key, key, value, value)
        return wide, regrouped("in_proj_ba", scalar, scalar)


@dataclass(frozen=True, kw_only=True)
class Mamba2Spec(_ScanningSpec):
    module: str = "mamba"
    projection_bias: bool = False

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        own, inner = self.own(build), self.value_width
        keys, values = len(own.keys), len(own.values)
        channels = own.values, span(own.keys, 1, inner), span(own.keys, 1, inner + self.key_width)
        # It is stored as the gate, the convolution's channels and the steps. The gate goes last.
        whole = WeightSlice.whole(f"{module}.in_proj", inner + self.channels + self.heads, x.width)
        rows = [span(each, 1, inner) for each in channels]
        piece = whole.with_rows(*rows, span(own.heads, 1, inner + self.channels), own.values)
        projected, step, gate = build.linear(x, [piece], "qkv", self.projection_bias).split(
            values + 2 * keys, len(own.heads), values
        )
        convolution = f"{module}.conv1d"
        convolved = self.convolve(build, layer, convolution, projected, self.channels, channels)
        value, key, query = convolved.split(values, keys, keys)
        self.scan(build, layer, module, (query, key, value, step, None), gate)

        # The norm spans the heads that share a key. If several ranks have those, each gets all.
        shared = build.shard.size > self.key_heads
        covered = range(inner) if shared else own.values
        normed = View("every_head" if shared else "attended", len(covered))
        mixed = normed.columns(own.values.start - covered.start, values)
        if shared:
            build.add(Glue.CLEAR, normed)
        _apply_gate(build, gate, mixed)
        if shared:
            build.all_reduce(normed)
        scale = VectorSlice(f"{module}.norm.weight", inner, (covered,))
        _normalise(build, normed, scale, inner // self.key_heads)
        self.project_out(build, module, mixed, out, self.projection_bias)
