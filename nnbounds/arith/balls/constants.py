"""Mathematical constants as balls, from series summed in integers."""

from fractions import Fraction
from functools import cache

from nnbounds.arith.balls.algebra import mul, reciprocal, sqrt
from nnbounds.arith.balls.tensor import LIMB_BITS, MAX_LIMBS, Balls, number


def _inverse_tangents(limbs: int, sign: int, *terms: tuple[int, int]) -> Balls:
    """Σ factor × f(1/n) over (factor, n), where f is atan for sign −1 and atanh for +1, and n ≥ 2.

    Each term of f(1/n) = Σ sign^k / ((2k + 1) n^(2k + 1)) is floored, losing under one unit. The series
    stops at a power under one unit, so the rest is under two.
    """
    limbs = min(limbs, MAX_LIMBS)
    unit = 1 << (LIMB_BITS * limbs + 32)
    total = error = 0
    for factor, n in terms:
        k, power = 0, unit // n
        while power:
            total += factor * sign**k * (power // (2 * k + 1))
            k, power = k + 1, power // (n * n)
        error += abs(factor) * (k + 2)
    return Balls.between([Fraction(total - error, unit)], [Fraction(total + error, unit)], limbs)[0]


@cache
def log_two(limbs: int) -> Balls:
    return _inverse_tangents(limbs, 1, (2, 3))


@cache
def pi(limbs: int) -> Balls:
    """Machin's formula."""
    return _inverse_tangents(limbs, -1, (16, 5), (-4, 239))


@cache
def two_over_root_pi(limbs: int) -> Balls:
    return mul(number(2), reciprocal(sqrt(pi(limbs), limbs), limbs), limbs)


@cache
def literal(name: str, limbs: int) -> Balls:
    """One of the IR's literals."""
    if name == "sqrt(2)":
        return sqrt(number(2), limbs)
    if name == "sqrt(2/pi)":
        return sqrt(mul(number(2), reciprocal(pi(limbs), limbs), limbs), limbs)
    return number(Fraction(name), limbs)
