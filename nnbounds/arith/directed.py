"""Directed rounding of float64 arrays, built on rounding to nearest. No rounding mode is ever switched.

The tight functions take numbers of either sign, and leave an exact result as it is.

The fast functions, from `plus` on, give upper bounds for numbers that are not negative, where NaN and inf both mean
no bound. Rounding to nearest loses at most 2^-53 of a result, or 2^-1075 if it underflows. Each puts more than that
back, and keeps exact zeros, so that an exact tensor stays exact.
"""

import math
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from functools import cache

import numpy as np

from nnbounds.semantics.formats import FLOAT64, Format

Floats = np.ndarray | float

TINY = 2.0**-1000
"""More than underflow loses, and far from the subnormals, which are slow."""
_STEP = 2.0**-52


def up(x: Floats) -> np.ndarray:
    """The next float64 above x. It is at least any number that rounds to x."""
    return np.asarray(np.nextafter(x, np.inf))


def down(x: Floats) -> np.ndarray:
    return np.asarray(np.nextafter(x, -np.inf))


def above(x: Fraction) -> float:
    """The least float64 that is at least x."""
    if x > FLOAT64.largest:
        return math.inf
    return float(x) if float(x) >= x else math.nextafter(float(x), math.inf)


def below(x: Fraction) -> float:
    """The greatest float64 that is at most x."""
    return -above(-x)


def rounded_up(bound: float, digits: int = 4) -> float | None:
    """To so many decimal digits, or None if it is not finite. Rounding to float64 is monotone, so cannot undo that."""
    result = float(_upward(digits).plus(Decimal(bound))) if bound < math.inf else math.inf
    return result if result < math.inf else None


@cache
def _upward(digits: int) -> Context:
    return Context(digits, ROUND_CEILING)


def sum_above(a: Floats, b: Floats) -> np.ndarray:
    """The rounded sum less its larger term is exact, so one of the two differences shows a sum that falls short.

    Such a sum is not 0, and the float above it is one further in its bit pattern, or one back if it is negative.
    """
    total = np.asarray(np.add(a, b, dtype=np.float64))
    short = (total - a < b) | (total - b < a)
    bits = total.view(np.int64)
    bits += short * (1 - 2 * np.signbit(total).view(np.int8))
    return total


def sum_below(a: Floats, b: Floats) -> np.ndarray:
    """Likewise, for a sum that is too great."""
    total = np.asarray(np.add(a, b, dtype=np.float64))
    excess = (total - a > b) | (total - b > a)
    bits = total.view(np.int64)
    bits -= excess * (1 - 2 * np.signbit(total).view(np.int8))
    return total


def _multiplies_exactly(a: Floats, b: Floats, product: Floats) -> np.ndarray:
    """True only if the product is normal, and a factor has 1 bit or both have at most 26."""
    x, y = (np.asarray(factor, np.float64).view(np.int64) for factor in (a, b))
    short = (x << 12 == 0) | (y << 12 == 0) | ((x | y) & (2**27 - 1) == 0)
    return np.asarray(short & (np.abs(product) > FLOAT64.smallest_normal))


def _neighbours(value: np.ndarray, exact: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The floats towards zero and away from it, between which lies a product or quotient that rounds to `value`.

    That has the right sign even where it underflows, and is never exact where it overflows.
    """
    finite, bits = np.isfinite(value), np.asarray(value).view(np.int64)
    towards, away = np.asarray(bits - (~(exact & finite) & (value != 0))), np.asarray(bits + (~exact & finite))
    return towards.view(np.float64), away.view(np.float64)


def product_ends(a: Floats, b: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Two floats with a × b between them. Zero times anything is zero: an infinite end only means no bound."""
    product, zero = np.multiply(a, b, dtype=np.float64), np.equal(a, 0) | np.equal(b, 0)
    if zero.any():
        product = np.where(zero, 0.0, product)
    return _neighbours(product, zero | _multiplies_exactly(a, b, product))


def quotient_ends(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two floats with a ÷ b between them."""
    quotient = np.divide(a, b)
    return _neighbours(quotient, (a == 0) | (_multiplies_exactly(quotient, b, a) & (quotient * b == a)))


def product_above(a: Floats, b: Floats) -> np.ndarray:
    return np.asarray(np.maximum(*product_ends(a, b)))


def on_grid(x: np.ndarray, format: Format, to_integer: np.ufunc) -> np.ndarray:
    """A value of the format, with its exponent unbounded above. Scaling by a power of two is exact."""
    place = np.maximum(np.frexp(x)[1] - 1, format.min_exponent) + 1 - format.precision
    return np.asarray(np.ldexp(to_integer(np.ldexp(x, -place)), place))


def ulp(size: np.ndarray, format: Format) -> np.ndarray:
    """The gap between the format's values, just above a finite magnitude."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.maximum(size, format.smallest_normal))[1] - format.precision))


def plus(first: Floats, *others: Floats) -> np.ndarray:
    total = np.asarray(first, np.float64)
    for term in others:
        total = total + term
    return np.asarray(total * (1 + (len(others) + 1) * _STEP))


def times(first: Floats, *others: Floats) -> np.ndarray:
    """Zero times anything is zero: the factors bound real numbers, so inf only means that no bound is known."""
    product = np.asarray(first, np.float64)
    for factor in others:
        zero = (product == 0) | (factor == 0)
        product = np.asarray(product * factor * (1 + 2 * _STEP) + TINY)
        if zero.any():
            product = np.where(zero, 0.0, product)
    return product


def over(numerator: Floats, denominator: Floats) -> np.ndarray:
    """`denominator` is a lower bound. Unless it is positive there is no bound."""
    quotient = np.divide(numerator, denominator) * (1 + 2 * _STEP) + TINY
    return np.where(np.greater(denominator, 0), quotient, np.inf)


def summing_error(sizes: np.ndarray, terms: int) -> np.ndarray:
    """In any order, a float64 sum of n terms errs by under n × 2^-52 of the computed sum of their magnitudes."""
    return up(sizes * (terms * _STEP))


def roundings_cost(size: Floats, count: int) -> np.ndarray:
    """At least the error of a float64 sum of products, each of which is rounded at most `count` times on its way,
    if their magnitudes add up to `size`. That may itself be short by a few roundings."""
    return np.asarray(np.multiply(size, count * _STEP) + np.not_equal(size, 0) * (count * TINY))


def row_sums(x: np.ndarray) -> np.ndarray:
    return np.asarray(x.sum(-1, keepdims=True) * (1 + (x.shape[-1] + 1) * _STEP))


def running_sums(x: np.ndarray) -> np.ndarray:
    return np.asarray(x.cumsum(-1) * (1 + (x.shape[-1] + 1) * _STEP))


def dot(a: np.ndarray, b: np.ndarray, direction: int = 1) -> np.ndarray:
    """At least a @ b, or at most with the direction −1. In any order, BLAS rounds no term more than n times."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if not (a.any() and b.any()):
        return np.zeros(shape)
    terms = a.shape[-1]
    if math.prod(b.shape[:-2]) == 1:
        a, b = a.reshape(-1, terms), b.reshape(terms, -1)
    product = np.matmul(a, b, dtype=np.float64).reshape(shape)
    return np.asarray(product * (1 + direction * (terms + 2) * _STEP) + direction * terms * TINY)


def growth(unit: Floats, count: int) -> np.ndarray:
    """At least (1 + unit)^count − 1, which is at most n × unit ÷ (1 − n × unit). Past that, it is multiplied out."""
    linear = times(unit, float(count))
    if np.all(linear < 2.0**-6):
        return np.where(linear == 0, 0.0, over(linear, sum_below(1.0, -linear)))
    result, power = np.zeros(()), np.asarray(unit)
    for bit in reversed(f"{count:b}"):
        result = compounded(result, power) if bit == "1" else result
        power = compounded(power, power)
    return result


def compounded(first: Floats, *others: Floats) -> np.ndarray:
    """At least (1 + first) × (1 + second) × ... − 1."""
    total = np.asarray(first, np.float64)
    for other in others:
        total = plus(total, other, times(total, other))
    return total


def or_infinite(x: Floats) -> np.ndarray:
    return np.where(np.isnan(x), np.inf, x)
