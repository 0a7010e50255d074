"""Rows of balls cut into slices of digits under one exponent: see kernels/ball_products.hpp."""

import math
from dataclasses import dataclass

import numpy as np

from nnbounds import _kernels
from nnbounds.arith import floats
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import empty
from nnbounds.semantics.formats import FLOAT32


@dataclass(frozen=True, eq=False)
class Sliced:
    """Matrices [batch, row, depth] for a left operand, and [batch, depth, column] for a right one."""

    digits: np.ndarray
    """One for each slice: integers of at most 2^21."""
    sizes: np.ndarray
    radii: np.ndarray | None
    """None for a right operand that is exact."""
    summary: np.ndarray
    """[plane, batch, row, 1] or [plane, batch, 1, column]"""


def left_operand(x: Balls, count: int) -> Sliced:
    """The rows of [..., row, depth]."""
    *batch, rows, depth = x.shape
    matrices = empty((count + 2, math.prod(batch) * rows, depth), np.float32)
    summary = empty((_kernels.SUMMARY_PLANES, matrices.shape[1]), np.float64)
    _kernels.ball_slice(x.planes, matrices[:count], matrices[count:], summary)
    matrices = matrices.reshape(count + 2, -1, rows, depth)
    return Sliced(matrices[:count], matrices[count], matrices[count + 1], summary.reshape(len(summary), -1, rows, 1))


def right_operand(columns: Balls, count: int) -> Sliced:
    """From the transposed matrix, [..., column, depth]."""
    rows = left_operand(columns, count)
    radii = _transposed(rows.radii) if rows.radii is not None and rows.radii.any() else None
    return Sliced(_transposed(rows.digits), _transposed(rows.sizes), radii, rows.summary.swapaxes(-1, -2))


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return floats.unary("round", FLOAT32, matrices.swapaxes(-1, -2))  # a copy, on all threads


def spread(a: Sliced, b: Sliced) -> np.ndarray:
    """The float32 products from which the kernels take the result's radius."""
    assert a.radii is not None
    first = floats.matmul(FLOAT32, a.radii, b.sizes)
    return first[None] if b.radii is None else np.stack([first, floats.matmul(FLOAT32, a.sizes, b.radii)])
