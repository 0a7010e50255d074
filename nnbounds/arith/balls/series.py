"""Elementary functions by power series, in ball arithmetic on whole tensors.

A series is cut by putting a ball round 0 in place of its first missing coefficient. Floats choose how many
terms to take and where to start from; no bound rests on them.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from nnbounds.arith.balls.algebra import add, mul, reciprocal, sub, widen
from nnbounds.arith.balls.constants import log_two, pi, two_over_root_pi
from nnbounds.arith.balls.tensor import LIMB_BITS, MAX_LIMBS, POSITIVE, RANGE, Balls, all_reals, number, replaced

EXP_REACH = 2**13
"""Above this exp gives all reals, and below its negative a ball round 0 of radius 2^-EXP_REACH."""

Denominator = Callable[[int], int]


@lru_cache(maxsize=64)
def _coefficients(denominator: Denominator, count: int, limbs: int) -> Balls:
    exact = [Fraction(1, denominator(n)) for n in range(count)]
    return Balls.between(exact, exact, limbs)


def _series(x: Balls, denominator: Denominator, terms: int, limbs: int) -> Balls:
    """Σ x^n / denominator(n), provided that the rest from n = terms on is at most twice its first term."""
    limbs = min(limbs, MAX_LIMBS)
    coefficients = _coefficients(denominator, 1 << terms.bit_length(), limbs)
    total = widen(number(0), mul(coefficients[terms], number(2), 2))
    for n in reversed(range(terms)):
        total = add(coefficients[n], mul(total, x, limbs), limbs)
    return total


def _terms(size_exponent: float, denominator: Denominator, limbs: int) -> int:
    """Where a series in an argument of size 2^size_exponent falls below the precision."""
    n = 1
    while n * size_exponent - math.log2(abs(denominator(n))) > -LIMB_BITS * (limbs - 1):
        n += 1 + n // 32
    return n


def _largest(exponents: np.ndarray) -> float:
    return float(exponents.max(initial=-RANGE))


def exp(x: Balls, limbs: int) -> Balls:
    """e^x = (e^r)^(2^h), with r = x / 2^h at most 1/2 in size, so that each term is under half the last."""
    lower, upper = x.bounds().outward()
    outside = (lower < -2 * EXP_REACH) | (upper > EXP_REACH) | (upper < -EXP_REACH)
    x = replaced(x, outside, number(0))
    size = _largest(x.bounds().size_exponent())
    halvings = int(max(0, size + 4 + math.isqrt(limbs * LIMB_BITS) // 2))
    length = limbs + 1 + halvings // LIMB_BITS
    reduced = mul(x, Balls.power_of_two(-halvings), length)
    result = _series(reduced, math.factorial, _terms(size - halvings, math.factorial, length), length)
    for _ in range(halvings):
        result = mul(result, result, length)
    result = replaced(add(result, number(0), limbs), outside, all_reals())
    return replaced(result, upper < -EXP_REACH, Balls.around_zero(-EXP_REACH))


def _log_denominator(n: int) -> int:
    return (-1) ** n * (n + 1)


def log(x: Balls, limbs: int) -> Balls:
    """log x = k log 2 + y + log(1 + z) for any k and y, with z = x 2^-k e^-y − 1. The series needs |z| ≤ 1/2."""
    length = limbs + 1
    bounds = x.bounds()
    usable = (bounds.sign() == POSITIVE) & (np.abs(bounds.exponent) < RANGE // 2)
    middle = np.where(usable, bounds.middle, 1.0)
    shift = np.round(np.log2(middle))
    k = np.where(usable, shift + bounds.exponent, 0)
    y = Balls.exactly(np.log(middle * np.exp2(-shift)))
    z = sub(mul(mul(x, Balls.power_of_two(-k), length), exp(-y, length), length), number(1), length)
    size = z.bounds().size_exponent()
    usable &= size < 0
    terms = _terms(_largest(size[usable]), _log_denominator, length)
    rest = add(y, mul(z, _series(z, _log_denominator, terms, length), length), length)
    return replaced(add(mul(Balls.exactly(k), log_two(length), length), rest, limbs), ~usable, all_reals())


def _cos_denominator(n: int) -> int:
    return (-1) ** n * math.factorial(2 * n)


def _sin_denominator(n: int) -> int:
    return (-1) ** n * math.factorial(2 * n + 1)


def _periodic(x: Balls, odd: bool, limbs: int) -> Balls:
    """Take away any multiple of 2π. By Lagrange's remainder, the rest of the series is at most its first term."""
    whole_bits = min(max(_largest(x.bounds().size_exponent()), 0), LIMB_BITS * MAX_LIMBS)
    length = min(limbs + 2 + int(whole_bits) // LIMB_BITS, MAX_LIMBS)
    turn = mul(pi(length), number(2), length)
    turns = mul(x, reciprocal(turn, length), length).nearest_integer()
    r = sub(x, mul(turns, turn, length), length)
    wide = r.bounds().size_exponent() > 2
    r = replaced(r, wide, number(0))
    denominator = _sin_denominator if odd else _cos_denominator
    result = _series(mul(r, r, limbs + 1), denominator, _terms(4, denominator, limbs + 1), limbs + 1)
    return replaced(mul(result, r if odd else number(1), limbs), wide, Balls.around_zero(0))


def sin(x: Balls, limbs: int) -> Balls:
    return _periodic(x, True, limbs)


def cos(x: Balls, limbs: int) -> Balls:
    return _periodic(x, False, limbs)


def _odd_factorial(n: int) -> int:
    """(2n + 1)!!"""
    return math.factorial(2 * n + 1) // (math.factorial(n) << n)


def erf_reach(limbs: int) -> int:
    """An integer x with erfc x ≤ e^-x² ≤ 2^-(LIMB_BITS × limbs), since log 2 < 0.7."""
    return math.isqrt(7 * LIMB_BITS * limbs // 10) + 1


def erf(x: Balls, limbs: int) -> Balls:
    """erf x = (2/√π) x e^-x² Σ (2x²)^n / (2n + 1)!!. From n ≥ 2x² on, each term is under half the last."""
    reach, length = erf_reach(limbs), limbs + 1
    lower, upper = x.bounds().outward()
    size = np.maximum(-lower, upper)
    outside = (size > reach + 1) | (lower >= reach) | (upper <= -reach)
    largest = float(size[~outside].max(initial=2.0**-200))
    inside = replaced(x, outside, number(0))
    square = mul(inside, inside, length)
    # The sum is about e^x², and is needed to the precision relative to that.
    needed = length - int(largest**2 / math.log(2)) // LIMB_BITS
    terms = max(2 * math.ceil(largest) ** 2, 1)
    while terms * math.log2(2 * largest**2) - math.log2(_odd_factorial(terms)) > -LIMB_BITS * needed:
        terms += 1 + terms // 32
    total = _series(add(square, square, length), _odd_factorial, terms, length)
    factor = mul(mul(two_over_root_pi(min(length, MAX_LIMBS)), inside, length), exp(-square, length), length)
    result = replaced(mul(factor, total, limbs), outside, Balls.around_zero(0))
    nearly_one = widen(number(1), Balls.around_zero(-LIMB_BITS * limbs))
    return replaced(replaced(result, lower >= reach, nearly_one), upper <= -reach, -nearly_one)
