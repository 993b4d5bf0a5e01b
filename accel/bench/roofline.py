"""The ceiling on decoding: every step reads the weights and the cache once."""

from __future__ import annotations

from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.runner.bandwidth import device_bandwidth
from accel.engine.step import Executor
from accel.models.layout import KV_BLOCK_SIZE, ModelLayout, bytes_of
from accel.planning.launch import LaunchPlan
from accel.spi import AttentionProblem


def step_bytes(layout: ModelLayout, sequences: int, context: float) -> float:
    """What one decode step has to read, for a batch of sequences with this many tokens each."""
    spec = layout.spec
    unread = 0.0 if spec.tied_embeddings else bytes_of(layout.entry)
    if spec.experts:
        # The share of experts that no sequence of the batch chooses, if they choose at random.
        idle = (1 - spec.experts.top_k / spec.experts.count) ** sequences
        unread += idle * sum(matrix.bytes for matrix in layout.matrices() if matrix.experts)
    seen = [
        min(context, op.what.window or context)
        for op in layout.ops
        if isinstance(op.what, AttentionProblem)
    ]
    token_bytes = layout.caches_per_layer * layout.block_bytes / KV_BLOCK_SIZE
    return layout.weight_bytes - unread + sequences * sum(seen) * token_bytes


def read_bandwidth(plan: LaunchPlan, executor: Executor) -> float:
    """Bytes a second that a launch's devices read together."""
    return (
        executor.bandwidth() if isinstance(executor, ParallelExecutor) else device_bandwidth(plan)
    )
