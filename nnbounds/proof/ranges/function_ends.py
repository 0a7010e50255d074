"""The exact range of an elementary function over an interval, enclosed with Arb."""

import math
from collections.abc import Callable
from fractions import Fraction

from flint import arb

from nnbounds.proof.common.functions import FLAT_BEYOND, LIMITS, LITERALS, ON_BALLS, working_precision
from nnbounds.proof.ranges.terms import Unsupported

Ends = tuple[Fraction, Fraction]

_BITS = 192
_TINY = Fraction(1, 2**1100)


def _enclosed(compute: Callable[[], arb]) -> Ends:
    with working_precision(_BITS):
        ball = compute()
        if not abs(ball) < arb(2) ** 1100:
            raise Unsupported("a function may overflow or be undefined")
        if abs(ball) < arb(2) ** -1100:
            return Fraction(0) if ball >= 0 else -_TINY, Fraction(0) if ball <= 0 else _TINY
        lower, upper = (end.man_exp() for end in (ball.lower(), ball.upper()))
    return int(lower[0]) * Fraction(2) ** int(lower[1]), int(upper[0]) * Fraction(2) ** int(upper[1])


def literal_ends(name: str) -> Ends:
    return _enclosed(LITERALS[name])


def _at(op: str, x: float) -> Ends:
    return _enclosed(lambda: ON_BALLS[op](arb(x)))


def increasing_ends(op: str, least: float, most: float) -> Ends:
    return _at(op, least)[0], _at(op, most)[1]


def flattening_ends(op: str, least: float, most: float) -> Ends:
    """For a function that increases, has a limit at −∞, and far out is within _TINY of its limits or overflows."""
    near = [min(max(x, -FLAT_BEYOND), FLAT_BEYOND) for x in (least, most)]
    lower = _at(op, near[0])[0] - _TINY * (least < near[0])
    upper = _at(op, near[1])[1] + _TINY * (most > near[1])
    floor, _, ceiling = LIMITS[op]
    return max(lower, Fraction(floor)), upper if upper < ceiling else Fraction(ceiling)


def wave_ends(op: str, least: float, most: float) -> Ends:
    """For a function whose size and slope are at most 1."""
    width, (lower, upper) = Fraction(most) - Fraction(least), _at(op, least)
    return max(lower - width, Fraction(-1)), min(upper + width, Fraction(1))


def _power(x: float, y: float) -> Ends:
    if x == 0:
        return Fraction(y == 0), Fraction(y == 0)
    lower, upper = _enclosed(lambda: arb(abs(x)) ** arb(y))
    return (-upper, -lower) if x < 0 and math.fmod(y, 2) else (lower, upper)


def power_ends(xl: float, xh: float, yl: float, yh: float) -> Ends:
    """On each side of x = 0, a power is monotone in each operand."""
    holds_zero = xl <= 0 <= xh
    if (holds_zero and yl < 0) or (xl < 0 and not (yl == yh and yl.is_integer())):
        raise Unsupported("a power may be undefined")
    corners = [_power(x, y) for x in {xl, xh, 0.0 if holds_zero else xl} for y in {yl, yh}]
    return min(lower for lower, _ in corners), max(upper for _, upper in corners)
