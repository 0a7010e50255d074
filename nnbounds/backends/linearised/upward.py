"""Upper bounds on sums and products of float64 arrays that are not negative. NaN and inf both mean no bound.

Rounding to nearest loses at most 2^-53 of a result, or 2^-1075 if it underflows. Each function puts more than that
back, and keeps exact zeros, so that an exact tensor stays exact.
"""

from __future__ import annotations

import math

import numpy as np

Size = np.ndarray | float

TINY = 2.0**-1000
_STEP = 2.0**-52


def plus(first: Size, *others: Size) -> np.ndarray:
    total = np.asarray(first, np.float64)
    for term in others:
        total = total + term
    return np.asarray(total * (1 + (len(others) + 1) * _STEP))


def times(first: Size, *others: Size) -> np.ndarray:
    """Zero times anything is zero: the factors bound real numbers, so inf only means that no bound is known."""
    product = np.asarray(first, np.float64)
    for factor in others:
        product = np.where((product == 0) | (factor == 0), 0.0, product * factor * (1 + 2 * _STEP) + TINY)
    return product


def over(numerator: Size, denominator: Size) -> np.ndarray:
    """`denominator` is a lower bound. Unless it is positive there is no bound."""
    quotient = np.divide(numerator, denominator) * (1 + 2 * _STEP) + TINY
    return np.where(np.greater(denominator, 0), quotient, np.inf)


def above(x: Size) -> np.ndarray:
    """At least any number that rounds to x, the result of one addition or subtraction, of either sign."""
    return np.asarray(x * np.where(np.greater(x, 0), 1 + 2 * _STEP, 1 - 2 * _STEP))


def below(x: Size) -> np.ndarray:
    return np.asarray(-above(-x))


def row_sums(x: np.ndarray) -> np.ndarray:
    return np.asarray(x.sum(-1, keepdims=True) * (1 + (x.shape[-1] + 1) * _STEP))


def running_sums(x: np.ndarray) -> np.ndarray:
    return np.asarray(x.cumsum(-1) * (1 + (x.shape[-1] + 1) * _STEP))


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A matrix product. BLAS may add in any order: no term is rounded more than n times."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if not (a.any() and b.any()):
        return np.zeros(shape)
    terms = a.shape[-1]
    if math.prod(b.shape[:-2]) == 1:
        a, b = a.reshape(-1, terms), b.reshape(terms, -1)
    return np.asarray(np.matmul(a, b, dtype=np.float64) * (1 + (terms + 2) * _STEP) + terms * TINY).reshape(shape)


def growth(unit: Size, count: int) -> np.ndarray:
    """At least (1 + unit)^count − 1, which is at most n × unit ÷ (1 − n × unit). Past that, it is multiplied out."""
    linear = times(unit, float(count))
    if np.all(linear < 2.0**-6):
        return np.where(linear == 0, 0.0, over(linear, below(1 - linear)))
    result, power = np.zeros(()), np.asarray(unit)
    for bit in reversed(f"{count:b}"):
        result = compounded(result, power) if bit == "1" else result
        power = compounded(power, power)
    return result


def compounded(first: Size, *others: Size) -> np.ndarray:
    """At least (1 + first) × (1 + second) × ... − 1."""
    total = np.asarray(first, np.float64)
    for other in others:
        total = plus(total, other, times(total, other))
    return total


def or_infinite(x: Size) -> np.ndarray:
    return np.where(np.isnan(x), np.inf, x)
