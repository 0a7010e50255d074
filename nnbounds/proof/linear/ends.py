"""Ends of single elements. Each is one IEEE operation on float64 values, then moved outward past its rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np

Numbers = np.ndarray | float

LEAST = 2.0**-1022
"""More than an underflow loses."""


def _raised(x: Numbers) -> np.ndarray:
    """At least the next float after a normal x, since |x| × 2^-52 is at least its last place."""
    return np.asarray(x + np.abs(x) * 2.0**-52)


def sum_above(*terms: Numbers) -> np.ndarray:
    """A sum that is not normal is exact."""
    return np.asarray(reduce(lambda a, b: _raised(a + b), terms))


def product_above(a: Numbers, b: Numbers) -> np.ndarray:
    """It is 0 if a factor is."""
    return np.asarray(_raised(a * b) + LEAST * ((a != 0) & (b != 0)))


def quotient_above(a: Numbers, b: Numbers) -> np.ndarray:
    return np.asarray(_raised(a / b) + LEAST * (a != 0))


def float_above(x: Fraction) -> float:
    near = float(x)
    return near if near >= x else float(np.nextafter(near, np.inf))


def _least_above_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An exact sum stays as it is. Knuth's steps give the rounding error, or NaN if one overflows."""
    total = a + b
    from_b = total - a
    return np.where((a - (total - from_b)) + (b - from_b) <= 0, total, _raised(total))


@dataclass(frozen=True, eq=False)
class Ends:
    """Axis 0 counts boxes, or has size 1. An end that is not finite, NaN included, means that nothing is known."""

    lower: np.ndarray
    upper: np.ndarray

    @staticmethod
    def at(x: Numbers) -> Ends:
        x = np.asarray(x, np.float64)
        return Ends(x, x)

    @cached_property
    def mag(self) -> np.ndarray:
        return np.asarray(np.maximum(-self.lower, self.upper))

    @cached_property
    def mig(self) -> np.ndarray:
        return np.asarray(np.maximum(np.maximum(self.lower, -self.upper), 0))

    @cached_property
    def mid(self) -> np.ndarray:
        """Near the middle. Nothing relies on how near."""
        return self.lower if self.lower is self.upper else self.lower / 2 + self.upper / 2

    def distance_from(self, x: Numbers) -> np.ndarray:
        return _raised(np.maximum(np.maximum(self.upper - x, x - self.lower), 0))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Ends:
        lower = move(self.lower)
        return Ends(lower, lower if self.lower is self.upper else move(self.upper))

    def __neg__(self) -> Ends:
        return Ends(-self.upper, -self.lower)

    def __add__(self, other: Ends) -> Ends:
        return Ends(-_least_above_sum(-self.lower, -other.lower), _least_above_sum(self.upper, other.upper))

    def __sub__(self, other: Ends) -> Ends:
        return self + -other

    def __mul__(self, other: Ends) -> Ends:
        corners = [(a, b) for a in self._distinct for b in other._distinct]
        least = reduce(np.maximum, (product_above(-a, b) for a, b in corners))
        return Ends(-least, reduce(np.maximum, (product_above(a, b) for a, b in corners)))

    @property
    def _distinct(self) -> tuple[np.ndarray, ...]:
        return (self.lower,) if self.lower is self.upper else (self.lower, self.upper)

    def inverse(self) -> Ends:
        return Ends(-quotient_above(-1.0, self.upper), quotient_above(1.0, self.lower)).unless(self.mig == 0)

    def widened(self, by: Numbers) -> Ends:
        return Ends(-sum_above(-self.lower, by), sum_above(self.upper, by))

    def within(self, least: Numbers, most: Numbers) -> Ends:
        return Ends(np.maximum(self.lower, least), np.minimum(self.upper, most))

    def where(self, condition: np.ndarray, otherwise: Ends) -> Ends:
        return Ends(np.where(condition, self.lower, otherwise.lower), np.where(condition, self.upper, otherwise.upper))

    def unless(self, unknown: np.ndarray) -> Ends:
        return Ends(np.where(unknown, -np.inf, self.lower), np.where(unknown, np.inf, self.upper))
