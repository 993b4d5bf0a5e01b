"""The 4-bit grids, and the search for each block's scale.

Blocks run along the last dimension, which a fit keeps with a size of 1. `importance` weighs each
value's squared error. A block's result depends on no other block, so shards agree with the whole.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from accel.lowbit.formats import INT4_OFFSET, NF4_LEVELS

NIBBLE_BITS = 4
NIBBLE_MAX = 15
_SUM_GRID = 2.0**15
#: Adding this rounds a value up to 1 so that the sum of a block of such values is exact.
_SUM_ANCHOR = 48.0


class Fit(NamedTuple):
    """Each block's numbers, as float32 that float16 holds exactly."""

    scales: Tensor
    minimums: Tensor | None = None

    def values(self, levels: Tensor) -> Tensor:
        scaled = levels * self.scales
        return scaled if self.minimums is None else scaled.add_(self.minimums)


class Grid(ABC):
    """Sixteen levels, which a block's fit turns into values."""

    @abstractmethod
    def fit(self, blocks: Tensor, importance: Tensor | None = None) -> Fit:
        """The fit with the least error among those tried. With importance, more are tried."""

    @abstractmethod
    def nearest(self, steps: Tensor) -> Tensor:
        """The level that is nearest to each value. It may overwrite them."""

    @abstractmethod
    def codes(self, levels: Tensor) -> Tensor:
        """Each level's code, as int8."""

    def levels(self, values: Tensor, fit: Fit) -> Tensor:
        shifted = values if fit.minimums is None else values - fit.minimums
        return self.nearest(shifted * inverse(fit.scales))

    def parts(self, levels: Tensor, fit: Fit) -> dict[str, Tensor]:
        """The format's parts, from levels of `[rows, blocks, BLOCK_SIZE]`."""
        numbers = {name: part for name, part in fit._asdict().items() if part is not None}
        halves = {name: part.squeeze(-1).half() for name, part in numbers.items()}
        return {"codes": pack_nibbles(self.codes(levels).flatten(1)), **halves}


class _ScaledGrid(Grid):
    """A grid with a scale alone. Its sign puts a block's extreme on the side with more reach."""

    #: Levels at which the extreme is tried, without data and with it.
    quick: tuple[float, ...]
    thorough: tuple[float, ...]

    def fit(self, blocks: Tensor, importance: Tensor | None = None) -> Fit:
        low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
        extreme = torch.where(high > -low, high, low)
        unit = blocks * inverse(extreme)
        levels, products = torch.empty_like(unit), torch.empty_like(unit)
        weighted = _on_sum_grid(unit) if importance is None else unit * importance
        best_gain, best_scale = torch.zeros_like(extreme), torch.zeros_like(extreme)
        for target in self.quick if importance is None else self.thorough:
            levels = self.nearest(torch.mul(unit, target, out=levels))
            along = _block_sums(self.summable(torch.mul(levels, weighted, out=products)))
            squares = self.summable(levels.mul_(levels))
            # Least squares gives this scale, and takes `gain` off the error.
            scale = along / _block_sums(squares if importance is None else squares.mul_(importance))
            gain = along * scale
            better = gain > best_gain
            best_gain = torch.where(better, gain, best_gain)
            best_scale = torch.where(better, scale, best_scale)
        return Fit(_as_half(best_scale * extreme))

    def summable(self, products: Tensor) -> Tensor:
        """Products of levels, such that a block's sum is exact. It may overwrite them."""
        return products


class _SymmetricGrid(_ScaledGrid):
    quick = (-8.0, -7.0, -8.6)
    thorough = (*(-step / 4 for step in range(26, 41)), 6.5, 7.0, 7.5)

    def nearest(self, steps: Tensor) -> Tensor:
        return steps.round_().clamp_(-INT4_OFFSET, NIBBLE_MAX - INT4_OFFSET)

    def codes(self, levels: Tensor) -> Tensor:
        return levels.to(torch.int8).add_(INT4_OFFSET)


class _NormalGrid(_ScaledGrid):
    quick = (1.0, -1.0)
    thorough = tuple(sign * step / 25 for sign in (1, -1) for step in range(21, 31))

    #: A table over this many equal cells is many times quicker than a search of the levels.
    _CELLS = 4096

    def __init__(self) -> None:
        levels = torch.tensor(NF4_LEVELS)
        centres = torch.linspace(-1, 1, self._CELLS + 1)
        self._codes = torch.bucketize(centres, (levels[1:] + levels[:-1]) / 2).to(torch.int8)
        self._levels = levels[self._codes.long()]

    def nearest(self, steps: Tensor) -> Tensor:
        return self._look_up(self._levels, steps)

    def codes(self, levels: Tensor) -> Tensor:
        return self._look_up(self._codes, levels.clone())

    def summable(self, products: Tensor) -> Tensor:
        return products.add_(_SUM_ANCHOR).sub_(_SUM_ANCHOR)

    def _look_up(self, table: Tensor, steps: Tensor) -> Tensor:
        half = self._CELLS // 2
        cells = steps.clamp_(-1, 1).mul_(half).add_(half + 0.5).int()
        return table.to(steps.device).index_select(0, cells.flatten()).view(steps.shape)


class _ShiftedGrid(Grid):
    #: Steps into which a block's range is cut, before least squares refines the line.
    _QUICK = (15.0, 15.5)
    _THOROUGH = tuple(step / 3 for step in range(41, 53))

    def fit(self, blocks: Tensor, importance: Tensor | None = None) -> Fit:
        low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
        unit = (blocks - low).mul_(inverse(high - low))
        unit = _on_sum_grid(unit) if importance is None else unit
        shares = None if importance is None else importance / _block_sums(importance)

        def mean(values: Tensor) -> Tensor:
            if shares is None:
                return _block_sums(values) / values.shape[-1]
            return _block_sums(values * shares)

        centre = mean(unit)
        best_gain, best_scale, best_level = (torch.zeros_like(low) for _ in range(3))
        for steps in self._QUICK if importance is None else self._THOROUGH:
            levels = self.nearest((unit * steps).add_((NIBBLE_MAX - steps) / 2))
            level = mean(levels)
            if importance is None:  # these sums are exact
                along = mean(levels * unit) - level * centre
                scale = along / (mean(levels.mul_(levels)) - level * level)
            else:  # with uneven shares, those differences would cancel
                along = mean(levels.sub_(level) * (unit - centre))
                scale = along / mean(levels.mul_(levels))
            gain = along * scale
            better = gain > best_gain
            best_gain = torch.where(better, gain, best_gain)
            best_scale = torch.where(better, scale, best_scale)
            best_level = torch.where(better, level, best_level)
        minimums = low + (centre - best_scale * best_level) * (high - low)
        return Fit(_as_half(best_scale * (high - low)), _as_half(minimums))

    def nearest(self, steps: Tensor) -> Tensor:
        return steps.round_().clamp_(0, NIBBLE_MAX)

    def codes(self, levels: Tensor) -> Tensor:
        return levels.to(torch.int8)


GRIDS: Mapping[str, Grid] = {
    "sym_int4": _SymmetricGrid(),
    "asym_int4": _ShiftedGrid(),
    "nf4": _NormalGrid(),
}


def pack_nibbles(codes: Tensor) -> Tensor:
    """Rows of one-byte codes from 0 to 15, two to a byte."""
    pairs = codes.contiguous().view(torch.int16)
    return (pairs | pairs >> NIBBLE_BITS).to(torch.uint8)


def unpack_nibbles(packed: Tensor) -> Tensor:
    return torch.stack((packed & NIBBLE_MAX, packed >> NIBBLE_BITS), dim=-1).flatten(1)


def inverse(scales: Tensor) -> Tensor:
    """`1 / scales`, and 0 for a block that is all zeros or too small to invert."""
    return scales.reciprocal().nan_to_num_(posinf=0.0, neginf=0.0)


def divided(values: Tensor, divisor: float) -> Tensor:
    """On a GPU, torch would multiply by the inverse of a plain number, which rounds otherwise."""
    return values / values.new_full((), divisor)


def _block_sums(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)


def _on_sum_grid(unit: Tensor) -> Tensor:
    """Values up to 1, rounded so that a block's sum with integer levels is exact in any order.

    Every device, and a backend's own quantizer, then finds the same scales.
    """
    return (unit * _SUM_GRID).round_().mul_(1 / _SUM_GRID)


def _as_half(values: Tensor) -> Tensor:
    return values.half().float()
