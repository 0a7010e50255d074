"""exp and erf from tables of Taylor polynomials, which a native kernel evaluates in fixed point.

The tables are computed in ball arithmetic, and meet the conditions in kernels/ball_tables.hpp.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from itertools import count

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls import series
from nnbounds.arith.balls.algebra import add, cumsum, mul, reciprocal, widen
from nnbounds.arith.balls.constants import log_two, two_over_root_pi
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, RADIUS_EXPONENT, SCALE, Balls, number, where

MAX_TABLE_LIMBS = 48
_ROWS_PER_UNIT = 128
_EXP_FIRST = -2 * _ROWS_PER_UNIT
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

    @property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, bool, int, int]:
        """As the kernels take it."""
        return self.coefficients, self.slope, self.lead, self.limbs, self.exponential, self.first, self.tail_exponent

    def __call__(self, x: Balls) -> Balls:
        result = Balls.uninitialised(x.shape, self.limbs)
        _kernels.ball_tabulated(self.parts, x.planes, self.scale.with_rank(len(x.shape)).planes, result.planes)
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
    spare = np.zeros((3, coefficients[0].size), np.float32)
    return np.ascontiguousarray(np.concatenate([*digits, spare]).T), lead


def _upper_floats(x: Balls) -> np.ndarray:
    """The kernel needs them normal."""
    return np.nextafter(np.maximum(x.bounds().outward()[1], 2.0**-100).astype(np.float32), np.float32(np.inf))


@cache
def exp_table(limbs: int) -> Table:
    """f(y) = 2^(y/128) for values in [1/4, 2^20). With h = log 2 / 128 < 1/184, f's n-th derivative is h^n f,
    and f grows by under 1% in a step. For y ≤ −2^20 it is at most 2^-8192."""
    length = limbs + 2
    step = mul(log_two(length), number(Fraction(1, _ROWS_PER_UNIT)), length)
    rows = Balls.exactly(np.arange(_EXP_FIRST, _EXP_FIRST + LIMB_BITS * _ROWS_PER_UNIT))
    coefficients = [series.exp(mul(rows, step, length + 1), length)]
    for n in range(1, _terms(lambda n: 2**21 * (_REACH / 184) ** n / math.factorial(n), limbs)):
        coefficients.append(mul(coefficients[-1], mul(step, number(Fraction(1, n), length), length), length))
    digits, lead = _fixed_point(coefficients, limbs)
    slope = _upper_floats(mul(coefficients[1], number(Fraction(101, 100)), 3))
    return Table(digits, slope, lead, limbs, True, _EXP_FIRST, -8192, reciprocal(step, length))


@cache
def erf_table(limbs: int) -> Table:
    """f(y) = erf(hy), with h = 1/128. As g = erf′ has g′ = −2xg, its Taylor coefficients in t at a satisfy
    (n + 1) g[n+1] = −2h (a g[n] + h g[n−1]). Differentiating e^-x² = ∫ e^-s² cos 2sx ds / √π under the
    integral gives |erf's n-th derivative| ≤ 2^n ⌊n/2⌋!. Each row's value is the sum of the earlier rows' rises,
    which are their series at t = 1. Within a step of a ≥ 0, g is at most its value at the row before."""
    length, h = limbs + 2, Fraction(1, _ROWS_PER_UNIT)

    def remainder(t: Fraction, n: int) -> Fraction:
        return (2 * h * t) ** n * math.factorial(n // 2) / math.factorial(n)

    rows = series.erf_reach(limbs - 1) * _ROWS_PER_UNIT * 100 // 99 + 3
    points = Balls.exactly(np.arange(rows) / _ROWS_PER_UNIT)
    gaussian = series.exp(-mul(points, points, 4), length)
    terms = _terms(partial(remainder, Fraction(1)), limbs + 1)
    rises = widen(number(0), number(remainder(Fraction(1), terms)))
    coefficients, before, current = [], number(0), mul(gaussian, two_over_root_pi(length), length)
    for n in range(1, terms):
        coefficients.append(mul(current, number(h / n, length), length))
        rises = add(rises, coefficients[-1], length)
        mixed = add(mul(points, current, length), mul(before, number(h), length), length)
        before, current = current, mul(mixed, number(-2 * h / n, length), length)
    values = cumsum(where(np.arange(rows) > 0, rises[np.arange(rows) - 1], number(0)), length)
    digits, lead = _fixed_point([values, *coefficients][: _terms(partial(remainder, _REACH), limbs)], limbs)
    at_rows = _upper_floats(coefficients[0])
    slope = np.concatenate([at_rows[:1], at_rows[:-1]])
    return Table(digits, slope, lead, limbs, False, 0, -LIMB_BITS * (limbs - 1), number(_ROWS_PER_UNIT))
