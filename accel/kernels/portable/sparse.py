"""The indexer and sparse attention: the reference's forms, within a device's scratch memory."""

from __future__ import annotations

from accel.kernels.ops import indexer, sparse_attention
from accel.kernels.portable.pieces import scratch_bytes
from accel.spi import DTYPE_BYTES, BoundOp, Device, IndexerProblem, SparseAttentionProblem


def bind_indexer(problem: IndexerProblem, device: Device) -> BoundOp:
    return indexer.bind_indexer(problem, device, _most_values(device))


def bind_sparse_attention(problem: SparseAttentionProblem, device: Device) -> BoundOp:
    return sparse_attention.bind_sparse_attention(problem, device, _most_values(device))


def _most_values(device: Device) -> int:
    return scratch_bytes(device) // DTYPE_BYTES["float32"]
