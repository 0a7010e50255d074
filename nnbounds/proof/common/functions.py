"""Elementary functions in Arb, and their correctly rounded values."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flint import arb, ctx

from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.proof.common.rounding import rounded_dyadic
from nnbounds.semantics.formats import Format

ON_BALLS: dict[str, Callable[[arb], arb]] = {
    "sqrt": arb.sqrt,
    "exp": arb.exp,
    "log": arb.log,
    "erf": arb.erf,
    "tanh": arb.tanh,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()) if x.mid() > 0 else x.exp() / (1 + x.exp()),
    "sin": arb.sin,
    "cos": arb.cos,
}

LIMITS = {
    "sqrt": (math.nan, 0.0, math.inf),
    "exp": (0.0, 1.0, math.inf),
    "log": (math.nan, -math.inf, math.inf),
    "erf": (-1.0, 0.0, 1.0),
    "tanh": (-1.0, 0.0, 1.0),
    "sigmoid": (0.0, 0.5, 1.0),
    "sin": (math.nan, 0.0, math.nan),
    "cos": (math.nan, 1.0, math.nan),
}
"""At −∞, 0 and +∞, or NaN where there is none. Those that are `singular` are undefined below 0."""

FLAT_BEYOND = 2000.0
"""Further from 0, a function with a limit at −∞ is within 2^-2800 of its limits, or above 2^2800."""

LITERALS: dict[str, Callable[[], arb]] = {
    "sqrt(2)": lambda: arb(2).sqrt(),
    "sqrt(2/pi)": lambda: (2 / arb.pi()).sqrt(),
    "0.044715": lambda: arb(44715) / 1000000,
}


_ONE_THREAD_AT_A_TIME = threading.RLock()


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """It belongs to the whole process. Other threads wait their turn, so never yield from inside it."""
    with _ONE_THREAD_AT_A_TIME, ctx.workprec(bits):
        yield


def nearest(enclose: Callable[[], arb], format: Format) -> float:
    """Raise the precision until both ends of the ball round alike. Rounding is monotone, so the value does too.

    That ends if the value is no tie, or if Arb comes to hold it exactly.
    """
    bits = format.precision + 32
    while True:
        with working_precision(bits):
            ball = enclose()
            if ball.is_finite():
                low, high = _rounded_point(ball.lower(), format), _rounded_point(ball.upper(), format)
                if low == high:
                    return high
        bits *= 2


def _rounded_point(point: arb, format: Format) -> float:
    mantissa, exponent = point.man_exp()
    return rounded_dyadic(int(mantissa), int(exponent), format)


def rounded_function(op: str, format: Format, x: float) -> float:
    """With the special cases of IEEE 754 §9.2.1."""
    below, at_zero, above = LIMITS[op]
    if math.isnan(x) or (x < 0 and PRIMITIVES[op].singular):
        return math.nan
    if math.isinf(x) or (abs(x) > FLAT_BEYOND and math.isfinite(below)):
        return above if x > 0 else below
    if x == 0:
        return at_zero or x  # a zero keeps its sign
    return nearest(lambda: ON_BALLS[op](arb(x)), format)


def rounded_power(format: Format, x: float, y: float) -> float:
    """With the special cases of IEEE 754 §9.2.1."""
    if y == 0 or x == 1:
        return 1.0
    if math.isnan(x) or math.isnan(y) or (-math.inf < x < 0 and math.isfinite(y) and not y.is_integer()):
        return math.nan
    size = _power_of_size(format, abs(x), y)
    return math.copysign(size, x) if y.is_integer() and int(y) % 2 else size


def _power_of_size(format: Format, x: float, y: float) -> float:
    if x == 1:
        return 1.0
    # The estimate of the result's exponent has a margin of more than a factor of three.
    if x in (0, math.inf) or abs(y * math.log2(x)) > 4000:
        return math.inf if (x > 1) == (y > 0) else 0.0
    return nearest(lambda: positive_power(arb(x), arb(y)), format)


def positive_power(x: arb, y: arb) -> arb:
    """x^y = (√x)^2y. Exact roots are taken first, so that a result with finitely many bits comes out exact."""
    while y.is_exact() and not y.is_integer() and x.sqrt().is_exact() and x != 1:
        x, y = x.sqrt(), y * 2
    return x**y
