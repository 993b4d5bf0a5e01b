"""One module for each op: its reference, its test cases and its tolerances.

The references compute in float32, never wait for the device and use bounded memory. Importing this
package does not import torch; asking it for a definition does.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accel.lowbit.formats import FORMATS
from accel.spi import Format, Problem, Weight

if TYPE_CHECKING:
    from accel.kernels.ops.base import Case, OpDefinition

#: Each is a module here, which has the reference `bind_NAME` and a `definition`.
OPS = (
    "embedding",
    "linear",
    "gather",
    "norm",
    "activation",
    "gate",
    "route",
    "experts",
    "rotary",
    "attention",
    "indexer",
    "sparse_attention",
    "convolution",
    "scan",
    "sample",
)


def definition_of(op: str) -> OpDefinition[Any]:
    definition: OpDefinition[Any] = importlib.import_module(f"{__name__}.{op}").definition
    return definition


def smaller(problem: Problem) -> Problem:
    """A like problem, with the same ragged edges, on which a check is quick and telling."""
    small: Problem = definition_of(problem.op).smaller(problem)
    return small


def variants(op: str, dtype: str, formats: Mapping[str, Format]) -> dict[str, list[Problem]]:
    """The problems of each variant of an op, by the name of its format or feature."""
    return dict(definition_of(op).variants(dtype, formats))


def make_case(
    problem: Problem,
    query_lens: Sequence[int],
    seed: int = 0,
    formats: Mapping[str, Format] = FORMATS,
    past_lens: Sequence[int] | None = None,
    weights: list[Weight] | None = None,
) -> Case:
    """Inputs for a step with these numbers of tokens in its sequences.

    A query length of 0 stands for a padding sequence, which has one token and no context.
    `past_lens` are the tokens that each already has in the cache; by default, up to a few blocks.
    Cases of one problem that are given the same list as `weights`, at first empty, share theirs.
    """
    from accel.kernels.ops.base import Seeded

    seeded = Seeded(
        problem, query_lens, seed, formats, past_lens, [] if weights is None else weights
    )
    return definition_of(problem.op).case(problem, seeded)
