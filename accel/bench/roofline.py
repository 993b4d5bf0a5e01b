"""The ceiling on decoding: every step reads the weights and the cache once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.runner.bandwidth import device_bandwidth
from accel.engine.step import Executor
from accel.models.caches import CacheGroup, CacheKind
from accel.models.layout import ModelLayout, bytes_of, caches_of, placed
from accel.models.parts import Op
from accel.planning.launch import LaunchPlan
from accel.spi import ExpertsProblem


def step_bytes(layout: ModelLayout, sequences: int, context: float) -> float:
    """What one decode step has to read, for a batch of sequences with this many tokens each."""
    spec = layout.spec
    unread = 0.0 if spec.tied_embeddings else bytes_of(layout.entry)
    unread += _unchosen_bytes(layout.ops, sequences)
    cached = sum(
        _blocks_read(cache.group, context) * cache.block_bytes
        for layer in layout.layers
        for cache in caches_of(layer)
    )
    return layout.weight_bytes - unread + sequences * cached


def _unchosen_bytes(ops: Iterable[Op], sequences: int) -> float:
    """Of the experts that no sequence of the batch chooses, if they choose at random."""
    return sum(
        (1 - op.what.top_k / op.what.experts) ** sequences * bytes_of([op])
        for op in ops
        if isinstance(op.what, ExpertsProblem)
    )


def _blocks_read(group: CacheGroup, context: float) -> float:
    if group.kind is CacheKind.RECURRENT:
        return 1
    return min(context, group.window or context) / group.block_size


def read_bandwidth(plan: LaunchPlan, executor: Executor, sequences: int, context: float) -> float:
    """Bytes a second at which a launch reads a step: its devices together, and the host in turn."""
    devices = (
        executor.bandwidth() if isinstance(executor, ParallelExecutor) else device_bandwidth(plan)
    )
    hosts = [rank.host for rank in plan.ranks if rank.host]
    if not hosts:
        return devices
    threads = sum(host.threads for host in hosts if host.identity == hosts[0].identity)
    host = device_bandwidth(plan, replace(hosts[0], threads=threads))
    ops = placed(plan.layout.ops, on_host=True)
    on_host = bytes_of(ops) - _unchosen_bytes(ops, sequences)
    share = on_host / step_bytes(plan.layout, sequences, context)
    return 1 / (share / host + (1 - share) / devices)
