"""One rank's part of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

from accel.models.precision import Precision
from accel.models.spec import ModelSpec
from accel.spi import Finding, InputError

#: Even where the format allows any cut, kernels run best on multiples of this.
_ALIGNMENT = 32
#: No model has more heads.
_MOST_RANKS = 256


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
    sizes = range(1, _MOST_RANKS + 1)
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


def _obstacle(spec: ModelSpec, precision: Precision, size: int) -> str | None:
    format = precision.in_small_blocks(precision.body)
    obstacles = (block.split_obstacle(size, format) for block in spec.blocks)
    return next(filter(None, obstacles), None)
