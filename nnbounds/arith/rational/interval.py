"""Extended reals as rational intervals, with the four operations and their order.

The inclusion rule, for this whole package: for every choice of values that the operands allow, the result
allows the operation's value. An `RationalInterval` allows the finite reals between its ends. UNKNOWN allows
everything, and each other `Special` only itself. A decision is None unless every choice agrees.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Self

EXACT_BITS = 2**16
"""A rational stays exact until its numerator or denominator is longer than this."""

MAX_EXPONENT = 2**20
"""Magnitudes above 2^MAX_EXPONENT are UNKNOWN."""


@dataclass(frozen=True, slots=True)
class RationalInterval:
    lower: Fraction
    upper: Fraction

    def __post_init__(self) -> None:
        if self.lower > self.upper:
            raise ValueError("the ends of an interval are out of order")

    @classmethod
    def point(cls, value: Fraction | float) -> Self:
        exact = Fraction(value)
        return cls(exact, exact)

    @property
    def is_point(self) -> bool:
        return self.lower == self.upper

    def __contains__(self, value: Fraction | float) -> bool:
        return self.lower <= value <= self.upper


class Special(Enum):
    POSITIVE_INFINITY = auto()
    NEGATIVE_INFINITY = auto()
    UNDEFINED = auto()
    """Certainly has no value."""
    UNKNOWN = auto()
    """This precision cannot tell: it could be finite, infinite or undefined."""


Real = RationalInterval | Special

ZERO = RationalInterval.point(0)
ONE = RationalInterval.point(1)
INFINITIES = (Special.POSITIVE_INFINITY, Special.NEGATIVE_INFINITY)


def from_float(value: float) -> Real:
    if math.isnan(value):
        return Special.UNDEFINED
    return _infinity(1 if value > 0 else -1) if math.isinf(value) else RationalInterval.point(value)


def _infinity(sign: int | None) -> Special:
    """Infinity times a number of this sign."""
    if sign is None:
        return Special.UNKNOWN
    return {1: Special.POSITIVE_INFINITY, 0: Special.UNDEFINED, -1: Special.NEGATIVE_INFINITY}[sign]


def _ends(x: Real) -> tuple[Fraction | float, Fraction | float]:
    """Bounds on x wherever it is defined."""
    if isinstance(x, RationalInterval):
        return x.lower, x.upper
    return (
        math.inf if x is Special.POSITIVE_INFINITY else -math.inf,
        -math.inf if x is Special.NEGATIVE_INFINITY else math.inf,
    )


def sign(x: Real) -> int | None:
    lower, upper = _ends(x)
    return 1 if lower > 0 else -1 if upper < 0 else 0 if lower == upper else None


# Directed rounding.


def size_in_bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def exponent_of(value: Fraction) -> int:
    """The e with 2^e ≤ |value| < 2^(e+1), for a value that is not zero."""
    above, below = abs(value.numerator), value.denominator
    guess = above.bit_length() - below.bit_length()
    return guess if above << max(-guess, 0) >= below << max(guess, 0) else guess - 1


def power_of_two(exponent: int) -> Fraction:
    return Fraction(1 << exponent) if exponent >= 0 else Fraction(1, 1 << -exponent)


def min_exponent(bits: int) -> int:
    """Inexact ends are multiples of 2 to this power. It is far below every format, and falls with `bits`."""
    return -4096 - 8 * bits


def round_down(value: Fraction, bits: int) -> Fraction:
    if not value:
        return value
    quantum = power_of_two(max(exponent_of(value) + 1 - bits, min_exponent(bits)))
    return value // quantum * quantum


def round_up(value: Fraction, bits: int) -> Fraction:
    return -round_down(-value, bits)


def outward(lower: Fraction, upper: Fraction, bits: int) -> Real:
    """An enclosure of [lower, upper] that is cheap to hold: an exact point, or ends of `bits` bits."""
    if lower == upper and size_in_bits(lower) <= EXACT_BITS:
        return RationalInterval(lower, upper)
    if exponent_of(max(-lower, upper)) > MAX_EXPONENT:
        return Special.UNKNOWN
    return RationalInterval(round_down(lower, bits), round_up(upper, bits))


# Arithmetic.


def _contagious(a: Real, b: Real) -> Special | None:
    """The result of an operation that is undefined whenever an operand is, if that settles it."""
    return next((special for special in (Special.UNDEFINED, Special.UNKNOWN) if special in (a, b)), None)


def hull(a: Real, b: Real) -> Real:
    """A value that allows all that either allows."""
    if isinstance(a, RationalInterval) and isinstance(b, RationalInterval):
        return RationalInterval(min(a.lower, b.lower), max(a.upper, b.upper))
    return a if a is b else Special.UNKNOWN


def negate(x: Real) -> Real:
    if isinstance(x, RationalInterval):
        return RationalInterval(-x.upper, -x.lower)
    return INFINITIES[1 - INFINITIES.index(x)] if x in INFINITIES else x


def absolute(x: Real) -> Real:
    if isinstance(x, RationalInterval):
        return RationalInterval(max(x.lower, -x.upper, Fraction(0)), max(-x.lower, x.upper))
    return Special.POSITIVE_INFINITY if x in INFINITIES else x


def floor(x: Real) -> Real:
    """⌊lower⌋ ≤ ⌊x⌋ ≤ ⌊upper⌋, since the floor never decreases."""
    if isinstance(x, RationalInterval):
        return RationalInterval(Fraction(math.floor(x.lower)), Fraction(math.floor(x.upper)))
    return x


def add(a: Real, b: Real, bits: int) -> Real:
    """a.lower + b.lower ≤ a + b ≤ a.upper + b.upper. Opposite infinities have no sum."""
    if isinstance(a, RationalInterval) and isinstance(b, RationalInterval):
        return outward(a.lower + b.lower, a.upper + b.upper, bits)
    if special := _contagious(a, b):
        return special
    return (
        b if isinstance(a, RationalInterval) else a if isinstance(b, RationalInterval) or a is b else Special.UNDEFINED
    )


def subtract(a: Real, b: Real, bits: int) -> Real:
    return add(a, negate(b), bits)


def multiply(a: Real, b: Real, bits: int) -> Real:
    """a × b lies between the products of the ends, being linear in each factor. 0 × ∞ is undefined."""
    if isinstance(a, RationalInterval) and isinstance(b, RationalInterval):
        corners = [x * y for x in _distinct_ends(a) for y in _distinct_ends(b)]
        return outward(min(corners), max(corners), bits)
    left, right = sign(a), sign(b)
    return _contagious(a, b) or _infinity(None if left is None or right is None else left * right)


def _distinct_ends(x: RationalInterval) -> tuple[Fraction, ...]:
    return (x.lower,) if x.is_point else (x.lower, x.upper)


def _reciprocal(x: Real) -> Real:
    """1/upper ≤ 1/x ≤ 1/lower on either side of 0, where 1/x decreases. 1/0 is undefined."""
    if isinstance(x, Special):
        return ZERO if x in INFINITIES else x
    if 0 in x:
        return Special.UNDEFINED if x.is_point else Special.UNKNOWN
    return RationalInterval(1 / x.upper, 1 / x.lower)


def divide(a: Real, b: Real, bits: int) -> Real:
    """a × (1/b), which leaves ∞/∞ and every x/0 undefined."""
    return multiply(a, _reciprocal(b), bits)


def maximum(a: Real, b: Real) -> Real:
    """max(a.lower, b.lower) ≤ max(a, b) ≤ max(a.upper, b.upper), since max never decreases."""
    if isinstance(a, RationalInterval) and isinstance(b, RationalInterval):
        return RationalInterval(max(a.lower, b.lower), max(a.upper, b.upper))
    return _contagious(a, b) or (b if less(a, b) else a)


def minimum(a: Real, b: Real) -> Real:
    return negate(maximum(negate(a), negate(b)))


# Decisions. A comparison with an undefined value is false.


def less(a: Real, b: Real) -> bool | None:
    (a_lower, a_upper), (b_lower, b_upper) = _ends(a), _ends(b)
    if Special.UNDEFINED in (a, b) or a_lower >= b_upper:
        return False
    return True if a_upper < b_lower else None


def equal(a: Real, b: Real) -> bool | None:
    (a_lower, a_upper), (b_lower, b_upper) = _ends(a), _ends(b)
    if Special.UNDEFINED in (a, b) or a_upper < b_lower or b_upper < a_lower:
        return False
    return True if a_lower == a_upper == b_lower == b_upper else None


def is_undefined(x: Real) -> bool | None:
    return None if x is Special.UNKNOWN else x is Special.UNDEFINED


def is_nonzero(x: Real) -> bool | None:
    zero = equal(x, ZERO)
    return None if zero is None else not zero


def truncate(x: Real, least: int, greatest: int) -> int | None:
    """Round toward 0 and saturate, with 0 for an undefined value. It is monotone, so the ends decide."""
    if x is Special.UNDEFINED:
        return 0
    lower, upper = (math.trunc(min(max(end, least), greatest)) for end in _ends(x))
    return lower if lower == upper else None


def argmax(row: Sequence[Real]) -> int | None:
    """The first index of the maximum, where an undefined value counts as the greatest.

    If one index wins for every choice, it wins when each entry is at its lower end. So try only that one.
    """
    for index, x in enumerate(row):
        if x is Special.UNDEFINED:
            return index
        if x is Special.UNKNOWN:
            return 0 if len(row) == 1 else None
    best = max(range(len(row)), key=lambda index: _ends(row[index])[0])
    beats_earlier = all(less(x, row[best]) for x in row[:best])
    return best if beats_earlier and all(less(row[best], x) is False for x in row[best + 1 :]) else None
