"""Intervals of float64 arrays, rounded outward. An end that is exact stays, which masks of −3.4e38 need.

An end that overflows is infinite or NaN, and callers must test for that.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from nnbounds.arith import correct_rounding
from nnbounds.semantics.formats import FLOAT64

_LIMITS = {"exp": (0, np.inf), "sqrt": (0, np.inf), "sigmoid": (0, 1), "log": (-np.inf, np.inf)}


def up(x: Any) -> np.ndarray:
    return np.asarray(np.nextafter(x, np.inf))


def down(x: Any) -> np.ndarray:
    return np.asarray(np.nextafter(x, -np.inf))


def above(x: Fraction) -> float:
    """The least float64 that is at least x."""
    if x > FLOAT64.largest:
        return math.inf
    return float(x) if float(x) >= x else math.nextafter(float(x), math.inf)


def sum_above(a: Any, b: Any) -> np.ndarray:
    """Knuth's two-sum gives the error of an addition exactly."""
    total = np.add(a, b)
    part = total - a
    return np.where((a - (total - part)) + (b - part) <= 0, total, up(total))


def _multiplies_exactly(a: Any, b: Any, product: np.ndarray) -> np.ndarray:
    """True only if a factor is 0, or the product is normal and a factor has 1 bit or both have at most 26."""
    x, y = (np.asarray(factor, np.float64).view(np.int64) for factor in (a, b))
    short = ((x | y) & (2**27 - 1) == 0) | (x & (2**52 - 1) == 0) | (y & (2**52 - 1) == 0)
    return np.asarray((short & (np.abs(product) > FLOAT64.smallest_normal)) | (a == 0) | (b == 0))


def product_above(a: Any, b: Any) -> np.ndarray:
    product = np.multiply(a, b)
    return np.where(_multiplies_exactly(a, b, product), product, up(product))


def _around(value: np.ndarray, exact: np.ndarray) -> Interval:
    """A product or quotient has the right sign even where it underflows."""
    negative = np.signbit(value)
    stays = exact | (value == 0) & ~negative, exact | (value == 0) & negative
    return Interval(np.where(stays[0], value, down(value)), np.where(stays[1], value, up(value)))


@dataclass(frozen=True, eq=False)
class Interval:
    lower: np.ndarray
    upper: np.ndarray

    @staticmethod
    def between(lower: Any, upper: Any) -> Interval:
        return Interval(np.asarray(lower, np.float64), np.asarray(upper, np.float64))

    @property
    def largest(self) -> np.ndarray:
        """The greatest magnitude."""
        return np.asarray(np.maximum(-self.lower, self.upper))

    @property
    def least(self) -> np.ndarray:
        """The least magnitude."""
        return np.asarray(np.maximum(np.maximum(self.lower, -self.upper), 0))

    def __neg__(self) -> Interval:
        return Interval.between(-self.upper, -self.lower)

    def __abs__(self) -> Interval:
        return Interval(self.least, self.largest)

    def __add__(self, other: Interval) -> Interval:
        return Interval.between(-sum_above(-self.lower, -other.lower), sum_above(self.upper, other.upper))

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        """A product is monotone in each factor, so its extremes are at the corners."""
        products = ((a, b, np.multiply(a, b)) for a, b in self._corners(other))
        return reduce(Interval.join, (_around(p, _multiplies_exactly(a, b, p)) for a, b, p in products))

    def __truediv__(self, other: Interval) -> Interval:
        """Likewise. It is unbounded where the divisor may be 0."""
        quotients = ((a, b, np.divide(a, b)) for a, b in self._corners(other))
        ends = (_around(q, _multiplies_exactly(q, b, a) & (q * b == a)) for a, b, q in quotients)
        return reduce(Interval.join, ends).unless(other.least == 0)

    def _corners(self, other: Interval) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(a, b) for a in (self.lower, self.upper) for b in (other.lower, other.upper)]

    def squared(self) -> Interval:
        return abs(self) * abs(self)

    def join(self, other: Interval) -> Interval:
        return Interval.between(np.minimum(self.lower, other.lower), np.maximum(self.upper, other.upper))

    def within(self, least: Any, most: Any) -> Interval:
        """Both this interval and the limits hold the values. An end that was lost to overflow takes the limit."""
        return Interval.between(np.fmin(np.fmax(self.lower, least), most), np.fmax(np.fmin(self.upper, most), least))

    def widened(self, radius: Any) -> Interval:
        return self + Interval.between(-radius, radius)

    def unless(self, unbounded: np.ndarray) -> Interval:
        return Interval(np.where(unbounded, -np.inf, self.lower), np.where(unbounded, np.inf, self.upper))


def limits(op: str) -> tuple[float, float]:
    """Of a function's exact values."""
    return _LIMITS.get(op, (-1, 1))


def function(op: str, x: Interval) -> Interval:
    """A correctly rounded value is within one step of the true one. Sine and cosine have slopes of at most 1, and
    the other functions increase. The result is unbounded where `x` leaves the domain."""
    lower, upper = (correct_rounding.function(op, FLOAT64, np.array(end, order="C")) for end in (x.lower, x.upper))
    if op in ("sin", "cos"):
        return Interval(down(lower), up(lower)).widened(sum_above(x.upper, -x.lower)).within(-1, 1)
    return Interval(down(lower), up(upper)).within(*limits(op)).unless(np.isnan(lower) | np.isnan(upper))


def power(x: Interval, y: Interval) -> Interval:
    """On either side of x = 0 a power is monotone in each operand. It is unbounded where it may be undefined."""
    whole = (y.lower == y.upper) & (np.floor(y.lower) == y.lower)
    values = [correct_rounding.power(FLOAT64, np.array(a), np.array(b)) for a, b in x._corners(y)]
    result = reduce(Interval.join, (Interval(down(value), up(value)) for value in values))
    reaches_zero = x.least == 0
    zero = Interval(np.where(reaches_zero, 0, result.lower), np.where(reaches_zero, 0, result.upper))
    result = result.join(zero).within(np.where(is_even(y) | (x.lower >= 0), 0, -np.inf), np.inf)
    return result.unless((reaches_zero & (y.lower < 0)) | ((x.lower < 0) & ~whole))


def is_even(y: Interval) -> np.ndarray:
    return np.asarray((y.lower == y.upper) & (np.fmod(y.lower, 2) == 0))


def dot(a: np.ndarray, b: np.ndarray) -> Interval:
    """a @ b for entries that are not negative. In any order, n terms err by under n × 2^-52 of the computed sum,
    plus half the smallest subnormal for each product that underflows."""
    value, terms = a @ b, a.shape[-1] + 1
    error = up(up(value * (terms * 2.0**-52)) + terms * FLOAT64.smallest_subnormal)
    return Interval(np.maximum(down(value - error), 0), up(value + error))
