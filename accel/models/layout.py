"""One shard of a model as a list of ops. The planner counts it, and the decoder runs it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from accel.models.caches import VALUE_BYTES, Cache, CacheGroup
from accel.models.layers import layer_inputs, vocabulary
from accel.models.layers.builder import Builder
from accel.models.layers.layer import NORMED, RESIDUAL, UPDATE, decoder_layer, mtp_input
from accel.models.parts import Glue, Matrix, Op, RopeTable, Vector, View
from accel.models.placement import FROM_HOST, TO_HOST, with_experts_on_host
from accel.models.precision import Precision
from accel.models.shard import WHOLE, Shard, require_splittable
from accel.models.spec import ModelSpec
from accel.settings import Settings
from accel.spi import DTYPE_BYTES, ExpertsProblem, Finding, Problem, SampleProblem

#: Endings of buffers that older checkpoints hold, and that are worked out anew.
_SAVED_BUFFERS = ("inv_freq", "cos_cached", "sin_cached")


class ModelLayout:
    """What a rank is made of, known before any weight is read.

    A step runs `entry`, each of `layers` and `exit` on every token, and then `head` on the tokens
    that are sampled from. Only the first stage has an entry, and only the last a head.
    """

    #: What the last stage has to leave free for a draft model.
    draft_bytes = 0
    #: What passes from the entry to every layer, and so from one stage to the next.
    carried: tuple[View, ...] = ()

    def __init__(self, spec: ModelSpec, precision: Precision, shard: Shard = WHOLE) -> None:
        require_splittable(spec, precision, shard.size)
        self.spec, self.precision, self.shard = spec, precision, shard
        own = shard.layers or range(len(spec.layers))
        self.is_first, self.is_last = own.start == 0, own.stop == len(spec.layers)
        build = Builder(spec, precision, shard)
        residual, update = build.hidden(RESIDUAL), build.hidden(UPDATE)
        self.carried = (residual,)
        if spec.layer_input_width:
            self.carried += (layer_inputs.every_input(spec),)

        def built() -> list[Op]:
            ops, build.ops = build.ops, []
            return ops

        if self.is_first:
            vocabulary.embedding(build, residual)
            if spec.layer_input_width:
                layer_inputs.prepare(build, residual)
        if spec.mtp_input:
            mtp_input(build, spec.mtp_input)
        self.entry = built()
        self.layers: list[list[Op]] = []
        for layer in own:
            decoder_layer(build, layer, None if layer == own.start else update)
            on_host = layer in precision.host_layers
            self.layers.append(with_experts_on_host(built()) if on_host else built())
        if self.is_last:
            normed, eps = build.hidden(NORMED), spec.residual_norm_eps
            build.norm(spec.names.final_norm, residual, normed, update, eps, spec.logit_scale)
        else:
            build.add(Glue.ADD, residual, update)
        self.exit = built()
        if self.is_last:
            vocabulary.head(build)
        self.head = built()

        self.sample = SampleProblem(dtype=precision.activations, vocab_size=spec.vocab_size)
        self._unsuited = build.unsuited
        self._body = [*self.entry, *(op for layer in self.layers for op in layer), *self.exit]
        self.caches = caches_of(self._body)
        if any(cache.layer < own.start for cache in self.caches):
            raise ValueError(f"layer {own.start} or a later one reads an earlier stage's cache")
        self.cache_groups: tuple[CacheGroup, ...] = tuple(sorted({c.group for c in self.caches}))

    @property
    def ops(self) -> list[Op]:
        return [*self._body, *self.head]

    def limit(self, settings: Settings) -> Settings:
        """The settings that this model runs with."""
        return settings

    @cached_property
    def expert_layers(self) -> list[int]:
        """The indices in `layers` of those that have routed experts."""
        return [
            index
            for index, ops in enumerate(self.layers)
            if any(isinstance(op.what, ExpertsProblem) for op in ops)
        ]

    def with_host_experts(self, count: int) -> ModelLayout:
        """The whole model, with the experts of the first `count` layers that have any moved."""
        layers = tuple(self.expert_layers[:count])
        if layers == self.precision.host_layers:
            return self
        layout = ModelLayout(self.spec, replace(self.precision, host_layers=layers))
        layout.draft_bytes = self.draft_bytes
        return layout

    def problems(self, on_host: bool = False) -> list[Problem]:
        """Every distinct problem that a step poses to the device, or to the host beside it."""
        posed = [op.what for op in placed(self.ops, on_host) if isinstance(op.what, Problem)]
        samples = self.is_last and not on_host
        return list(dict.fromkeys([*posed, *([self.sample] if samples else [])]))

    def matrices(self) -> list[Matrix]:
        """Every matrix in memory. A tied head is the embedding, and is listed once."""
        return [weight for weight in weights_of(self.ops) if isinstance(weight, Matrix)]

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that it reads from a checkpoint, with their whole shapes."""
        return dict(shape for weight in weights_of(self.ops) for shape in weight.shapes())

    def is_leftover(self, tensor: str) -> bool:
        """Whether a checkpoint may hold this tensor although the model does not read it."""
        names = self.spec.names
        if tensor.startswith(f"{names.head}."):
            return self.spec.tied_embeddings and not tensor.endswith(".bias")
        return tensor.endswith(_SAVED_BUFFERS) or tensor.startswith(names.unused)

    @property
    def weight_bytes(self) -> int:
        return bytes_of(self.ops)

    @property
    def most_stages(self) -> int:
        return len(self.cuts) - 1

    @cached_property
    def cuts(self) -> list[int]:
        """Where a pipeline stage may start or end: never between layers that share a cache."""
        tied: set[int] = set()
        for layer, ops in enumerate(self.layers):
            tied.update(*(range(cache.layer + 1, layer + 1) for cache in caches_of(ops)))
        for layer, spec in enumerate(self.spec.layers):
            read = (block.reads_layer for block in spec.blocks if block.reads_layer is not None)
            tied.update(*(range(first + 1, layer + 1) for first in read))
        return [cut for cut in range(len(self.layers) + 1) if cut not in tied]

    def buffers(self) -> dict[str, tuple[int, str]]:
        """The width and dtype of each buffer that has a row for every token of a step."""
        buffers: dict[str, tuple[int, str]] = {}
        views = (view for op in self._body for view in op.arguments if isinstance(view, View))
        for view in (*self.carried, *views):
            width = max(view.start + view.width, buffers.get(view.buffer, (0,))[0])
            buffers[view.buffer] = width, view.dtype or self.precision.activations
        return buffers

    def token_bytes(self) -> list[int]:
        """What one token takes in each buffer."""
        return [max(1, width) * VALUE_BYTES[dtype] for width, dtype in self.buffers().values()]

    def host_token_bytes(self) -> int:
        """What one token takes in the host's buffers."""
        buffers = self.buffers()
        crossing = (buffers[name] for name in (TO_HOST, FROM_HOST) if name in buffers)
        return sum(width * VALUE_BYTES[dtype] for width, dtype in crossing)

    def table_bytes(self, positions: int) -> int:
        """Of the rotary tables."""
        tables = {c for op in self._body for c in op.constants if isinstance(c, RopeTable)}
        rows = positions + (self.spec.long_rope_from or 0)
        return sum(rows * table.rotary_dim * DTYPE_BYTES["float32"] for table in tables)

    def findings(self) -> list[Finding]:
        """What the user should know about the precision."""
        kept = {piece.module: piece.shape[1] for piece in self._unsuited}
        again = self.precision.rounded_again(self.matrices(), self.weight_bytes)
        if not kept:
            return [*self.precision.findings, *again]
        body, widths = self.precision.body, ", ".join(map(str, sorted(set(kept.values()))))
        unsuited = Finding.warning(
            "width-unsuited-to-format",
            f"{len(kept)} matrices stay in {self.precision.dense.name}: {body.name} needs a "
            f"multiple of {body.block_size} columns, and they have {widths}.",
            first=next(iter(kept)),
        )
        return [*self.precision.findings, *again, unsuited]


def placed(ops: Iterable[Op], on_host: bool) -> list[Op]:
    return [op for op in ops if op.on_host == on_host]


def weights_of(ops: Iterable[Op]) -> list[Matrix | Vector]:
    constants = (constant for op in ops for constant in op.constants)
    return list(dict.fromkeys(c for c in constants if isinstance(c, Matrix | Vector)))


def bytes_of(ops: Iterable[Op]) -> int:
    return sum(weight.bytes for weight in weights_of(ops))


def caches_of(ops: Iterable[Op]) -> list[Cache]:
    arguments = (argument for op in ops for argument in op.arguments)
    return list(dict.fromkeys(each for each in arguments if isinstance(each, Cache)))
