"""Library functions and their first two derivatives, over ends. Arb gives each value at a point."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flint import arb

from nnbounds.proof.common.functions import ON_BALLS, positive_power, working_precision
from nnbounds.proof.linear.ends import Ends, product_above

_BITS = 80
_LARGEST_SQUARING = 64
ONE, TWO = Ends.at(1.0), Ends.at(2.0)


def _in_arb(function: Callable[..., arb], *operands: np.ndarray) -> Ends:
    """At each point. Nothing is known where the function is undefined, or an operand or the value is not finite."""
    points = np.stack(np.broadcast_arrays(*operands), -1)
    distinct, which = np.unique(points.reshape(-1, len(operands)), axis=0, return_inverse=True)
    near, slack = np.full((2, len(distinct)), np.nan)
    with working_precision(_BITS):
        for at in np.flatnonzero(np.isfinite(distinct).all(1)):
            ball = function(*map(arb, distinct[at].tolist()))
            if ball.is_finite() and math.isfinite(middle := float(ball.mid())):
                rest = ball - middle
                near[at], slack[at] = (
                    middle,
                    0.0 if rest.is_zero() else math.nextafter(float(rest.abs_upper()), math.inf),
                )
    return Ends.at(near).widened(slack).moved(lambda end: end[which.ravel()].reshape(points.shape[:-1]))


def square(x: Ends) -> Ends:
    return Ends(np.maximum(-product_above(-x.mig, x.mig), 0), product_above(x.mag, x.mag))


def _whole_power(x: Ends, exponent: int) -> Ends:
    """An odd power increases, so each end gives its own."""
    if exponent < 2:
        return _whole_power(x, -exponent).inverse() if exponent < 0 else x if exponent else ONE
    if exponent % 2 == 0:
        return square(_whole_power(x, exponent // 2))
    least, most = (_whole_power(Ends.at(end), exponent - 1) * Ends.at(end) for end in (x.lower, x.upper))
    return Ends(least.lower, most.upper)


def _signed_power(x: arb, y: arb) -> arb:
    if x > 0:
        return positive_power(x, y)
    return x ** int(float(y)) if y.is_integer() else arb(0) if x.is_zero() and y > 0 else arb("nan")


def power(x: Ends, y: Ends) -> Ends:
    """On either side of 0 it is monotone in each operand. A negative base needs one whole exponent."""
    first = float(y.lower.flat[0])
    if first.is_integer() and abs(first) <= _LARGEST_SQUARING and (y.lower == first).all() and (y.upper == first).all():
        return _whole_power(x, int(first))
    corners = [_in_arb(_signed_power, a, b) for a in (x.lower, x.upper) for b in (y.lower, y.upper)]
    ends = Ends(np.min([end.lower for end in corners], 0), np.max([end.upper for end in corners], 0))
    ends = Ends(np.minimum(ends.lower, 0), np.maximum(ends.upper, 0)).where(x.mig == 0, ends)
    whole = (y.lower == y.upper) & (y.lower == np.floor(y.lower))
    ends = ends.within(np.where((x.lower >= 0) | (y.lower % 2 == 0), 0, -np.inf), np.inf)
    return ends.unless(((x.lower < 0) & ~whole) | ((x.mig == 0) & (y.lower < 0)))


@dataclass(frozen=True)
class Function:
    least: float
    most: float
    slope: Callable[[Ends, Ends], Ends]
    """f′, from the ends of x and those of f(x)."""
    bend: Callable[[Ends, Ends], Ends]
    """f″, likewise."""
    increasing: bool = True
    """Otherwise its slope is at most 1 in size."""


def function(op: str, x: Ends) -> Ends:
    known = FUNCTIONS[op]
    if known.increasing:
        both = _in_arb(ON_BALLS[op], np.stack(np.broadcast_arrays(x.lower, x.upper)))
        ends = Ends(both.lower[0], both.upper[1])
    else:
        ends = _in_arb(ON_BALLS[op], x.mid).widened(x.distance_from(x.mid))
    return ends.within(known.least, known.most)


def _bell(x: Ends) -> Ends:
    return _in_arb(lambda _: 2 / arb.pi().sqrt(), np.zeros(())) * function("exp", -square(x))


FUNCTIONS: dict[str, Function] = {
    "sqrt": Function(0, np.inf, lambda x, y: (TWO * y).inverse(), lambda x, y: -(square(TWO * y) * y).inverse()),
    "exp": Function(0, np.inf, lambda x, y: y, lambda x, y: y),
    "log": Function(-np.inf, np.inf, lambda x, y: x.inverse(), lambda x, y: -square(x.inverse())),
    "erf": Function(-1, 1, lambda x, y: _bell(x), lambda x, y: -TWO * x * _bell(x)),
    "tanh": Function(-1, 1, lambda x, y: ONE - square(y), lambda x, y: -TWO * y * (ONE - square(y))),
    "sigmoid": Function(
        0, 1, lambda x, y: (y * (ONE - y)).within(0, 0.25), lambda x, y: y * (ONE - y) * (ONE - TWO * y)
    ),
    "sin": Function(-1, 1, lambda x, y: function("cos", x), lambda x, y: -y, increasing=False),
    "cos": Function(-1, 1, lambda x, y: -function("sin", x), lambda x, y: -y, increasing=False),
}
