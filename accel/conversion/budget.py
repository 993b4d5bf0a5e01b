"""Spends a number of bytes where they take the most off the KL."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accel.conversion.sensitivity import Costs
from accel.lowbit.formats import DENSE_DTYPES
from accel.models.layout import ModelLayout
from accel.models.parts import Matrix
from accel.spi import ExpertsProblem, Format


@dataclass(frozen=True)
class Unit:
    """Modules that have to share a format: one alone, or all of a layer's experts."""

    #: Each one's name, and the rows and columns of all that it stands for.
    modules: tuple[tuple[str, int, int], ...]

    def bytes_in(self, format: Format) -> int:
        return sum(format.bytes_for(rows, columns) for _, rows, columns in self.modules)

    def cost_in(self, format: Format, costs: Costs) -> float:
        return sum(costs[name][format.name] for name, _, _ in self.modules)


def units_of(layout: ModelLayout) -> Iterator[Unit]:
    """The layers' low-bit matrices."""
    for op in (op for layer in layout.layers for op in layer):
        modules = [
            (piece.module, piece.shape[0] * (matrix.experts or 1), piece.shape[1])
            for matrix in op.constants
            if isinstance(matrix, Matrix) and matrix.format.name not in DENSE_DTYPES
            for piece in matrix.pieces
        ]
        if modules and isinstance(op.what, ExpertsProblem):
            yield Unit(tuple(modules))
        else:
            yield from (Unit((module,)) for module in modules)


def spend(
    units: Sequence[Unit], ladder: Sequence[Format], costs: Costs, spare_bytes: int
) -> dict[str, Format]:
    """Every unit starts on the first rung, and the step with the best gain a byte goes next."""
    rungs = [0] * len(units)

    def steps(index: int) -> Iterator[tuple[float, int, int, int, int]]:
        unit, rung = units[index], rungs[index]
        for higher in range(rung + 1, len(ladder)):
            price = unit.bytes_in(ladder[higher]) - unit.bytes_in(ladder[rung])
            gain = unit.cost_in(ladder[rung], costs) - unit.cost_in(ladder[higher], costs)
            if gain > 0:
                yield -gain / price, index, rung, higher, price

    waiting = sorted(step for index in range(len(units)) for step in steps(index))
    while waiting:
        _, index, rung, higher, price = heapq.heappop(waiting)
        if rungs[index] == rung and price <= spare_bytes:
            rungs[index], spare_bytes = higher, spare_bytes - price
            for step in steps(index):
                heapq.heappush(waiting, step)
    chosen = zip(units, rungs, strict=True)
    return {name: ladder[rung] for unit, rung in chosen for name, _, _ in unit.modules}
