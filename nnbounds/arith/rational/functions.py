"""Enclosures of the elementary functions, exact wherever the value is rational.

Roots and integer powers use integers alone. The rest go through mpmath's low-level routines, which take
their precision as an argument. Their directed rounding is not proved, and is not used. What is trusted:
asked for p bits at an operand of at most p bits, mpmath's exp, log, erf, tanh, sin, cos and π have a
relative error under 2^(32 − p). They aim at 2^(1 − p).
"""

import math
import threading
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from mpmath import libmp

from nnbounds.arith.rational.interval import (
    EXACT_BITS,
    INFINITIES,
    MAX_EXPONENT,
    ONE,
    ZERO,
    RationalInterval,
    Real,
    Special,
    absolute,
    add,
    divide,
    equal,
    hull,
    less,
    min_exponent,
    multiply,
    negate,
    outward,
    power_of_two,
    round_down,
    round_up,
    sign,
    size_in_bits,
)

_GUARD_BITS = 64
_DISTRUSTED_BITS = 32
_MINUS_ONE = RationalInterval.point(-1)
_UNIT_RANGE = RationalInterval(Fraction(-1), Fraction(1))
_MPMATH = threading.Lock()
"""It keeps π and log 2 apart from their precision, and a thread could read one old and the other new."""

PointRule = Callable[[Fraction, int], Real]
"""Encloses a function at one rational, working with this many bits."""


def _widened(value: Any, precision: int) -> RationalInterval:
    """|true − value| ≤ 2^(33 − precision) × |value|, by the trust placed in mpmath."""
    negative, mantissa, exponent, _ = value
    middle = (-1 if negative else 1) * int(mantissa) * power_of_two(int(exponent))
    radius = abs(middle) * power_of_two(_DISTRUSTED_BITS + 1 - precision)
    return RationalInterval(middle - radius, middle + radius)


def _mpmath(routine: Callable[..., Any], x: Fraction, precision: int) -> RationalInterval:
    """The routine's function at x, a binary fraction of at most `precision` bits."""
    operand = libmp.from_man_exp(x.numerator, 1 - x.denominator.bit_length())
    with _MPMATH:
        return _widened(routine(operand, precision, libmp.round_nearest), precision)


def _increasing(at: PointRule, x: RationalInterval, bits: int) -> Real:
    """f(l) ≤ f(x) ≤ f(u) for an increasing f, where l ≤ x ≤ u are x's ends rounded outward."""
    precision = bits + _GUARD_BITS
    ends = {round_down(x.lower, precision), round_up(x.upper, precision)}
    return _shortened(reduce(hull, (at(end, precision) for end in ends)), bits)


def _shortened(x: Real, bits: int) -> Real:
    return outward(x.lower, x.upper, bits) if isinstance(x, RationalInterval) else x


def _within_unit_range(x: Real) -> Real:
    """For a function whose values are known to lie in [−1, 1]."""
    if isinstance(x, Special):
        return x
    return RationalInterval(max(x.lower, _UNIT_RANGE.lower), min(x.upper, _UNIT_RANGE.upper))


def _integer_root(n: int, degree: int) -> int:
    """⌊n^(1/degree)⌋, by Newton's iteration, which falls to it from above."""
    if degree == 2:
        return math.isqrt(n)
    if degree >= n.bit_length():
        return min(n, 1)
    root = 1 << -(-n.bit_length() // degree)
    while (better := ((degree - 1) * root + n // root ** (degree - 1)) // degree) < root:
        root = better
    return root


def _exact_root(x: Fraction, degree: int) -> Fraction | None:
    """The root of x ≥ 0 if it is rational. In lowest terms, both parts must be perfect powers."""
    above, below = _integer_root(x.numerator, degree), _integer_root(x.denominator, degree)
    return Fraction(above, below) if (above**degree, below**degree) == x.as_integer_ratio() else None


def _sqrt_at(x: Fraction, precision: int) -> RationalInterval:
    """√(n/d) = √(n d s²)/(d s) for s = 2^precision, and r ≤ √m < r + 1 for r = isqrt(m)."""
    square, scale = (x.numerator * x.denominator) << (2 * precision), x.denominator << precision
    root = math.isqrt(square)
    return RationalInterval(Fraction(root, scale), Fraction(root + (root * root != square), scale))


def sqrt(x: Real, bits: int) -> Real:
    if sign(x) == -1:
        return Special.UNDEFINED
    if isinstance(x, Special):
        return x
    if x.lower < 0:
        return Special.UNKNOWN
    if x.is_point and (root := _exact_root(x.lower, 2)) is not None:
        return RationalInterval.point(root)
    return _increasing(_sqrt_at, x, bits)


def _exp_at(x: Fraction, precision: int) -> Real:
    """0 < e^x < 2^m for x < m < 0, which spares writing out a tiny value."""
    if x < min_exponent(precision):
        return RationalInterval(Fraction(0), power_of_two(min_exponent(precision)))
    if x > MAX_EXPONENT:
        return Special.UNKNOWN
    return _mpmath(libmp.mpf_exp, x, precision) if x else ONE


def exp(x: Real, bits: int) -> Real:
    if isinstance(x, Special):
        return ZERO if x is Special.NEGATIVE_INFINITY else x
    return _increasing(_exp_at, x, bits)


def _log_at(x: Fraction, precision: int) -> Real:
    return _mpmath(libmp.mpf_log, x, precision) if x > 0 else Special.UNKNOWN


def log(x: Real, bits: int) -> Real:
    if sign(x) == -1:
        return Special.UNDEFINED
    if x == ZERO:
        return Special.NEGATIVE_INFINITY
    return x if isinstance(x, Special) else _increasing(_log_at, x, bits)


def _saturating(routine: Callable[..., Any], x: Real, bits: int) -> Real:
    """A function that increases from −1 at −∞ to 1 at +∞."""
    if isinstance(x, Special):
        return {Special.POSITIVE_INFINITY: ONE, Special.NEGATIVE_INFINITY: _MINUS_ONE}.get(x, x)
    return _within_unit_range(_increasing(partial(_mpmath, routine), x, bits))


def _sigmoid_at(x: Fraction, precision: int) -> Real:
    """1/(1 + e^−x) = e^x/(1 + e^x). The form whose exponential is at most 1 cannot overflow."""
    small = _exp_at(-abs(x), precision)
    return divide(ONE if x >= 0 else small, add(ONE, small, precision), precision)


def sigmoid(x: Real, bits: int) -> Real:
    if isinstance(x, Special):
        return {Special.POSITIVE_INFINITY: ONE, Special.NEGATIVE_INFINITY: ZERO}.get(x, x)
    return _increasing(_sigmoid_at, x, bits)


def _wave(routine: Callable[..., Any], at_zero: RationalInterval, x: Real, bits: int) -> Real:
    """|f(x) − f(m)| ≤ |x − m| and |f| ≤ 1 for sine and cosine. Here m is near the middle of x."""
    if isinstance(x, Special):
        return Special.UNDEFINED if x in INFINITIES else x
    if x == ZERO:
        return at_zero
    precision = bits + _GUARD_BITS
    middle = round_down((x.lower + x.upper) / 2, precision)
    radius = x.upper - middle
    if radius >= 2 or middle.numerator.bit_length() > EXACT_BITS:
        return _UNIT_RANGE
    return _within_unit_range(add(_mpmath(routine, middle, precision), RationalInterval(-radius, radius), bits))


ENCLOSURES: dict[str, Callable[[Real, int], Real]] = {
    "sqrt": sqrt,
    "exp": exp,
    "log": log,
    "erf": partial(_saturating, libmp.mpf_erf),
    "tanh": partial(_saturating, libmp.mpf_tanh),
    "sigmoid": sigmoid,
    "sin": partial(_wave, libmp.mpf_sin, ZERO),
    "cos": partial(_wave, libmp.mpf_cos, ONE),
}
"""`ENCLOSURES[op](x, bits)` for each op in `FUNCTIONS`."""


def _power_at(x: Fraction, y: Fraction, bits: int) -> Real:
    """x^y = e^(y log x). If x = 0 then y > 0, and if x < 0 then y is an integer.

    With y = p/q in lowest terms, x^y is rational just when the q-th root of x is.
    """
    if x < 0:
        magnitude = _power_at(-x, y, bits)
        return negate(magnitude) if y.numerator % 2 else magnitude
    if x in (0, 1):
        return RationalInterval.point(x)
    root = x if y.denominator == 1 else _exact_root(x, y.denominator)
    if root is not None and (size_in_bits(root) - 1) * abs(y.numerator) <= EXACT_BITS:
        return RationalInterval.point(root**y.numerator)
    precision = bits + _GUARD_BITS
    return exp(multiply(RationalInterval.point(y), log(RationalInterval.point(x), precision), precision), bits)


def _finite_power(x: RationalInterval, y: RationalInterval, bits: int) -> Real:
    """x^y lies between its values at the corners, and 0 if x may be 0.

    On either side of x = 0 it is monotone in x for each y, and in y for each x > 0.
    """
    if x.lower < 0 and not (y.is_point and y.lower.denominator == 1):
        no_integer = math.ceil(y.lower) > y.upper
        return Special.UNDEFINED if x.upper < 0 and no_integer else Special.UNKNOWN
    if 0 in x and y.lower <= 0:
        return Special.UNDEFINED if x.is_point and y.upper < 0 else Special.UNKNOWN
    bases = {x.lower, x.upper, Fraction(0)} if 0 in x else {x.lower, x.upper}
    corners = (_power_at(base, exponent, bits) for base in bases for exponent in {y.lower, y.upper})
    return _shortened(reduce(hull, corners), bits)


def _infinite_power(x: Real, y: Real) -> Real:
    """The limits that C99 (F.9.4.4) gives for an infinite operand. Neither is UNDEFINED or UNKNOWN."""
    magnitude = absolute(x)
    if magnitude == ONE:
        return ONE
    if equal(magnitude, ONE) is None or sign(y) is None:
        return Special.UNKNOWN
    if less(ONE, magnitude) != (sign(y) == 1):
        return ZERO
    if x is Special.NEGATIVE_INFINITY and isinstance(y, RationalInterval) and (math.ceil(y.lower) | 1) in y:
        return Special.NEGATIVE_INFINITY if y.is_point else Special.UNKNOWN
    return Special.POSITIVE_INFINITY


def power(x: Real, y: Real, bits: int) -> Real:
    """x^0 = 1^y = 1 for every operand, even an undefined one.

    With finite operands, a negative power of 0 and a fractional power of a negative number are undefined.
    """
    if x == ONE or y == ZERO:
        return ONE
    if isinstance(x, RationalInterval) and isinstance(y, RationalInterval):
        return _finite_power(x, y, bits)
    if Special.UNKNOWN in (x, y):
        return Special.UNKNOWN
    if Special.UNDEFINED in (x, y):
        may_be_one = equal(x, ONE) is None or equal(y, ZERO) is None
        return Special.UNKNOWN if may_be_one else Special.UNDEFINED
    return _infinite_power(x, y)


def _root_of_two_over_pi(bits: int) -> Real:
    precision = bits + _GUARD_BITS
    with _MPMATH:
        pi = _widened(libmp.mpf_pi(precision, libmp.round_nearest), precision)
    return sqrt(divide(RationalInterval.point(2), pi, precision), bits)


_LITERALS: dict[str, Callable[[int], Real]] = {
    "sqrt(2)": partial(sqrt, RationalInterval.point(2)),
    "sqrt(2/pi)": _root_of_two_over_pi,
    "0.044715": lambda bits: RationalInterval.point(Fraction("0.044715")),
}


def literal(name: str, bits: int) -> RationalInterval:
    """An enclosure of one of the IR's `LITERALS`."""
    value = _LITERALS[name](bits)
    assert isinstance(value, RationalInterval)
    return value
