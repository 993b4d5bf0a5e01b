"""Kernels in plain torch, which any GPU backend can offer. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from accel.lowbit.formats import DENSE_DTYPES
from accel.spi import Device, Kernel, LinearProblem, Reason, lazy

__all__ = ["ACTIVATIONS", "PORTABLE_LAYOUT", "PRIORITY", "portable_kernels"]

#: Below a backend's own kernels and Triton's.
PRIORITY = 10
#: The `Kernel.layout` of kernels that read weights in their portable form, and of attention.
PORTABLE_LAYOUT = "portable"

#: The features that the activation and experts ops share.
ACTIVATIONS = frozenset({"gelu", "gelu-tanh", "squared-relu", "clamped-swiglu", "ungated"})
#: What these kernels implement, by op.
FEATURES: Mapping[str, frozenset[str]] = {
    "embedding": frozenset({"scale"}),
    "linear": frozenset({"bias", "grouped"}),
    "gather": frozenset(),
    "indexer": frozenset({"fp8-cache"}),
    "sparse_attention": frozenset({"fp8-cache"}),
    "convolution": frozenset({"gated"}),
    "scan": frozenset({"delta-rule"}),
    "norm": frozenset({"layer-norm", "grouped"}),
    "activation": ACTIVATIONS | {"soft-cap"},
    "gate": frozenset({"gelu-tanh"}),
    "route": frozenset({"sigmoid", "grouped", "scaled"}),
    "experts": ACTIVATIONS | {"bias", "two-formats", "separate-up"},
    "rotary": frozenset(
        {"partial", "latent", "fp8-cache", "write-only", "rotate-only", "strided-cache"}
    ),
    "attention": frozenset({"window", "soft-cap", "sinks", "latent", "fp8-cache", "strided-cache"}),
    "sample": frozenset(),
}


def portable_kernels(backend: str) -> list[Kernel]:
    """A kernel for every op and every format, with which a backend needs no other."""

    def kernel(name: str, op: str, target: str, **more: Any) -> Kernel:
        return Kernel(
            name=name,
            op=op,
            backend=backend,
            bind=lazy(f"{__name__}.{target}"),
            priority=PRIORITY,
            pads_prompts=op == "rotary",
            **{"features": FEATURES[op], "capturable": True, **more},
        )

    autotuned = {"layout": PORTABLE_LAYOUT}
    tiles = {"features": frozenset({"bias"}), "objections": nothing_to_expand, **autotuned}
    small_ops = ("embedding", "gather", "norm", "activation", "gate", "route", "rotary", "sample")
    return [
        kernel("torch-dense", "linear", "linear:bind_dense", objections=_not_dense, **autotuned),
        kernel("torch-tiles", "linear", "linear:bind_tiles", **tiles),
        kernel(
            "torch-sdpa", "attention", "attention:bind_attention", capturable=False, **autotuned
        ),
        kernel("torch", "indexer", "sparse:bind_indexer", capturable=False),
        kernel("torch", "sparse_attention", "sparse:bind_sparse_attention"),
        kernel("torch", "convolution", "recurrent:TorchConvolution", capturable=False),
        kernel("torch", "scan", "recurrent:TorchScan", capturable=False),
        kernel("torch", "experts", "experts:bind_experts"),
        *(kernel("torch", op, f"ops:bind_{op}") for op in small_ops),
    ]


def _is_dense(problem: LinearProblem) -> bool:
    """The weights are stored in the dtype of the activations."""
    return DENSE_DTYPES.get(problem.format) == problem.dtype


def _not_dense(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    if not _is_dense(problem):
        yield f"needs {problem.dtype} weights, and these are {problem.format}"


def nothing_to_expand(problem: LinearProblem, device: Device) -> Iterator[Reason]:
    """The objection of a kernel that expands tiles of a weight for a dense product."""
    if _is_dense(problem):
        yield f"has nothing to expand in {problem.format} weights"
