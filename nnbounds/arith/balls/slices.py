"""Rows of balls cut into slices of digits under one exponent: see kernels/ball_products.hpp."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import empty


@dataclass(frozen=True, eq=False)
class Sliced:
    digits: np.ndarray
    """Integers of at most 2^21. [slice, batch, row, depth] in float64 for a left operand, and
    [slice, batch, depth, column] in float32 for a right one."""
    summary: np.ndarray
    """[plane, batch, row, 1] or [plane, batch, 1, column]"""


def left_operand(x: Balls, count: int) -> Sliced:
    """The rows of [..., row, depth]."""
    *batch, rows, depth = x.shape
    digits = empty((count, math.prod(batch) * rows, depth), np.float64)
    summary = empty((_kernels.SUMMARY_PLANES, digits.shape[1]), np.float64)
    _kernels.ball_slice(x.planes, digits.swapaxes(0, 1), summary)
    return Sliced(digits.reshape(count, -1, rows, depth), summary.reshape(len(summary), -1, rows, 1))


def right_operand(columns: Balls, count: int) -> Sliced:
    """From the transposed matrix, [..., column, depth]."""
    rows = left_operand(columns, count)
    digits = empty(rows.digits.swapaxes(-1, -2).shape, np.float32)
    np.copyto(digits, rows.digits.swapaxes(-1, -2), casting="same_kind")
    return Sliced(digits, rows.summary.swapaxes(-1, -2))
