"""What the kit asks of each op: every format and feature, each over a few telling shapes.

A variant's shapes include round ones, which nearly any kernel takes, and ragged ones, which a
kernel may refuse but must not get wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from accel.lowbit.formats import DENSE_FORMATS
from accel.models.layout import KV_BLOCK_SIZE
from accel.spi import (
    DTYPE_BYTES,
    FP8_CACHE,
    ActivationProblem,
    AttentionProblem,
    EmbeddingProblem,
    ExpertsProblem,
    Format,
    GatherProblem,
    LinearProblem,
    NormProblem,
    Problem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
)

#: The variant of an op that has no format and no feature.
PLAIN = "plain"

Formats = Mapping[str, Format]
#: Each variant's name with its problems, the smallest first.
_Variants = Iterator[tuple[str, list[Any]]]


def variants(op: str, dtype: str, formats: Formats) -> dict[str, list[Problem]]:
    """The problems of each variant of an op, by the name of its format or feature."""
    return dict(_VARIANTS[op](dtype, formats))


def _fit(width: int, format: Format) -> int:
    return -(-width // format.block_size) * format.block_size


def _with(problems: list[Any], **changes: Any) -> list[Any]:
    return [replace(problem, **changes) for problem in problems]


def _embedding(dtype: str, formats: Formats) -> _Variants:
    def shapes(format: Format, **more: Any) -> list[EmbeddingProblem]:
        problem = partial(EmbeddingProblem, dtype=dtype, format=format.name, **more)
        sizes = ((37, 67), (256, 512), (3, 1100))
        return [problem(vocab_size=rows, width=_fit(width, format)) for rows, width in sizes]

    for name, format in formats.items():
        yield name, shapes(format)
    yield "scale", [shapes(format, scale=2.5)[0] for format in formats.values()]


def _linear(dtype: str, formats: Formats) -> _Variants:
    def shapes(format: Format, **more: Any) -> list[LinearProblem]:
        problem = partial(LinearProblem, dtype=dtype, format=format.name, **more)
        sizes = ((21, 67), (128, 256), (77, 1100))
        return [problem(out_features=rows, in_features=_fit(n, format)) for rows, n in sizes]

    for name, format in formats.items():
        yield name, shapes(format)
    yield "bias", [p for format in formats.values() for p in shapes(format, bias=True)[:2]]
    yield "grouped", [p for dense in DENSE_FORMATS.values() for p in shapes(dense, groups=3)[:2]]


def _gather(dtype: str, formats: Formats) -> _Variants:
    sizes = ((67, 96), (256, 256), (1100, 530))
    yield PLAIN, [GatherProblem(dtype=dtype, in_features=n, out_features=m) for n, m in sizes]


def _norm(dtype: str, formats: Formats) -> _Variants:
    sizes = ((67, 1e-5), (256, 1e-6), (4544, 1e-5), (3, 0.1))
    plain = [NormProblem(dtype=dtype, width=width, eps=eps) for width, eps in sizes]
    yield PLAIN, plain
    yield "layer-norm", _with(plain[:3], centered=True)
    yield "grouped", _with(plain[:2], groups=3) + _with(plain[:1], groups=2, centered=True)


def _activation(dtype: str, formats: Formats) -> _Variants:
    plain = [ActivationProblem(dtype=dtype, width=width) for width in (67, 256, 2100)]
    functions = {name: _with(plain, function=name) for name in ("gelu", "gelu-tanh")}
    functions["soft-cap"] = _with(plain, function="soft-cap", cap=30.0)
    yield PLAIN, plain
    yield from functions.items()
    yield "ungated", _with([*plain[:2], *(each[0] for each in functions.values())], gated=False)


def _route(dtype: str, formats: Formats) -> _Variants:
    route = partial(RouteProblem, dtype=dtype, normalize=True)
    plain = [
        route(experts=8, top_k=2),
        route(experts=60, top_k=3, normalize=False, scale=1.5),
        route(experts=128, top_k=8),
    ]
    deepseek = route(experts=256, top_k=8, scale=2.5, sigmoid=True, groups=8, top_groups=4)
    yield PLAIN, plain
    yield "sigmoid", _with(plain, sigmoid=True)
    yield "grouped", [route(experts=15, top_k=3, groups=5, top_groups=2), deepseek]


def _experts(dtype: str, formats: Formats) -> _Variants:
    for name, format in formats.items():
        problem = partial(ExpertsProblem, dtype=dtype, format=name)
        yield (
            name,
            [
                problem(experts=3, top_k=2, width=_fit(67, format), inner=_fit(19, format)),
                problem(experts=8, top_k=3, width=_fit(256, format), inner=_fit(128, format)),
            ],
        )


def _paged(dtype: str, problem: Callable[..., Any]) -> _Variants:
    """What rotary and attention share."""

    def heads(heads: int, kv_heads: int, head_dim: int, **more: Any) -> Any:
        fields = {"dtype": dtype, "cache_dtype": dtype, "block_size": KV_BLOCK_SIZE, **more}
        return problem(heads=heads, kv_heads=kv_heads, head_dim=head_dim, **fields)

    usual = [heads(4, 2, 64), heads(4, 1, 128)]
    # Among them the head sizes of Phi and Gemma, and Falcon-7B's 71 heads.
    odd = [heads(3, 3, 80), heads(2, 1, 256), heads(71, 1, 16), heads(6, 2, 10, block_size=5)]
    yield PLAIN, [*usual, *odd]
    # A device that computes in float32 still keeps its cache in 16 bits.
    for cache in DTYPE_BYTES if dtype == "float32" else ():
        if cache != dtype:
            yield f"{cache}-cache", _with([*usual, odd[-1]], cache_dtype=cache)
    yield "fp8-cache", _with([*usual, odd[-1]], cache_dtype=FP8_CACHE)
    latent = [heads(5, 1, 48, latent_dim=32), heads(16, 1, 576, latent_dim=512)]
    yield "latent", [*latent, replace(latent[0], cache_dtype=FP8_CACHE)]


def _rotary(dtype: str, formats: Formats) -> _Variants:
    def problem(latent_dim: int = 0, **fields: Any) -> RotaryProblem:
        return RotaryProblem(latent_dim=latent_dim, unrotated=latent_dim, **fields)

    shared = dict(_paged(dtype, problem))
    yield from shared.items()
    yield "partial", [replace(p, unrotated=p.head_dim // 8 * 2) for p in shared[PLAIN]]


def _attention(dtype: str, formats: Formats) -> _Variants:
    def problem(head_dim: int, **fields: Any) -> AttentionProblem:
        # Not the usual scale, which a kernel might assume.
        return AttentionProblem(head_dim=head_dim, scale=1.25 * head_dim**-0.5, **fields)

    shared = dict(_paged(dtype, problem))
    first, second, *_, ragged = shared[PLAIN]
    yield from shared.items()
    windows = ((first, 20), (second, 2 * KV_BLOCK_SIZE), (ragged, 1))
    yield "window", [replace(shape, window=window) for shape, window in windows]
    capped = _with([first, second], soft_cap=2.0)
    yield "soft-cap", [*capped, replace(first, soft_cap=3.0, window=33)]


def _sample(dtype: str, formats: Formats) -> _Variants:
    yield PLAIN, [SampleProblem(dtype=dtype, vocab_size=size) for size in (257, 1024, 5003, 3)]


_VARIANTS: Mapping[str, Callable[[str, Formats], _Variants]] = {
    EmbeddingProblem.op: _embedding,
    LinearProblem.op: _linear,
    GatherProblem.op: _gather,
    NormProblem.op: _norm,
    ActivationProblem.op: _activation,
    RouteProblem.op: _route,
    ExpertsProblem.op: _experts,
    RotaryProblem.op: _rotary,
    AttentionProblem.op: _attention,
    SampleProblem.op: _sample,
}
OPS = tuple(_VARIANTS)
OPS_WITH_WEIGHTS = (EmbeddingProblem.op, LinearProblem.op, ExpertsProblem.op)
