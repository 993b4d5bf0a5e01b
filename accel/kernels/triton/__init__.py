"""Triton kernels, which any GPU backend can offer. Importing this imports neither it nor torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from accel.kernels.portable import PORTABLE_LAYOUT, nothing_to_expand
from accel.kernels.triton.tunings import Tunings
from accel.lowbit.formats import DENSE_DTYPES
from accel.spi import (
    AttentionProblem,
    BoundOp,
    Device,
    EmbeddingProblem,
    Kernel,
    LinearProblem,
    Problem,
    Reason,
    lazy,
)

__all__ = ["FORMATS", "PRIORITY", "Tunings", "triton_kernels"]

Objections = Callable[[Any, Device], Iterable[Reason]]

#: Above torch's portable kernels.
PRIORITY = 50
#: The formats that have a reader in `readers.py`.
FORMATS = ("sym_int4", "sym_int8", *DENSE_DTYPES)
MAX_HEAD_DIM = 256


def triton_kernels(
    backend: str,
    tunings: Callable[[Device], Tunings] = lambda device: Tunings(),
    objections: Objections = lambda problem, device: (),
) -> list[Kernel]:
    """The kernels under a backend's name. Its `objections` are added to each kernel's own."""

    def kernel(name: str, op: str, target: str, *own: Objections, **more: Any) -> Kernel:
        def bind(problem: Problem, device: Device, *constants: Any) -> BoundOp:
            # The larger tiles are for tensor cores, which have no exact float32 product.
            tiles = Tunings() if problem.dtype == "float32" else tunings(device)
            bound: BoundOp = lazy(f"{__name__}.{target}")(tiles, problem, device, *constants)
            return bound

        def every_objection(problem: Problem, device: Device) -> list[Reason]:
            return [reason for ask in (objections, *own) for reason in ask(problem, device)]

        return Kernel(
            name=name,
            op=op,
            backend=backend,
            bind=bind,
            objections=every_objection,
            priority=PRIORITY,
            capturable=True,
            **more,
        )

    linear = {"features": frozenset({"bias"}), "layout": PORTABLE_LAYOUT}
    return [
        kernel("triton", "linear", "linear:bind_fused", _no_reader, **linear),
        kernel(
            "triton-tiles", "linear", "lookup:bind_tiles", _no_reader, nothing_to_expand, **linear
        ),
        kernel("triton", "embedding", "lookup:bind_embedding", _no_reader),
        kernel("triton", "attention", "attention:bind", _head_too_large, layout=PORTABLE_LAYOUT),
        kernel("triton", "norm", "fused:bind_norm"),
        kernel("triton", "activation", "fused:bind_activation"),
        kernel("triton", "rotary", "fused:bind_rotary"),
    ]


def _no_reader(problem: LinearProblem | EmbeddingProblem, device: Device) -> Iterator[Reason]:
    if problem.format not in FORMATS:
        yield f"reads {', '.join(FORMATS)}, and the weights are {problem.format}"


def _head_too_large(problem: AttentionProblem, device: Device) -> Iterator[Reason]:
    if problem.head_dim > MAX_HEAD_DIM:
        yield f"needs a head size of at most {MAX_HEAD_DIM}, and this is {problem.head_dim}"
