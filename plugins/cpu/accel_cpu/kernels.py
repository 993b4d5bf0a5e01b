"""The native kernels on offer, and what each cannot run."""

from __future__ import annotations

from collections.abc import Iterator

from accel.spi import (
    AccelError,
    ConvolutionProblem,
    Device,
    EmbeddingProblem,
    ExpertsProblem,
    Kernel,
    LinearProblem,
    PagedProblem,
    Problem,
    Reason,
    RotaryProblem,
    RouteProblem,
    ScanProblem,
    SparseAttentionProblem,
    SparseProblem,
    lazy,
)
from accel_cpu import backend, library

NAME = "native"
_ACTIVATIONS = "gelu", "gelu-tanh", "squared-relu", "clamped-swiglu", "ungated"
_FEATURES = {
    "embedding": {"scale"},
    "linear": {"bias", "grouped"},
    "norm": {"layer-norm", "grouped"},
    "activation": {*_ACTIVATIONS, "soft-cap"},
    "gate": {"gelu-tanh"},
    "experts": {*_ACTIVATIONS, "bias", "two-formats", "separate-up"},
    "route": {"sigmoid", "grouped", "scaled"},
    "indexer": {"fp8-cache"},
    "sparse_attention": {"fp8-cache"},
    "convolution": {"gated"},
    "scan": {"delta-rule"},
    "rotary": {"fp8-cache", "latent", "partial", "write-only", "rotate-only", "strided-cache"},
    "attention": {"fp8-cache", "latent", "window", "soft-cap", "sinks", "strided-cache"},
}
#: The module of `accel_cpu.ops` that has each op's class.
_MODULES = {
    **dict.fromkeys(("embedding", "linear", "experts"), "products"),
    **dict.fromkeys(("gather", "norm", "activation", "gate", "route", "sample"), "rowwise"),
    **dict.fromkeys(("rotary", "attention"), "attention"),
    **dict.fromkeys(("convolution", "scan"), "recurrent"),
    **dict.fromkeys(("indexer", "sparse_attention"), "sparse"),
}


def objections(problem: Problem, device: Device) -> Iterator[Reason]:
    try:
        library.load().chosen()
    except AccelError as error:
        yield from error.findings
    if problem.dtype != "float32":
        yield f"computes in float32, not {problem.dtype}"
    if isinstance(problem, EmbeddingProblem | LinearProblem | ExpertsProblem):
        formats = problem.formats if isinstance(problem, ExpertsProblem) else (problem.format,)
        for format in sorted(set(formats) - library.FORMATS.keys()):
            yield f"does not read {format} weights"
    elif isinstance(problem, PagedProblem):
        yield from _paged_objections(problem)
    elif isinstance(problem, SparseProblem):
        yield from _sparse_objections(problem)
    if isinstance(problem, LinearProblem) and problem.groups > 1 and problem.bias:
        yield "adds no bias to a grouped product"
    if isinstance(problem, ConvolutionProblem) and problem.taps not in library.TAPS:
        yield f"takes {library.TAPS[0]} to {library.TAPS[-1]} taps, not {problem.taps}"
    if isinstance(problem, ScanProblem) and problem.heads % problem.key_heads:
        yield f"cannot share {problem.key_heads} keys evenly among {problem.heads} heads"
    if isinstance(problem, RouteProblem) and problem.experts % problem.groups:
        yield f"cannot form {problem.groups} equal groups of {problem.experts} experts"


def _sparse_objections(problem: SparseProblem) -> Iterator[Reason]:
    if problem.cache_dtype not in library.CACHE_DTYPES:
        yield f"does not read a {problem.cache_dtype} cache"
    if problem.top_k < 1:
        yield f"cannot choose {problem.top_k} tokens"
    size = problem.latent_dim if isinstance(problem, SparseAttentionProblem) else problem.head_dim
    if not 0 < size <= problem.head_dim:
        yield f"cannot find a value of {size} in a key of {problem.head_dim}"


def _paged_objections(problem: PagedProblem) -> Iterator[Reason]:
    if problem.cache_dtype not in library.CACHE_DTYPES:
        yield f"does not read a {problem.cache_dtype} cache"
    if not 0 <= problem.latent_dim <= problem.head_dim:
        yield f"cannot find a value of {problem.latent_dim} in a key of {problem.head_dim}"
    if isinstance(problem, RotaryProblem):
        if problem.rotates and problem.rotary_dim not in range(0, problem.head_dim + 1, 2):
            yield f"rotates an even number of a head's elements, not {problem.rotary_dim}"
    elif problem.heads % problem.kv_heads:
        yield f"cannot share {problem.kv_heads} KV heads evenly among {problem.heads} heads"


KERNELS = tuple(
    Kernel(
        name=NAME,
        op=op,
        backend=backend.NAME,
        bind=lazy(f"accel_cpu.ops.{_MODULES[op]}:{op.title().replace('_', '')}"),
        objections=objections,
        features=frozenset(_FEATURES.get(op, ())),
        capturable=True,
    )
    for op in library.OPS
)
