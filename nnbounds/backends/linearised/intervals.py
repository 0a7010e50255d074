"""Float64 intervals, as midpoints and radii. They hold real values and derivatives for one step at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY
from nnbounds.arith.reals import Reals
from nnbounds.backends.linearised.upward import Size, above, below, or_infinite, over, plus, times

_UNIT = 2.0**-53
_FUNCTION_LIMBS = 4


@dataclass(frozen=True, eq=False)
class Interval:
    """The numbers within `radius` of `middle`. The two have one shape. A NaN in either means any number."""

    middle: np.ndarray
    radius: np.ndarray

    @staticmethod
    def around(middle: Size, radius: Size = 0.0) -> Interval:
        return Interval(*np.broadcast_arrays(np.asarray(middle, np.float64), np.asarray(radius, np.float64)))

    @staticmethod
    def between(lower: Size, upper: Size) -> Interval:
        middle = np.where(lower == upper, lower, lower / 2 + upper / 2)
        return Interval.around(middle, above(np.maximum(upper - middle, middle - lower)))

    @staticmethod
    def of_reals(x: Reals) -> Interval:
        """Minus infinity is kept, for masks."""
        finite = Interval.between(*x.balls.bounds().outward())
        if x.special is None:
            return finite
        middle = np.select([x.special == FINITE, x.special == MINUS_INFINITY], [finite.middle, -np.inf], np.nan)
        return Interval(middle, np.where(x.special == FINITE, finite.radius, 0.0))

    @property
    def lower(self) -> np.ndarray:
        return np.where(self.radius == 0, self.middle, below(self.middle - self.radius))

    @property
    def upper(self) -> np.ndarray:
        return np.where(self.radius == 0, self.middle, above(self.middle + self.radius))

    @cached_property
    def size(self) -> np.ndarray:
        """At least the largest magnitude."""
        return plus(np.abs(self.middle), self.radius) if self.radius.any() else np.asarray(np.abs(self.middle))

    @property
    def least_size(self) -> np.ndarray:
        size = np.abs(self.middle)
        return np.asarray(np.fmax(np.where(self.radius == 0, size, below(size - self.radius)), 0))

    def widened(self, by: Size) -> Interval:
        return Interval.around(self.middle, plus(self.radius, by))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Interval:
        return Interval(move(self.middle), move(self.radius))

    def where(self, condition: np.ndarray, otherwise: Interval) -> Interval:
        return Interval(
            np.where(condition, self.middle, otherwise.middle), np.where(condition, self.radius, otherwise.radius)
        )

    def is_exactly(self, value: float) -> bool:
        return self.middle.size == 1 and bool(self.middle.item() == value and self.radius.item() == 0)

    def __neg__(self) -> Interval:
        return Interval(-self.middle, self.radius)

    def __add__(self, other: Interval) -> Interval:
        if self.is_exactly(0) or other.is_exactly(0):
            return other if self.is_exactly(0) else self
        middle = self.middle + other.middle
        return Interval.around(middle, plus(self.radius, other.radius, times(np.abs(middle), _UNIT)))

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        if self.is_exactly(0) or other.is_exactly(1):
            return self
        if other.is_exactly(0) or self.is_exactly(1):
            return other
        own = np.abs(self.middle)
        # The product of the midpoints is off by 2^-53 of itself, or by an underflow that `times` covers.
        spread = plus(other.radius, times(np.abs(other.middle), _UNIT))
        return Interval.around(self.middle * other.middle, plus(times(own, spread), times(self.radius, other.size)))

    def reciprocal(self) -> Interval:
        """|1/x − 1/m| = |x − m| ÷ |x| ÷ |m|."""
        middle = 1 / self.middle
        moved = over(over(self.radius, self.least_size), np.abs(self.middle))
        return Interval.around(middle, plus(moved, times(np.abs(middle), 2 * _UNIT)))

    def power(self, exponent: int) -> Interval:
        if exponent < 0:
            return self.power(-exponent).reciprocal()
        if exponent < 2:
            return self if exponent else ONE
        root = self.power(exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def increasing(self, function: str) -> Interval:
        """The range of an increasing function, from proved values at the two ends."""
        return Interval.between(function_at(function, self.lower).lower, function_at(function, self.upper).upper)


ZERO, HALF, ONE, TWO = (Interval.around(x) for x in (0.0, 0.5, 1.0, 2.0))


def function_at(function: str, x: Size) -> Interval:
    return Interval.of_reals(reals.unary(function, Reals.exactly(np.asarray(x, np.float64)), _FUNCTION_LIMBS))


def exp_above(x: Size) -> np.ndarray:
    return or_infinite(function_at("exp", np.maximum(x, -800.0)).upper)
