"""Triton kernels, which any GPU backend can offer. Importing this imports neither it nor torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from accel.kernels.portable import ACTIVATIONS, PORTABLE_LAYOUT, nothing_to_expand
from accel.kernels.triton.tunings import Tunings
from accel.lowbit.formats import FORMATS as BUILT_IN_FORMATS
from accel.spi import (
    AttentionProblem,
    BoundOp,
    Device,
    EmbeddingProblem,
    ExpertsProblem,
    IndexerProblem,
    Kernel,
    LinearProblem,
    Problem,
    Reason,
    ScanProblem,
    SparseAttentionProblem,
    lazy,
)
from accel.spi.text import size_text

__all__ = ["PRIORITY", "RULES", "Tunings", "triton_kernels"]

Objections = Callable[[Any, Device], Iterable[Reason]]

#: Above torch's portable kernels.
PRIORITY = 50
#: What Triton needs of the host, for `Checks.rule_files`. Their stage is `toolchain`.
RULES = Path(__file__).with_name("rules.yaml")
#: The formats that `readers.py` reads.
FORMATS = tuple(BUILT_IN_FORMATS)
MAX_HEAD_DIM = 512
MAX_LATENT_DIM = 512
#: A program of the scan keeps this many rows of a state in registers.
MAX_SCAN_KEY_DIM = 256
#: A program of the indexer holds all heads of a query.
MAX_INDEXER_SIZE = 128
#: What these kernels implement, by op.
_FEATURES: Mapping[str, frozenset[str]] = {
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
    "sample": frozenset({"adjustments"}),
}
_USE_DOT = ("linear", "experts", "attention", "scan", "indexer", "sparse_attention")
_PADS_PROMPTS = ("rotary", "attention", "convolution", "scan")
#: The ops whose binaries the usual self-test would not all reach. `self_tests.py` has theirs.
_OWN_SELF_TESTS = ("linear", "experts", "sparse_attention", "sample")
_COMPILE_AHEAD = lazy(f"{__name__}.common:compile_ahead")


def triton_kernels(
    backend: str,
    tunings: Callable[[Device], Tunings] = lambda device: Tunings(),
    objections: Objections = lambda problem, device: (),
    against_dot: Objections | None = None,
) -> list[Kernel]:
    """The kernels under a backend's name. Its `objections` are added to each kernel's own.

    `against_dot` gives the reasons why `tl.dot` would not suit a problem on a device. Where there
    are any, the kernels that use it refuse, and those named `triton-vector` take their place.
    """

    def tiles_for(problem: Problem, device: Device) -> Tunings:
        # The larger tiles are for tensor cores, which have no exact float32 product.
        return Tunings() if problem.dtype == "float32" and not against_dot else tunings(device)

    def self_tests(name: str) -> Any:
        tests = lazy(f"{__name__}.self_tests:{name}")
        return lambda problem, device: tests(tiles_for(problem, device), problem)

    def dot_is_slow(problem: Problem, device: Device) -> list[Reason]:
        return list(against_dot(problem, device)) if against_dot else []

    def dot_is_fast(problem: Problem, device: Device) -> Iterator[Reason]:
        if not dot_is_slow(problem, device):
            yield "is for problems that tl.dot does not suit"

    def kernel(name: str, op: str, target: str, *own: Objections, **more: Any) -> Kernel:
        if name == "triton" and op in _USE_DOT:
            own = (dot_is_slow, *own)

        def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
            tiles = tiles_for(problem, device)
            bound: BoundOp = lazy(f"{__name__}.{target}")(tiles, problem, device, *constants)
            return bound

        def every_objection(problem: Problem, device: Device) -> list[Reason]:
            return [reason for ask in (objections, *own) for reason in ask(problem, device)]

        usual: dict[str, Any] = {
            "features": _FEATURES[op],
            "pads_prompts": op in _PADS_PROMPTS,
            "priority": PRIORITY,
        }
        if name == "triton" and op in _OWN_SELF_TESTS:
            usual["self_tests"] = self_tests(op)
        return Kernel(
            name=name,
            op=op,
            backend=backend,
            bind=bind,
            objections=every_objection,
            capturable=True,
            compile_ahead=_COMPILE_AHEAD,
            **{**usual, **more},
        )

    def vector(op: str, target: str, *own: Objections, **more: Any) -> Kernel:
        """It ranks above `triton-tiles`, as `triton` does by its name."""
        return kernel("triton-vector", op, target, dot_is_fast, *own, priority=PRIORITY + 1, **more)

    autotuned = {"layout": PORTABLE_LAYOUT}
    tiles = {"features": frozenset({"bias"}), **autotuned}
    experts = _no_reader, _experts_too_large
    passes = {"self_tests": self_tests("linear_in_passes"), **autotuned}
    pairs = {"self_tests": self_tests("experts"), **autotuned}
    contiguous = _FEATURES["attention"] - {"strided-cache"}
    by_token = {"features": contiguous, "pads_prompts": False, **autotuned}
    without_dot = [
        vector("linear", "vector:bind_linear", _no_reader, **passes),
        vector("attention", "vector_attention:bind", _head_too_large, **by_token),
        vector("scan", "vector:bind_scan", _key_too_large),
        vector("experts", "vector:ExpertsByPairs", *experts, **pairs),
        kernel("triton-tiles", "experts", "expert_tiles:ExpertsByTiles", *experts, **pairs),
    ]
    return [
        *(without_dot if against_dot else ()),
        kernel("triton", "linear", "linear:bind_fused", _no_reader, **autotuned),
        kernel(
            "triton-tiles", "linear", "lookup:bind_tiles", _no_reader, nothing_to_expand, **tiles
        ),
        kernel("triton", "embedding", "lookup:bind_embedding", _no_reader),
        kernel("triton", "attention", "attention:bind", _head_too_large, **autotuned),
        kernel("triton", "rotary", "rotary:RotaryOp"),
        kernel("triton", "indexer", "indexer:bind", _indexer_too_large),
        kernel("triton", "sparse_attention", "sparse_attention:bind", _head_too_large),
        kernel("triton", "convolution", "convolution:bind"),
        kernel("triton", "scan", "scan:bind", _key_too_large),
        kernel("triton", "norm", "fused:NormOp"),
        kernel("triton", "activation", "fused:ActivationOp"),
        kernel("triton", "route", "route:bind"),
        kernel("triton", "sample", "sample:bind"),
        kernel("triton", "experts", "experts:ExpertsOp", *experts, **autotuned),
        *(kernel("triton", op, f"fused:bind_{op}") for op in ("gate", "gather")),
    ]


def _no_reader(
    problem: LinearProblem | EmbeddingProblem | ExpertsProblem, device: Device
) -> Iterator[Reason]:
    formats = problem.formats if isinstance(problem, ExpertsProblem) else (problem.format,)
    for format in sorted(set(formats) - set(FORMATS)):
        yield f"reads the built-in formats, and the weights are {format}"


def _indexer_too_large(problem: IndexerProblem, device: Device) -> Iterator[Reason]:
    if (size := max(problem.heads, problem.head_dim)) > MAX_INDEXER_SIZE:
        yield f"needs at most {MAX_INDEXER_SIZE} heads of at most that size, and this has {size}"


def _head_too_large(
    problem: AttentionProblem | SparseAttentionProblem, device: Device
) -> Iterator[Reason]:
    if (size := problem.head_dim - problem.latent_dim) > MAX_HEAD_DIM:
        yield f"needs a head size of at most {MAX_HEAD_DIM}, and this is {size}"
    if problem.latent_dim > MAX_LATENT_DIM:
        yield f"needs a latent size of at most {MAX_LATENT_DIM}, and this is {problem.latent_dim}"


def _key_too_large(problem: ScanProblem, device: Device) -> Iterator[Reason]:
    if problem.key_dim > MAX_SCAN_KEY_DIM:
        yield f"needs a key size of at most {MAX_SCAN_KEY_DIM}, and this is {problem.key_dim}"


def _experts_too_large(problem: ExpertsProblem, device: Device) -> Iterator[Reason]:
    if set(problem.formats) <= set(FORMATS) and device.max_allocation is not None:
        matrices = zip(problem.formats, problem.shapes, strict=True)
        largest = max(BUILT_IN_FORMATS[format].bytes_for(*shape) for format, shape in matrices)
        size = problem.experts * largest
        if size >= device.max_allocation:
            limit = size_text(device.max_allocation)
            yield f"needs one allocation of {size_text(size)}, and the limit is {limit}"
