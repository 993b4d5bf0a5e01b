"""Rounds a matrix so that its outputs, not its values, stay close to the original's.

Columns are rounded one at a time, the most used first, and each one's error is passed on to the
columns whose inputs can make up for it (GPTQ's idea, in the form that needs one factorisation).
"""

from __future__ import annotations

import torch
from torch import Tensor

from accel.lowbit.convert import require_finite, require_in_range
from accel.lowbit.formats import BLOCK_SIZE
from accel.lowbit.grids import GRIDS, Fit, Grid
from accel.spi import Format, Weight

#: Added to the inputs' covariance, as a share of its mean variance. It keeps the result from
#: leaning on what a few thousand tokens happen to have in common.
_DAMPING = 0.03
#: Columns whose errors reach the later ones in one matrix product.
_PANEL = 64
_FIT_VALUES = 2**17


def compensate(
    matrix: Tensor, covariance: Tensor, pull: Tensor | None, format: Format, name: str
) -> Weight:
    """`covariance` is `x.T @ x` over sample inputs. `pull`, shaped like the matrix, is
    `shortfall.T @ x`, where the shortfall is what its outputs should gain to undo earlier errors.
    """
    require_finite(matrix, name)
    grid, variances = GRIDS[format.name], covariance.diagonal()
    # Least used first: the factorisation runs against the order of rounding.
    order = variances.argsort(stable=True)
    damped = covariance[order][:, order]
    damped.diagonal().add_(_DAMPING * float(variances.mean()) or 1.0)
    factor = torch.linalg.cholesky(damped)

    target = matrix.float().T[order]
    if pull is not None:
        target += torch.cholesky_solve(pull.T[order], factor)
    # An error that later columns make up for costs only what is left of its input's variance.
    restore = order.argsort()
    fit = _fit(grid, target[restore].T, factor.diagonal().square()[restore])
    levels = _round(grid, target, factor / factor.diagonal(), fit, order // BLOCK_SIZE)
    blocks = levels[restore].T.contiguous().unflatten(1, (-1, BLOCK_SIZE))
    weight = Weight(format, len(matrix), matrix.shape[1], grid.parts(blocks, fit))
    require_in_range(weight, matrix, name)
    return weight


def _fit(grid: Grid, matrix: Tensor, importance: Tensor) -> Fit:
    importance = (importance / importance.mean()).view(-1, BLOCK_SIZE)
    chunks = matrix.split(max(1, _FIT_VALUES // matrix.shape[1]))
    fits = [grid.fit(c.contiguous().unflatten(1, (-1, BLOCK_SIZE)), importance) for c in chunks]
    return Fit(*(torch.cat(parts) for parts in zip(*fits, strict=True) if parts[0] is not None))


def _round(grid: Grid, columns: Tensor, feedback: Tensor, fit: Fit, blocks: Tensor) -> Tensor:
    """The levels of `[columns, rows]`, from the last column to the first."""
    by_block = [part.squeeze(-1).T.contiguous() for part in fit if part is not None]
    fits = [Fit(*parts) for parts in zip(*by_block, strict=True)]
    block_of = blocks.tolist()
    levels, errors = torch.empty_like(columns), torch.empty_like(columns)
    for end in range(len(columns), 0, -_PANEL):
        start = max(0, end - _PANEL)
        wanted = torch.addmm(columns[start:end], feedback[end:, start:end].T, errors[end:])
        near = feedback[start:end, start:end].T.contiguous()
        for column in reversed(range(start, end)):
            at, own = column - start, fits[block_of[column]]
            value = torch.addmv(wanted[at], errors[column + 1 : end].T, near[at, at + 1 :])
            levels[column] = level = grid.levels(value, own)
            torch.sub(columns[column], own.values(level), out=errors[column])
    return levels
