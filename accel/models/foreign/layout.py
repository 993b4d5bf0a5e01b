"""A surveyed model as a list of ops, so that it is planned like any other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from accel.models.caches import Cache, CacheGroup
from accel.models.layers.builder import Builder
from accel.models.layout import ModelLayout, caches_of
from accel.models.parts import Glue, Matrix, Op, Vector, VectorSlice, View, WeightSlice
from accel.models.precision import Precision
from accel.models.shard import WHOLE, Shard
from accel.models.spec import Block, ModelSpec
from accel.settings import Settings
from accel.speculative_config import OFF, SpeculativeConfig
from accel.spi import (
    FP8_CACHE,
    AttentionProblem,
    EmbeddingProblem,
    ExpertsProblem,
    Finding,
    Format,
    InputError,
    LinearProblem,
    PagedProblem,
    RotaryProblem,
    SampleProblem,
)

#: Without paging, each further chunk of a prompt reads it again from its start. So they are long.
_UNPAGED_STEP_TOKENS = 8192
#: transformers' forward holds about this many tensors of its widest product at once.
_LIVE_PRODUCTS = 4
_ROUTERS = frozenset(("gate", "router"))


class KernelWeight(NamedTuple):
    """A parameter that is only multiplied by or looked up, and so can live in a kernel."""

    #: A tied one has several.
    names: tuple[str, ...]
    #: As a kernel takes it: `[out_features, in_features]`.
    rows: int
    columns: int
    #: Not 0 for a stack of matrices.
    experts: int
    #: The parameter is `[in_features, out_features]`.
    transposed: bool
    multiplied: bool
    looked_up: bool

    @property
    def module(self) -> str:
        return self.names[0].removesuffix(".weight")


class FusedExperts(NamedTuple):
    """Two stacks that the experts op runs together."""

    gate_up: KernelWeight
    down: KernelWeight
    top_k: int


class AttentionCall(NamedTuple):
    """One call of transformers' attention interface."""

    module: str
    heads: int
    kv_heads: int
    #: The wider of a key and a value. The other is padded with zeros.
    head_dim: int
    scale: float
    window: int | None
    soft_cap: float | None


class OwnCache(NamedTuple):
    """How to decode from the cache that transformers keeps."""

    argument: str
    #: The model does not take its position from the cache.
    needs_positions: bool
    #: What it grows by with each token.
    values: int


@dataclass(frozen=True, kw_only=True)
class Survey(Block):
    """What a transformers model's forward does. It is the one block of its spec."""

    #: The submodule whose output is the final hidden state; empty where logits stand for that.
    module: str
    weights: tuple[KernelWeight, ...]
    experts: tuple[FusedExperts, ...]
    #: The names and sizes of the tensors that stay torch's.
    dense: tuple[tuple[str, int], ...]
    #: Beginnings of the parameters that text never reaches, such as a vision tower's.
    unread: tuple[str, ...]
    attention: tuple[AttentionCall, ...]
    #: Why its attention cannot be paged, if it cannot.
    obstacle: str | None
    #: For a model that is not paged. Without one, each token takes a pass over the whole sequence.
    own_cache: OwnCache | None

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        return "it runs through transformers" if ranks > 1 else None

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        for weight in self.weights:
            build.ops += weight_ops(build, weight)
        build.ops += (experts_op(build, experts) for experts in self.experts)
        for index, call in enumerate(self.attention):
            build.ops += attention_ops(build.precision, index, call)
        # Planned, and not allocated: transformers keeps this cache itself.
        size = build.precision.kv_block_size
        shape = size, self.own_cache.values if self.own_cache else 0
        own = Cache(0, "own", CacheGroup.of_attention(size), shape, build.dtype)
        products = (w for w in self.weights if w.multiplied and not _is_vocabulary(build, w))
        widest = max((weight.rows for weight in products), default=0)
        working = View("working", _LIVE_PRODUCTS * max(widest, x.width))
        dense = [Vector((VectorSlice.whole(name, size),)) for name, size in self.dense]
        build.add(Glue.TRANSFORMERS, working, own if self.obstacle else None, out, constants=dense)


class ForeignLayout(ModelLayout):
    """Its one layer is the whole forward. The ops are counted and bound, but not run in order."""

    def __init__(self, spec: ModelSpec, precision: Precision, shard: Shard = WHOLE) -> None:
        survey = spec.layers[0].mixer
        assert isinstance(survey, Survey)
        if survey.obstacle:
            if precision.cache == FP8_CACHE:
                raise needs_own_family("--kv-cache-dtype", spec)
            precision = replace(precision, cache=precision.activations)
        elif precision.cache_follows_weights:  # nothing here bounds the keys and values
            precision = replace(precision, cache="bfloat16")
        precision = replace(precision, cache_follows_weights=False)
        self.spec, self.precision, self.shard, self.survey = spec, precision, shard, survey
        self.is_first = self.is_last = True

        build = Builder(spec, precision, shard)
        survey.lay_out(build, 0, "", build.hidden("hidden"), build.hidden("hidden"))
        self.entry = [op for op in build.ops if isinstance(op.what, EmbeddingProblem)]
        tables = {op.constants[0] for op in self.entry}
        rest = [op for op in build.ops if not isinstance(op.what, EmbeddingProblem)]
        self.head = [op for op in rest if tables.intersection(op.constants[:1])]
        self.layers, self.exit = [[op for op in rest if op not in self.head]], []
        self.sample = SampleProblem(dtype=precision.activations, vocab_size=spec.vocab_size)
        self._unsuited, self._body = build.unsuited, [*self.entry, *self.layers[0]]
        self.caches = caches_of(self._body)
        self.cache_groups = tuple(sorted({cache.group for cache in self.caches}))

    def limit(self, settings: Settings) -> Settings:
        if not self.survey.obstacle:
            return settings
        # Its cache cannot give a rejected draft back.
        if settings.speculative_config and settings.speculative_config.method != OFF:
            raise needs_own_family("--speculative-config", self.spec)
        context = settings.max_model_len or self.spec.max_positions
        tokens = settings.max_num_batched_tokens or min(context, _UNPAGED_STEP_TOKENS)
        return replace(
            settings,
            max_num_seqs=1,
            max_num_batched_tokens=tokens,
            enable_prefix_caching=False,
            speculative_config=SpeculativeConfig(method=OFF),
        )

    def findings(self) -> list[Finding]:
        obstacle = self.survey.obstacle
        message = (
            f"The engine has no {self.spec.family} family, so this model runs through "
            "transformers' forward with Accel's kernels in it, which is slower."
        )
        if obstacle:
            message += f" It takes one sequence at a time and caches no prefix, since {obstacle}."
        if obstacle and not self.survey.own_cache:
            message += " For want of a working cache, each new token reads all earlier ones again."
        fallback = Finding.warning("transformers-fallback", message, paged=not obstacle)
        return [fallback, *super().findings()]


def needs_own_family(flag: str, spec: ModelSpec) -> InputError:
    message = f"{flag} needs the engine's own decoder, which has no {spec.family} family."
    fix = f"Drop {flag}, and the model runs through transformers."
    return InputError(Finding.error("architecture-unknown", message, fix))


def weight_ops(build: Builder, weight: KernelWeight) -> Iterator[Op]:
    piece, dense = _piece(weight), build.precision.dense
    # A rounding in a router swaps a whole expert. A table of positions is small.
    is_delicate = _ROUTERS.intersection(weight.module.split(".")[-2:]) or not weight.multiplied
    if is_delicate and not (_is_vocabulary(build, weight) or build.precision.stored(piece.module)):
        matrix = Matrix((piece,), dense, experts=weight.experts)
    else:
        matrix = build.matrix([piece], build.format_of(piece), weight.experts)
    dtype, format, (rows, columns) = build.dtype, matrix.format.name, piece.shape
    if weight.multiplied:
        product = LinearProblem(dtype=dtype, format=format, in_features=columns, out_features=rows)
        yield Op(product, (matrix, None), ())
    if weight.looked_up:
        lookup = EmbeddingProblem(dtype=dtype, format=format, vocab_size=rows, width=columns)
        yield Op(lookup, (matrix,), ())


def experts_op(build: Builder, experts: FusedExperts) -> Op:
    pieces, count = [_piece(experts.gate_up), _piece(experts.down)], experts.down.experts
    gate_up, down = (build.matrix([piece], build.format_of(piece), count) for piece in pieces)
    problem = ExpertsProblem(
        dtype=build.dtype,
        format=gate_up.format.name,
        down_format=None if down.format == gate_up.format else down.format.name,
        experts=count,
        top_k=experts.top_k,
        width=experts.down.rows,
        inner=experts.down.columns,
    )
    return Op(problem, (gate_up, down), ())


def attention_ops(precision: Precision, index: int, call: AttentionCall) -> tuple[Op, Op]:
    """The write to the cache, and the attention. Each takes the two caches and their group."""
    paged = PagedProblem(
        dtype=precision.activations,
        heads=call.heads,
        kv_heads=call.kv_heads,
        head_dim=call.head_dim,
        block_size=precision.kv_block_size,
        cache_dtype=precision.cache,
    )
    group = CacheGroup.of_attention(paged.block_size, call.window)
    shape = call.kv_heads, paged.block_size, call.head_dim
    keys, values = (Cache(0, f"{part} {index}", group, shape, precision.cache) for part in "kv")
    arguments = keys, values, group
    write = RotaryProblem(**vars(paged), rotates=False)
    attend = AttentionProblem(
        **vars(paged), scale=call.scale, window=call.window, soft_cap=call.soft_cap
    )
    return Op(write, (), arguments), Op(attend, (), arguments)


def _piece(weight: KernelWeight) -> WeightSlice:
    return WeightSlice.whole(weight.module, weight.rows, weight.columns)


def _is_vocabulary(build: Builder, weight: KernelWeight) -> bool:
    return weight.module in (build.spec.names.embedding, build.spec.names.head)
