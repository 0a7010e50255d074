"""Exact sums of products. Numbers become integers times a power of two that a whole row or column shares.

`QUICK` holds the integers in float64, and keeps them so short that every partial sum of products is an integer of at
most 2^53. BLAS then gives it exactly, in any order. `WIDE` is its slow twin in Python's integers, with more bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from nnbounds.proof.linear.ends import Ends, product_above, sum_above

Axes = int | tuple[int, ...]

_FURTHEST = 500
"""No exponent is under minus this, so that a product of two scales is a normal float."""
_OF_ZERO = -(1 << 20)


def bits_of(count: int) -> int:
    """What a sum of so many terms adds to their bits."""
    return max(count - 1, 0).bit_length()


def power_of_two(exponent: np.ndarray) -> np.ndarray:
    """For exponents from −1022. It is NaN over 800, so that no digits that are multiplied by it can overflow."""
    assert exponent.min(initial=0) >= -1022
    powers = ((exponent.astype(np.int64) + 1023) << 52).view(np.float64)
    return np.where(exponent > 800, np.nan, powers) if exponent.max(initial=0) > 800 else powers


@dataclass(frozen=True, eq=False)
class Scaled:
    """digits × 2^exponent. The exponent has the same rank, and broadcasts."""

    digits: np.ndarray
    exponent: np.ndarray

    def of_boxes(self, boxes: np.ndarray) -> Scaled:
        return self if len(self.digits) == 1 else Scaled(self.digits[boxes], self.exponent[boxes])


def matrix_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In one call of BLAS if b is a single matrix."""
    if b.size != b.shape[-2] * b.shape[-1] or not a.size:
        return np.asarray(a @ b)
    return np.asarray(a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])).reshape(*a.shape[:-1], b.shape[-1])


@dataclass(frozen=True)
class Integers:
    budget: int
    """No sum of products exceeds 2^budget."""
    row_bits: int
    """The coefficients of a linear form are at most 2^row_bits."""

    @property
    def is_wide(self) -> bool:
        return self.budget > 53

    @property
    def dtype(self) -> type:
        return object if self.is_wide else np.float64

    def factor_bits(self, terms: int) -> int:
        """For what coefficients are multiplied by, if so many products are then added."""
        return self.budget - self.row_bits - bits_of(terms)

    def nearest(self, x: np.ndarray, bits: int, axes: Axes) -> tuple[Scaled, np.ndarray]:
        """Digits of at most 2^bits, and exactly what they leave of x. Taking leading bits away rounds nothing."""
        digits, exponent = self._on_grid(x, bits, axes, np.rint)
        return Scaled(self._held(digits), exponent), x - digits * np.ldexp(1.0, exponent)

    def ceiling(self, x: np.ndarray, bits: int, axes: Axes) -> Scaled:
        """At least x, which is not negative. A scaling down that underflows must not give 0."""
        digits, exponent = self._on_grid(x, bits, axes, np.ceil)
        return Scaled(self._held(np.maximum(digits, x > 0) if exponent.max(initial=0) > 0 else digits), exponent)

    def covering(self, x: np.ndarray, bits: int) -> Scaled:
        """Two sets of digits along a new last axis, which add up to at least each row of x. That is not negative."""
        digits, exponent = self._on_grid(x, bits, -1, np.floor)
        rest = self.ceiling(x - digits * np.ldexp(1.0, exponent), bits, -1)
        return Scaled(np.stack([self._held(digits), rest.digits], -1), np.stack([exponent, rest.exponent], -1))

    def _on_grid(self, x: np.ndarray, bits: int, axes: Axes, whole: Callable) -> tuple[np.ndarray, np.ndarray]:
        largest = np.abs(x).max(axes, keepdims=True, initial=0)
        if not np.isfinite(largest).all() or bits < 1:
            raise OverflowError
        exponent = np.maximum(np.frexp(largest)[1] - bits, -_FURTHEST)
        return whole(x * np.ldexp(1.0, -exponent)), exponent

    def _held(self, digits: np.ndarray) -> np.ndarray:
        return np.asarray(np.frompyfunc(int, 1, 1)(digits), object) if self.is_wide else np.asarray(digits)

    def ends(self, x: Scaled) -> Ends:
        """As float64. The scaling is exact, since no exponent is under twice the least. One that overflows is NaN."""
        digits, scale = x.digits.astype(np.float64, copy=False), power_of_two(x.exponent)
        if not self.is_wide:
            return Ends.at(digits * scale)
        sides = ((x.digits < digits, -np.inf), (x.digits > digits, np.inf))
        return Ends(*(np.where(beyond, np.nextafter(digits, to), digits) * scale for beyond, to in sides))

    def total_above(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """Of numbers that are not negative. The axes stay, with size 1."""
        count = int(np.prod([x.shape[axis] for axis in axes]))
        each = self.ceiling(x, self.budget - bits_of(count), axes)
        return self.ends(Scaled(each.digits.sum(axes, keepdims=True), each.exponent)).upper

    def matrix_above(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """At least a @ b, for entries that are not negative."""
        bits = (self.budget - bits_of(a.shape[-1])) // 2
        return self.ends(_times(self.ceiling(a, bits, -1), self.ceiling(b, bits, -2))).upper

    def matrix_ends(self, a: np.ndarray, b: np.ndarray) -> Ends:
        """With two levels of digits, a = A + A′ + a″ and b = B + B′ + b″.

        Then a b = A B + A′ B + A B′ + A b″ + a″ B + (a − A)(b − B). The first three are exact, and the rest is bounded
        by the largest entries of each row and column.
        """
        bits = (self.budget - bits_of(a.shape[-1])) // 2
        (first, rest), (top, left) = self.nearest(a, bits, -1), self.nearest(b, bits, -2)
        (second, last), (under, least) = self.nearest(rest, bits, -1), self.nearest(left, bits, -2)
        parts = [self.ends(_times(x, y)) for x, y in ((second, top), (first, under), (first, top))]
        pairs = (a - rest, least), (last, b - left), (rest, left)
        sizes = (product_above(_largest(x, -1), _largest(y, -2)) for x, y in pairs)
        error = product_above(sum_above(*sizes), float(a.shape[-1]))
        return Ends(-sum_above(error, *(-x.lower for x in parts)), sum_above(error, *(x.upper for x in parts)))

    def levels(self, x: np.ndarray, bits: int, axes: Axes) -> tuple[list[Scaled], np.ndarray]:
        """As `nearest`, with a second set of digits for what the first leaves, if that is anything."""
        first, rest = self.nearest(x, bits, axes)
        if not rest.any():
            return [first], rest
        second, rest = self.nearest(rest, bits, axes)
        return [first, second], rest

    def shortened(self, parts: Sequence[Scaled]) -> Scaled:
        """Their sum, with digits of at most 2^row_bits along the last axis. A part loses under one unit of each."""
        tops = [self._bit_length(x.digits) + x.exponent for x in parts]
        exponent = np.maximum(reduce(np.maximum, tops) - self.row_bits + bits_of(len(parts)), -_FURTHEST)
        shifted = [self._shifted(x.digits, np.clip(x.exponent - exponent, -_FURTHEST, _FURTHEST)) for x in parts]
        return Scaled(reduce(iadd, shifted), exponent)

    def _bit_length(self, digits: np.ndarray) -> np.ndarray:
        """At least that of each digit in a row. A rounded sum of squares is at least the largest rounded square."""
        digits = digits.astype(np.float64, copy=False)
        squares = np.vecdot(digits, digits)[..., None]
        return np.where(squares == 0, _OF_ZERO, (np.frexp(squares)[1] + 1) // 2)

    def _shifted(self, digits: np.ndarray, places: np.ndarray) -> np.ndarray:
        if self.is_wide:
            return np.asarray(digits << np.maximum(places, 0).astype(object) >> np.maximum(-places, 0).astype(object))
        scaled = digits * power_of_two(places)
        return np.asarray(np.rint(scaled, out=scaled))


def _times(a: Scaled, b: Scaled) -> Scaled:
    return Scaled(matrix_product(a.digits, b.digits), a.exponent + b.exponent)


def _largest(x: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(np.abs(x).max(axis, keepdims=True, initial=0))


QUICK = Integers(53, 31)
WIDE = Integers(212, 96)
