"""Places a model on its ranks: layers by bytes, against each device's own memory."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from accel.models.layout import ModelLayout, bytes_of, caches_of, placed
from accel.models.shard import Shard, require_splittable
from accel.planning.memory import (
    LEAST_CONTEXT,
    LEAST_SHARED_TOKENS,
    Footprint,
    MemoryPlan,
    StepLimits,
    block_bytes,
    memory_budget,
    size_cache,
    step_limits,
)
from accel.planning.split import Fill, least_peak, split_layers
from accel.settings import Settings
from accel.spi import Device, Finding, InputError


@dataclass(frozen=True)
class RankPlan:
    shard: Shard
    device: Device
    memory: MemoryPlan
    #: The CPU of its machine, where it has experts in host memory.
    host: Device | None = None

    @property
    def layers(self) -> range:
        assert self.shard.layers is not None
        return self.shard.layers


@dataclass(frozen=True)
class Split:
    """Each stage's layers and each rank's bytes, whether or not they fit."""

    stages: list[range]
    footprints: list[Footprint]
    limits: StepLimits

    def fit(self, settings: Settings) -> list[RankPlan]:
        """Raises LaunchError where a rank has too little memory."""
        size = len(self.footprints) // len(self.stages)
        shards = (Shard(layers, rank, size) for layers in self.stages for rank in range(size))
        devices = (footprint.device for footprint in self.footprints)
        plans = size_cache(self.footprints, self.limits, settings)
        return list(map(RankPlan, shards, devices, plans))


class _Slice:
    """The bytes of one tensor-parallel rank, for any run of the parts between `cuts`."""

    def __init__(
        self, layout: ModelLayout, limits: StepLimits, cuts: Sequence[int], draft_bytes: int
    ) -> None:
        parts = [
            [op for layer in layout.layers[first:stop] for op in layer]
            for first, stop in itertools.pairwise(cuts)
        ]
        self.caches = [caches_of(ops) for ops in parts]
        self._block_bytes = [block_bytes(caches, limits.cache.groups) for caches in self.caches]
        self._parts = len(parts)
        self._before, self._host_before = (
            [0, *itertools.accumulate(bytes_of(placed(ops, on_host)) for ops in parts)]
            for on_host in (False, True)
        )
        self._host_buffers = limits.cache.step_tokens * layout.host_token_bytes()
        self._entry, self._head = bytes_of(layout.entry), bytes_of([*layout.exit, *layout.head])
        self._whole = self._before[-1] + bytes_of([*layout.entry, *layout.exit, *layout.head])
        self._buffers, self._last_only = (
            limits.buffer_bytes(layout),
            limits.logit_bytes(layout) + draft_bytes,
        )

    def weight_bytes(self, first: int, stop: int) -> int:
        if stop - first == self._parts:
            return self._whole  # only here does a tied head share the embedding's memory
        ends = self._entry if first == 0 else self._head if stop == self._parts else 0
        return self._before[stop] - self._before[first] + ends

    def host_bytes(self, first: int, stop: int) -> int:
        experts = self._host_before[stop] - self._host_before[first]
        return experts + self._host_buffers if experts else 0

    def buffer_bytes(self, stop: int) -> int:
        return self._buffers + (self._last_only if stop == self._parts else 0)

    def cache_before(self, blocks: Sequence[int]) -> list[int]:
        """The bytes of the caches before each cut."""
        each = (sum(map(operator.mul, blocks, own)) for own in self._block_bytes)
        return [0, *itertools.accumulate(each)]


class Planner:
    """Splits one model, at one tensor-parallel size, over any list of devices like these."""

    def __init__(self, whole: ModelLayout, settings: Settings, devices: Sequence[Device]) -> None:
        require_parallel_sizes(whole, settings)
        self._settings, self._cuts, self._parts = settings, whole.cuts, whole.most_stages
        layouts, self._kinds = _distinct_layouts(whole, settings.tensor_parallel_size)
        self._limits = step_limits(layouts[self._kinds[-1]], settings, devices)
        self._slices = {
            kind: _Slice(layout, self._limits, self._cuts, whole.draft_bytes)
            for kind, layout in layouts.items()
        }

    def split(self, devices: Sequence[Device]) -> Split:
        """`devices` are those of the ranks, stage by stage."""
        size, groups = len(self._kinds), self._groups(devices)

        def overflows(context: int) -> bool:
            return least_peak(self._parts, len(groups), self._fill(groups, context)) > 1

        # The split is made for one whole context, or for as much of one as any split can hold.
        context, block = self._limits.context, self._limits.cache.block_size
        if overflows(context):
            shorter = range(block, context, block)
            context = 0 if overflows(0) else bisect.bisect(shorter, False, key=overflows) * block
        stages = split_layers(self._parts, len(groups), self._fill(groups, context))
        footprints = [
            self._footprint(rank, device, stages[rank // size], len(devices))
            for rank, device in enumerate(devices)
        ]
        return Split(list(map(self._layers, stages)), footprints, self._limits)

    def fits(self, devices: Sequence[Device]) -> bool:
        """Whether memory suffices for a split, which is quicker to say than which split."""
        groups = self._groups(devices)
        context = self._settings.max_model_len or min(self._limits.context, LEAST_CONTEXT)
        if (self._settings.kv_cache_tokens or math.inf) < (self._settings.max_model_len or 0):
            return False
        return least_peak(self._parts, len(groups), self._fill(groups, context)) <= 1

    def has_room(self, devices: Sequence[Device], context: int) -> bool:
        """Whether some split holds this context, and a few typical sequences side by side."""
        groups, tokens = self._groups(devices), min(context, LEAST_SHARED_TOKENS)
        return least_peak(self._parts, len(groups), self._fill(groups, context, tokens)) <= 1

    def _groups(self, devices: Sequence[Device]) -> list[Sequence[Device]]:
        size = len(self._kinds)
        return [devices[first : first + size] for first in range(0, len(devices), size)]

    def _layers(self, parts: range) -> range:
        return range(self._cuts[parts.start], self._cuts[parts.stop])

    def _fill(self, groups: Sequence[Sequence[Device]], context: int, tokens: int = 0) -> Fill:
        tightest: list[dict[_Slice, int]] = [{} for _ in groups]
        for budgets, group in zip(tightest, groups, strict=True):
            for kind, device in zip(self._kinds, group, strict=True):
                own, budget = self._slices[kind], max(1, memory_budget(self._settings, device))
                budgets[own] = min(budget, budgets.get(own, budget))
        blocks = self._limits.cache.blocks(context, tokens) if context else ()
        cache_before = {own: own.cache_before(blocks) for own in self._slices.values()}

        def fill(stage: int, first: int, stop: int) -> float:
            most = 0.0
            for own, budget in tightest[stage].items():
                cache = cache_before[own][stop] - cache_before[own][first]
                needed = own.weight_bytes(first, stop) + own.buffer_bytes(stop) + cache
                most = max(most, needed / budget)
            return most

        return fill

    def _footprint(self, rank: int, device: Device, parts: range, world_size: int) -> Footprint:
        own, layers = self._slices[self._kinds[rank % len(self._kinds)]], self._layers(parts)
        place = f" (rank {rank}, layers {layers[0]} to {layers[-1]})" if world_size > 1 else ""
        return Footprint(
            device=device,
            weight_bytes=own.weight_bytes(parts.start, parts.stop),
            buffer_bytes=own.buffer_bytes(parts.stop),
            caches=[cache for part in parts for cache in own.caches[part]],
            label=device.label + place,
            host_bytes=own.host_bytes(parts.start, parts.stop),
        )


def require_parallel_sizes(layout: ModelLayout, settings: Settings) -> None:
    require_splittable(layout.spec, layout.precision, settings.tensor_parallel_size)
    layers, most, stages = len(layout.layers), layout.most_stages, settings.pipeline_parallel_size
    if stages > most:
        tied = f", which share caches in {most} runs" if most < layers else ""
        message = f"The model has {layers} layers{tied}, too few for {stages} pipeline stages."
        fix = f"Pass --pipeline-parallel-size {most} or less."
        raise InputError(Finding.error("too-many-stages", message, fix))


def _distinct_layouts(
    whole: ModelLayout, size: int
) -> tuple[dict[Hashable, ModelLayout], list[Hashable]]:
    """A layout for each kind of rank, and each rank's kind. Ranks of a kind have equal bytes."""
    if size == 1:
        return {None: whole}, [None]
    spec = whole.spec
    block_sizes = sorted({1, *(matrix.format.block_size for matrix in whole.matrices())})
    shared = [spec.vocab_size, *(size for block in spec.blocks for size in block.uneven_sizes)]
    layouts: dict[Hashable, ModelLayout] = {}
    kinds: list[Hashable] = []
    for shard in (Shard(None, rank, size) for rank in range(size)):
        widths = (len(shard.share(total, block)) for total in shared for block in block_sizes)
        kinds.append((shard.rank == 0, *widths))  # rank 0 alone has the biases of partial sums
        if kinds[-1] not in layouts:
            layouts[kinds[-1]] = ModelLayout(spec, whole.precision, shard)
    return layouts, kinds
