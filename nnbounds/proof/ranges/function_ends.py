"""The exact range of an elementary function over an interval, enclosed with Arb."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from flint import arb

from nnbounds.proof.common.precision import working_precision
from nnbounds.proof.ranges.terms import Unsupported

Ends = tuple[Fraction, Fraction]

_BITS = 192
_TINY = Fraction(1, 2**1100)
_FLAT_BEYOND = 2000.0
_RANGES = {"sigmoid": (0, 1), "erf": (-1, 1), "tanh": (-1, 1), "sin": (-1, 1), "cos": (-1, 1)}
_LITERALS: dict[str, Callable[[], arb]] = {
    "sqrt(2)": lambda: arb(2).sqrt(),
    "sqrt(2/pi)": lambda: (2 / arb.pi()).sqrt(),
    "0.044715": lambda: arb(44715) / 10**6,
}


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
    return _enclosed(_LITERALS[name])


def _at(op: str, x: float) -> Ends:
    return _enclosed(lambda: 1 / (1 + arb(-x).exp()) if op == "sigmoid" else getattr(arb(x), op)())


def function_ends(op: str, least: float, most: float) -> Ends:
    """Sine and cosine have slopes of at most 1. The others increase, and far out are within _TINY of their limits."""
    if op in ("sin", "cos"):
        width, (lower, upper) = Fraction(most) - Fraction(least), _at(op, least)
        lower, upper = lower - width, upper + width
    elif op in ("sqrt", "log"):
        return _at(op, least)[0], _at(op, most)[1]
    else:
        near = [min(max(x, -_FLAT_BEYOND), _FLAT_BEYOND) for x in (least, most)]
        lower = _at(op, near[0])[0] - _TINY * (least < near[0])
        upper = _at(op, near[1])[1] + _TINY * (most > near[1])
    floor, ceiling = _RANGES.get(op, (0, upper))
    return max(lower, Fraction(floor)), min(upper, Fraction(ceiling))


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
