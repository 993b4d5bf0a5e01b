"""Cuts a row of layers into stages so that the fullest stage is as empty as it can be."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

#: The share of its memory that a stage would fill with layers `first` up to `stop`. It must not
#: fall as `first` does.
Fill = Callable[[int, int, int], float]


def least_peak(layers: int, stages: int, fill: Fill) -> float:
    """The fill of the fullest stage, in the best split."""
    return _best(layers, stages, fill, max, math.inf)[0]


def split_layers(layers: int, stages: int, fill: Fill) -> list[range]:
    """Of the splits with the least peak, the most even. Every stage has a layer."""
    peak = least_peak(layers, stages, fill)

    def squared(stage: int, first: int, stop: int) -> float:
        share = fill(stage, first, stop)
        return share * share

    return _best(layers, stages, squared, operator.add, peak * peak)[1]


def _best(
    layers: int, stages: int, cost: Fill, join: Callable[[float, float], float], most: float
) -> tuple[float, list[range]]:
    """The cheapest split in which no stage costs more than `most`, by dynamic programming."""
    # For each number of layers, the cheapest way to give them to the stages so far.
    best: dict[int, tuple[float, list[range]]] = {0: (0.0, [])}
    for stage in range(stages):
        before, best = best, {}
        last_stop = layers - (stages - stage - 1)
        for stop in range(layers if last_stop == layers else stage + 1, last_stop + 1):
            least = math.inf
            for first in range(stop - 1, stage - 1, -1):
                own = cost(stage, first, stop)
                if own > min(least, most):
                    break
                if first in before and (total := join(before[first][0], own)) < least:
                    least, best[stop] = total, (total, [*before[first][1], range(first, stop)])
    return best[layers]
