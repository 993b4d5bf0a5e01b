"""The ceiling on decoding: every step reads the weights and the cache once."""

from __future__ import annotations

from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.runner.bandwidth import device_bandwidth
from accel.engine.step import Executor
from accel.models.caches import CacheGroup, CacheKind
from accel.models.layout import ModelLayout, bytes_of, caches_of
from accel.planning.launch import LaunchPlan
from accel.spi import ExpertsProblem


def step_bytes(layout: ModelLayout, sequences: int, context: float) -> float:
    """What one decode step has to read, for a batch of sequences with this many tokens each."""
    spec = layout.spec
    unread = 0.0 if spec.tied_embeddings else bytes_of(layout.entry)
    for op in layout.ops:
        if isinstance(op.what, ExpertsProblem):
            # The share of experts that no sequence of the batch chooses, if they choose at random.
            unread += (1 - op.what.top_k / op.what.experts) ** sequences * bytes_of([op])
    cached = sum(
        _blocks_read(cache.group, context) * cache.block_bytes
        for layer in layout.layers
        for cache in caches_of(layer)
    )
    return layout.weight_bytes - unread + sequences * cached


def _blocks_read(group: CacheGroup, context: float) -> float:
    if group.kind is CacheKind.RECURRENT:
        return 1
    return min(context, group.window or context) / group.block_size


def read_bandwidth(plan: LaunchPlan, executor: Executor) -> float:
    """Bytes a second that a launch's devices read together."""
    return (
        executor.bandwidth() if isinstance(executor, ParallelExecutor) else device_bandwidth(plan)
    )
