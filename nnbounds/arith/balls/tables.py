"""exp and erf from tables of Taylor polynomials, which a native kernel evaluates in fixed point.

The tables are computed in ball arithmetic, and meet the conditions in kernels/ball_tables.hpp.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import count

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls import series
from nnbounds.arith.balls.algebra import add, mul, reciprocal
from nnbounds.arith.balls.constants import log_two, two_over_root_pi
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, RADIUS_EXPONENT, SCALE, Balls, number

MAX_TABLE_LIMBS = 48
_ROWS_PER_UNIT = 128
_REACH = Fraction(51, 100)
"""At least the kernel's largest |t|."""


@dataclass(frozen=True, eq=False)
class Table:
    coefficients: np.ndarray
    slope: np.ndarray
    lead: np.ndarray
    limbs: int
    exponential: bool
    first: int
    tail_exponent: int
    scale: Balls

    def __call__(self, x: Balls) -> Balls:
        result = Balls.uninitialised(x.shape, self.limbs)
        _kernels.ball_tabulated(
            self.coefficients,
            self.slope,
            self.lead,
            self.limbs,
            self.exponential,
            self.first,
            self.tail_exponent,
            x.planes,
            self.scale.with_rank(len(x.shape)).planes,
            result.planes,
        )
        return result


def _terms(remainder: Callable[[int], Fraction], limbs: int) -> int:
    """The fewest terms that leave a remainder of at most one unit in the last place."""
    return next(n for n in count(2) if remainder(n) * 2 ** (LIMB_BITS * (limbs - 1)) <= 1)


def _fixed_point(coefficients: list[Balls], limbs: int) -> tuple[np.ndarray, np.ndarray]:
    """The digits and leading places. Each coefficient is then within 1/4 + 0.51 units of the last place, and
    the polynomial, as Σ 0.51^j < 2.1, within 2. With the remainder that makes the kernel's 3."""
    last_place = -LIMB_BITS * (limbs - 1)
    if any(c.planes[RADIUS_EXPONENT].max() > last_place - 4 for c in coefficients):
        raise ArithmeticError("a table's coefficients are too wide")
    sizes = np.array([max(c.bounds().size_exponent().max(), last_place) for c in coefficients])
    room = np.minimum((20 - sizes) // LIMB_BITS, limbs - 1)
    lead = np.minimum.accumulate(room[::-1])[::-1].astype(np.int32)
    lead[0] = min(lead[0], 0)
    digits = []
    for coefficient, first in zip(coefficients[::-1], lead[::-1], strict=True):
        index = np.arange(first, limbs)[:, None] + coefficient.planes[SCALE].astype(np.int64)
        stored = np.take_along_axis(coefficient.planes[DIGITS:], np.clip(index, 0, coefficient.limbs - 1), 0)
        digits.append(np.where((index >= 0) & (index < coefficient.limbs), stored, np.float32(0)))
    return np.ascontiguousarray(np.concatenate(digits).T), lead


def _upper_floats(x: Balls) -> np.ndarray:
    """The kernel needs them normal."""
    return np.nextafter(np.maximum(x.bounds().outward()[1], 2.0**-100).astype(np.float32), np.float32(np.inf))


def _shared_length(limbs: int) -> int:
    """Tables of similar precision start from the same values, which are the slow part."""
    return 2 + next(length for length in (4, 10, 16, 24, 34, MAX_TABLE_LIMBS) if length >= limbs)


_EXP_FIRST = -2 * _ROWS_PER_UNIT


@cache
def _exp_values(length: int) -> Balls:
    rows = np.arange(_EXP_FIRST, _EXP_FIRST + LIMB_BITS * _ROWS_PER_UNIT) / _ROWS_PER_UNIT
    return series.exp(mul(Balls.exactly(rows), log_two(length + 1), length + 1), length)


@cache
def exp_table(limbs: int) -> Table:
    """f(y) = 2^(y/128) for values in [1/4, 2^20). With h = log 2 / 128 < 1/184, f's n-th derivative is h^n f,
    and f grows by under 1% in a step. For y ≤ −2^20 it is at most 2^-8192."""
    length = limbs + 2
    step = mul(log_two(length), number(Fraction(1, _ROWS_PER_UNIT)), length)
    coefficients = [_exp_values(_shared_length(limbs))]
    for n in range(1, _terms(lambda n: 2**21 * (_REACH / 184) ** n / math.factorial(n), limbs)):
        coefficients.append(mul(coefficients[-1], mul(step, number(Fraction(1, n), length), length), length))
    digits, lead = _fixed_point(coefficients, limbs)
    slope = _upper_floats(mul(coefficients[1], number(Fraction(101, 100)), 3))
    return Table(digits, slope, lead, limbs, True, _EXP_FIRST, -8192, reciprocal(step, length))


def _erf_rows(limbs: int) -> int:
    return series.erf_reach(limbs - 1) * _ROWS_PER_UNIT * 100 // 99 + 3


@cache
def _erf_values(length: int) -> tuple[Balls, Balls, Balls]:
    """The points a, erf a and erf′ a."""
    points = Balls.exactly(np.arange(_erf_rows(length - 2)) / _ROWS_PER_UNIT)
    gaussian = series.exp(-mul(points, points, 4), length)
    return points, series.erf(points, length), mul(gaussian, two_over_root_pi(length), length)


@cache
def erf_table(limbs: int) -> Table:
    """f(y) = erf(hy), with h = 1/128. As g = erf′ has g′ = −2xg, its Taylor coefficients in t at a satisfy
    (n + 1) g[n+1] = −2h (a g[n] + h g[n−1]). Differentiating e^-x² = ∫ e^-s² cos 2sx ds / √π under the
    integral gives |erf's n-th derivative| ≤ 2^n ⌊n/2⌋!. Within a step of a ≥ 0, g is at most its value
    at the row before."""
    length, h = limbs + 2, Fraction(1, _ROWS_PER_UNIT)
    points, values, slopes = (x[: _erf_rows(limbs)] for x in _erf_values(_shared_length(limbs)))
    terms = _terms(lambda n: (2 * h * _REACH) ** n * math.factorial(n // 2) / math.factorial(n), limbs)
    coefficients, before, current = [values], number(0), slopes
    for n in range(1, terms):
        coefficients.append(mul(current, number(h / n, length), length))
        mixed = add(mul(points, current, length), mul(before, number(h), length), length)
        before, current = current, mul(mixed, number(-2 * h / n, length), length)
    digits, lead = _fixed_point(coefficients, limbs)
    at_rows = _upper_floats(coefficients[1])
    slope = np.concatenate([at_rows[:1], at_rows[:-1]])
    return Table(digits, slope, lead, limbs, False, 0, -LIMB_BITS * (limbs - 1), number(_ROWS_PER_UNIT))
