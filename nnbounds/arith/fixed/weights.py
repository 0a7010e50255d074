"""A matrix of weights as integers on one grid, plus the strays: the few weights that lie off it."""

import math
from dataclasses import dataclass

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, SCALE, Balls
from nnbounds.arith.fixed.tensor import SLACK

_SAMPLE = 2**16
_MOST_BITS = 46
"""Above the grid, for the sample's largest weight. The kernel takes integers under 2^50."""
_STRAY_COST = 50_000
"""A stray costs about as much as so many weights do for one more bit."""
_MOST_IN_A_COLUMN = 256
_OUTLIERS = 16


@dataclass(frozen=True, eq=False)
class Grid:
    """It holds nothing of the weights' own size."""

    exponent: int
    norms: np.ndarray
    """[norm, column]: the 1-, 2- and ∞-norms, strays included, in units of the grid."""
    strays: np.ndarray
    """The column, row, place and value of each of their digits, in order of column."""
    first_stray: np.ndarray


def grid_of(weights: np.ndarray) -> Grid | None:
    """For [depth, columns] in float32 or float64. None if one is not finite, or their exponents are too far apart."""
    depth, columns = weights.shape
    exponent = _exponent(weights)
    if exponent is None:
        return None
    norms, group = np.empty((3, columns)), _kernels.STRAY_GROUP
    marked = np.zeros((depth, -(-columns // group)), np.uint8)
    _kernels.weight_norms(weights.T, 2.0**-exponent, norms, marked)
    if not (np.isfinite(norms).all() and norms[2].max() < 2.0**50) or np.count_nonzero(marked) > 64 * columns:
        return None
    row, first = np.nonzero(marked)
    column = first[:, None] * group + np.arange(group)
    scaled = np.ldexp(weights[row[:, None], np.minimum(column, columns - 1)], -exponent, dtype=np.float64)
    off = (scaled != np.rint(scaled)) & (column < columns)
    strays = _digits(weights, np.broadcast_to(row[:, None], off.shape)[off], column[off])
    first_stray = np.searchsorted(strays[:, 0], np.arange(columns + 1)).astype(np.int32)
    return Grid(exponent, norms, strays, first_stray) if np.diff(first_stray).max() <= _MOST_IN_A_COLUMN else None


def scaled_norms(weights: np.ndarray, grid: Grid, factors: np.ndarray) -> np.ndarray:
    """At least the 2-norm of factors × each column, in units of the grid and but for roundings to nearest.

    The factors are from 2^-60 to 1. The rows of the few largest are read, and the next stands for all the rest.
    """
    order = np.argsort(-factors)
    few, level = order[:_OUTLIERS], factors[order[min(_OUTLIERS, len(order) - 1)]]
    rows = weights[few] * (factors[few, None] * 2.0**-grid.exponent)
    return np.asarray(np.sqrt(np.square(level * grid.norms[1]) + np.square(rows).sum(axis=0)))


def stretch_of(weights: np.ndarray, grid: Grid) -> float:
    """At least the spectral norm of the weights plus that of the strays, in units of the grid, for sides up to 2^22.

    The strays count twice, since a product takes them with its left operand's midpoints, and the rest with those
    rounded. The weights are first scaled so that no column is longer than 1.
    """
    shift = math.frexp(grid.norms[1].max())[1]
    scaled = np.ldexp(weights if weights.shape[0] >= weights.shape[1] else weights.T, -grid.exponent - shift)
    places = LIMB_BITS * grid.strays[:, 2] - grid.exponent
    strays = np.ldexp(np.abs(grid.strays[:, 3], dtype=np.float64), np.maximum(places, -400)).sum()
    return float(math.ldexp(_spectral_norm(scaled, 2), shift) + strays) * SLACK


def _spectral_norm(a: np.ndarray, squarings: int) -> float:
    """‖A‖₂ is at most ‖A‖_F, and its square is ‖AᵀA‖₂. In any order, the float product AᵀA of n rows is within
    n 2^-23 |A|ᵀ|A| of that, whose norm is at most ‖A‖_F². 2^-60 covers all that underflows, here and in scaling A."""
    squares = float(np.einsum("ij,ij->", a, a, dtype=np.float64)) * SLACK
    if squarings:
        squares = min(squares, _spectral_norm(a.T @ a, squarings - 1) + len(a) * 2.0**-23 * squares)
    return math.sqrt(squares + 2.0**-60) * SLACK


def _exponent(weights: np.ndarray) -> int | None:
    """The cheapest for a sample. The choice affects only speed."""
    step = math.ceil(math.sqrt(weights.size / _SAMPLE))
    sample = np.abs(weights[:: min(step, len(weights) // 16 + 1), :: min(step, weights.shape[1] // 16 + 1)])
    if not np.isfinite(sample).all():
        return None
    significands, exponents = np.frexp(sample[sample > 0].astype(np.float64))
    if not exponents.size:
        return 0
    whole = np.ldexp(significands, 53).astype(np.int64)
    lowest_bits = np.sort(exponents - 54 + np.frexp(whole & -whole)[1])
    choices = np.arange(exponents.max() - _MOST_BITS, exponents.max())
    share = np.searchsorted(lowest_bits, choices) / sample.size
    exponent = min(int(choices[np.argmin(_STRAY_COST * share - choices)]), 0)
    return exponent if exponent >= -500 else None


def _digits(weights: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    order = np.argsort(columns, kind="stable")
    rows, columns = rows[order], columns[order]
    planes = Balls.exactly(weights[rows, columns]).planes
    which, place = np.nonzero(planes[DIGITS:].T)
    parts = columns[which], rows[which], planes[SCALE, which] - place, planes[DIGITS + place, which]
    return np.stack(parts, axis=1).astype(np.int32)
