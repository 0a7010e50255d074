"""Intervals of float64 arrays, rounded outward. An end that is exact stays, which masks of −3.4e38 need.

An end with no bound is infinite or NaN, as is one that overflows, and callers must test for that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from nnbounds.arith import correct_rounding
from nnbounds.arith.directed import (
    Floats,
    down,
    plus,
    product_ends,
    quotient_ends,
    sum_above,
    sum_below,
    summing_error,
    up,
)
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY
from nnbounds.arith.reals import Reals
from nnbounds.semantics.formats import FLOAT64

_IMAGES = {
    "sqrt": (0, np.inf),
    "exp": (0, np.inf),
    "log": (-np.inf, np.inf),
    "erf": (-1, 1),
    "tanh": (-1, 1),
    "sigmoid": (0, 1),
    "sin": (-1, 1),
    "cos": (-1, 1),
}


@dataclass(frozen=True, eq=False)
class Interval:
    """The numbers from `lower` to `upper`. Points, such as weights, have one array for both ends."""

    lower: np.ndarray
    upper: np.ndarray

    @staticmethod
    def point(x: Any) -> Interval:
        x = np.asarray(x, np.float64)
        return Interval(x, x)

    @staticmethod
    def between(lower: Any, upper: Any) -> Interval:
        return Interval(np.asarray(lower, np.float64), np.asarray(upper, np.float64))

    @staticmethod
    def around(middle: Floats, radius: Floats) -> Interval:
        return Interval.point(middle).widened(radius)

    @staticmethod
    def hull_of(values: Iterable[np.ndarray]) -> Interval:
        every = list(values)
        return Interval.between(reduce(np.minimum, every), reduce(np.maximum, every))

    @staticmethod
    def of_reals(x: Reals) -> Interval:
        """Minus infinity is kept, for masks. Any other value that is not finite is NaN."""
        finite = Interval.between(*x.balls.bounds().outward())
        if x.special is None:
            return finite
        return finite.where(x.special == FINITE, Interval.point(np.where(x.special == MINUS_INFINITY, -np.inf, np.nan)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @property
    def ends(self) -> tuple[np.ndarray, ...]:
        """One for points, which saves work."""
        return (self.lower,) if self.lower is self.upper else (self.lower, self.upper)

    @cached_property
    def mag(self) -> np.ndarray:
        """The greatest magnitude."""
        return np.asarray(np.abs(self.lower) if self.lower is self.upper else np.maximum(-self.lower, self.upper))

    @property
    def mig(self) -> np.ndarray:
        """The least magnitude."""
        return np.asarray(np.fmax(self.mag if self.lower is self.upper else np.fmax(self.lower, -self.upper), 0))

    @property
    def mid(self) -> np.ndarray:
        """A number near the middle. Nothing may rest on how near: see `distance_from`."""
        return self.lower if self.lower is self.upper else np.asarray(self.lower * 0.5 + self.upper * 0.5)

    @property
    def is_point(self) -> np.ndarray:
        return np.asarray(self.lower == self.upper)

    def distance_from(self, x: np.ndarray) -> np.ndarray:
        """At least |y − x| for every y of the interval. A difference that rounds to 0 is exact."""
        return plus(np.abs(self.lower - x) if self.lower is self.upper else np.maximum(self.upper - x, x - self.lower))

    def is_exactly(self, value: float) -> bool:
        """Whether this is the one scalar `value`."""
        return self.lower.ndim == self.upper.ndim == 0 and bool(self.lower == value == self.upper)

    def moved(self, move: Callable[[np.ndarray], Any]) -> Interval:
        """`move` is applied to each end, so it must only move elements, or never decrease."""
        ends = [np.asarray(move(end)) for end in self.ends]
        return Interval(ends[0], ends[-1])

    def __getitem__(self, key: Any) -> Interval:
        return self.moved(lambda end: end[key])

    def __neg__(self) -> Interval:
        negated = self.moved(np.negative)
        return Interval(negated.upper, negated.lower)

    def __abs__(self) -> Interval:
        return Interval.point(self.mag) if self.lower is self.upper else Interval(self.mig, self.mag)

    def __add__(self, other: Interval) -> Interval:
        if self.is_exactly(0) or other.is_exactly(0):
            return other if self.is_exactly(0) else self
        return Interval(sum_below(self.lower, other.lower), sum_above(self.upper, other.upper))

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        """A product is monotone in each factor, so its extremes are at the corners. ZERO absorbs any shape."""
        if self is ZERO or other.is_exactly(1):
            return self
        if other is ZERO or self.is_exactly(1):
            return other
        return Interval.hull_of(end for a in self.ends for b in other.ends for end in product_ends(a, b))

    def __truediv__(self, other: Interval) -> Interval:
        """Likewise. It is unbounded where the divisor may be 0."""
        corners = Interval.hull_of(end for a in self.ends for b in other.ends for end in quotient_ends(a, b))
        return corners.unless(other.mig == 0)

    def squared(self) -> Interval:
        return Interval.hull_of(end for size in abs(self).ends for end in product_ends(size, size))

    def power(self, exponent: int) -> Interval:
        if exponent < 0:
            return ONE / self.power(-exponent)
        if exponent < 2:
            return self if exponent else ONE
        even = self.power(exponent // 2).squared()
        return even * self if exponent % 2 else even

    def sum(self, axis: int) -> Interval:
        error = summing_error(self.mag.sum(axis), self.shape[axis])
        return self.moved(lambda end: end.sum(axis)).widened(error)

    def join(self, other: Interval) -> Interval:
        return Interval.between(np.minimum(self.lower, other.lower), np.maximum(self.upper, other.upper))

    def within(self, least: Any, most: Any) -> Interval:
        """Both this interval and the limits hold the values. An end that was lost to overflow takes the limit."""
        return Interval.between(np.fmin(np.fmax(self.lower, least), most), np.fmax(np.fmin(self.upper, most), least))

    def widened(self, radius: Floats) -> Interval:
        return Interval(sum_below(self.lower, np.negative(radius)), sum_above(self.upper, radius))

    def where(self, condition: np.ndarray, otherwise: Interval) -> Interval:
        return Interval(
            np.where(condition, self.lower, otherwise.lower), np.where(condition, self.upper, otherwise.upper)
        )

    def unless(self, unbounded: np.ndarray) -> Interval:
        return Interval.between(-np.inf, np.inf).where(unbounded, self)


ZERO, HALF, ONE, TWO = (Interval.point(x) for x in (0.0, 0.5, 1.0, 2.0))


def function(op: str, x: Interval) -> Interval:
    """A correctly rounded value is within one step of the true one. Sine and cosine have slopes of at most 1, and
    the other functions increase. The result is unbounded where `x` leaves the domain."""
    waves = op in ("sin", "cos")
    values = (Interval.point(x.lower) if waves else x).moved(
        lambda end: correct_rounding.function(op, FLOAT64, np.array(end, order="C"))
    )
    ends = Interval(down(values.lower), up(values.upper))
    if waves:
        return ends.widened(sum_above(x.upper, -x.lower)).within(*_IMAGES[op])
    return ends.within(*_IMAGES[op]).unless(np.isnan(values.lower) | np.isnan(values.upper))


def power(x: Interval, y: Interval) -> Interval:
    """On either side of x = 0 a power is monotone in each operand. It is unbounded where it may be undefined."""
    corners = Interval.hull_of(
        correct_rounding.power(FLOAT64, np.array(a), np.array(b)) for a in x.ends for b in y.ends
    )
    result = Interval(down(corners.lower), up(corners.upper))
    result = result.join(ZERO.where(x.mig == 0, result))
    result = result.within(np.where(is_even(y) | (x.lower >= 0), 0, -np.inf), np.inf)
    return result.unless(((x.mig == 0) & (y.lower < 0)) | ((x.lower < 0) & ~is_whole(y)) | np.isnan(corners.mag))


def is_whole(y: Interval) -> np.ndarray:
    return np.asarray(y.is_point & (np.floor(y.lower) == y.lower))


def is_even(y: Interval) -> np.ndarray:
    return np.asarray(y.is_point & (np.fmod(y.lower, 2) == 0))


def exp_above(x: Floats) -> np.ndarray:
    return function("exp", Interval.point(x)).upper
