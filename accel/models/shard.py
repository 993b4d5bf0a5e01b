"""One rank's part of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

from accel.models.precision import Precision
from accel.models.spec import ModelSpec
from accel.spi import Finding, InputError

#: Even where the format allows any cut, kernels run best on multiples of this.
_ALIGNMENT = 32


@dataclass(frozen=True)
class Shard:
    #: The layers of its pipeline stage; None for all.
    layers: range | None = None
    #: Its place among the ranks that split each matrix of the stage.
    rank: int = 0
    size: int = 1

    def heads(self, count: int) -> range:
        """Its share of attention heads. Where there are fewer than ranks, ranks share one."""
        first = self.rank * count // self.size
        return range(first, first + max(1, count // self.size))

    def share(self, total: int, block_size: int = 1) -> range:
        """Its share of rows or columns, cut between blocks and as evenly as that allows."""
        unit = math.lcm(block_size, _ALIGNMENT)
        if total // unit < self.size:
            unit = block_size
        units = total // unit
        first, last = (rank * units // self.size * unit for rank in (self.rank, self.rank + 1))
        return range(first, total if self.rank == self.size - 1 else last)


WHOLE = Shard()


def tensor_parallel_sizes(spec: ModelSpec, precision: Precision) -> list[int]:
    """Every number of ranks that the model's matrices can be split over."""
    sizes = range(1, spec.heads + 1)
    return [size for size in sizes if _obstacle(spec, precision, size) is None]


def require_splittable(spec: ModelSpec, precision: Precision, size: int) -> None:
    if obstacle := _obstacle(spec, precision, size):
        valid = tensor_parallel_sizes(spec, precision)
        raise InputError(
            Finding.error(
                "heads-not-divisible-by-tp",
                f"The model cannot be split over {size} ranks: {obstacle}.",
                f"Pass one of these as --tensor-parallel-size: {', '.join(map(str, valid))}. "
                "--pipeline-parallel-size has no such limit.",
                valid=valid,
            )
        )


def inner_sizes(spec: ModelSpec) -> list[int]:
    """Of each kind of MLP."""
    experts = (spec.experts.inner, spec.experts.shared_inner) if spec.experts else ()
    return [spec.intermediate_size, *filter(None, experts)]


def _obstacle(spec: ModelSpec, precision: Precision, size: int) -> str | None:
    if spec.heads % size:
        return f"it has {spec.heads} attention heads"
    if spec.kv_heads % size and size % spec.kv_heads:
        return f"its {spec.kv_heads} KV heads can be neither divided nor repeated evenly"
    block = precision.body.block_size
    attended = spec.heads * (spec.latent.value_dim if spec.latent else spec.head_dim)
    if attended % block == 0 and attended // size % block:
        return f"a rank's heads would end inside a block of {precision.body.name}"
    for inner in inner_sizes(spec):
        if (inner if inner % block else inner // block) < size:
            return f"an MLP of {inner} has fewer blocks of {precision.body.name} than that"
    return None
