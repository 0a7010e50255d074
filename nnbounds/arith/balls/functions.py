"""The elementary functions on balls, each by its quickest route."""

from collections.abc import Callable

import numpy as np

from nnbounds.arith.balls import series
from nnbounds.arith.balls.algebra import add, mul, reciprocal, sqrt, sub
from nnbounds.arith.balls.tables import MAX_TABLE_LIMBS, erf_table, exp_table
from nnbounds.arith.balls.tensor import Balls, number, where

MIN_TABLE_SIZE = 512
"""For fewer elements, building a table takes longer than the series."""


def _tabulate(x: Balls, limbs: int) -> bool:
    return x.size >= MIN_TABLE_SIZE and limbs <= MAX_TABLE_LIMBS


def exp(x: Balls, limbs: int) -> Balls:
    return exp_table(limbs)(x) if _tabulate(x, limbs) else series.exp(x, limbs)


def erf(x: Balls, limbs: int) -> Balls:
    return erf_table(limbs)(x) if _tabulate(x, limbs) else series.erf(x, limbs)


def sigmoid(x: Balls, limbs: int) -> Balls:
    """1 / (1 + e^-x), or e^x / (1 + e^x): whichever has the small exponential."""
    negative = x.leading_digit() < 0
    small = exp(x.times_sign(np.where(negative, 1, -1)), limbs)
    return mul(where(negative, small, number(1)), reciprocal(add(number(1), small, limbs), limbs), limbs)


def tanh(x: Balls, limbs: int) -> Balls:
    """s (2 / (1 + e^-2sx) − 1), for either sign s."""
    sign = np.where(x.leading_digit() < 0, np.float32(-1), np.float32(1))
    small = exp(mul(x, Balls.exactly(-2 * sign), limbs + 1), limbs)
    inverse = reciprocal(add(number(1), small, limbs), limbs)
    return sub(add(inverse, inverse, limbs), number(1), limbs).times_sign(sign)


FUNCTIONS: dict[str, Callable[[Balls, int], Balls]] = {
    "sqrt": sqrt,
    "exp": exp,
    "log": series.log,
    "erf": erf,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "sin": series.sin,
    "cos": series.cos,
}
