"""Taylor's theorem for each elementwise primitive, around the real operands.

With d_i the error of operand i, f(floats) − f(reals) = Σ slope_i × d_i + Σ curvature_ij × d_i × d_j, for some numbers
in the intervals given. An interval is unbounded wherever the floats may leave the function's domain.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnbounds.arith.correct_rounding import small_integer
from nnbounds.backends.linearised.bounded import Bounded
from nnbounds.backends.linearised.intervals import HALF, ONE, TWO, ZERO, Interval, function_at
from nnbounds.backends.linearised.upward import plus

_EITHER_SIGN = Interval.around(0.0, 1.0)
_TWO_OVER_ROOT_PI = Interval.around(1.1283791670955126, 2.0**-52)


@dataclass(frozen=True, eq=False)
class Taylor:
    slopes: tuple[Interval, ...]
    curvatures: Mapping[tuple[int, int], Interval] = field(default_factory=dict)
    defined: np.ndarray | bool = True
    """Where no member's operands give a NaN or a pole."""


def _divide(value: Interval, a: Bounded, b: Bounded) -> Taylor:
    """ã/b̃ − a/b = (d_a − value × d_b) ÷ b̃, and 1/b̃ = 1/b − d_b ÷ (b b̃)."""
    inverse = b.real.reciprocal()
    both = inverse * b.floats.reciprocal()
    return Taylor((inverse, -(value * inverse)), {(0, 1): -both, (1, 1): value * both}, b.floats.least_size > 0)


def _absolute(value: Interval, x: Bounded) -> Taylor:
    sign = Interval.around(np.sign(x.real.middle))
    return Taylor((sign.where(x.floats.least_size > 0, _EITHER_SIGN),))


def _extreme(greatest: bool, value: Interval, a: Bounded, b: Bounded) -> Taylor:
    """The error lies between d_a and d_b, and is one of them where every member agrees on the order."""
    gap = a.floats - b.floats
    first = Interval.around((gap.middle > 0) == greatest)
    share = first.where(gap.least_size > 0, Interval.around(0.5, 0.5))
    return Taylor((share, Interval(1 - share.middle, share.radius)))


def _floor(value: Interval, x: Bounded) -> Taylor:
    """Flat between integers. The caller adds the jumps."""
    return Taylor((ZERO,))


def _power(value: Interval, x: Bounded, y: Bounded) -> Taylor:
    exact = not y.error.any() and not y.real.radius.any()
    n = small_integer(y.real.middle) if exact else None
    if n is not None:
        slope = Interval.around(n) * x.real.power(n - 1) if n else ZERO
        curvature = Interval.around(n * (n - 1) / 2) * x.floats.power(n - 2) if n not in (0, 1) else ZERO
        return Taylor((slope, ZERO), {(0, 0): curvature}, n >= 0 or x.floats.least_size > 0)
    logarithm, inverse = x.floats.increasing("log"), x.floats.reciprocal()
    power = (y.floats * logarithm).increasing("exp")
    curvatures = {
        (0, 0): HALF * y.floats * (y.floats - ONE) * power * inverse * inverse,
        (0, 1): power * inverse * (ONE + y.floats * logarithm),
        (1, 1): HALF * power * logarithm * logarithm,
    }
    slopes = (y.real * value * x.real.reciprocal(), value * x.real.increasing("log"))
    return Taylor(slopes, curvatures, x.floats.lower > 0)


def _sqrt(value: Interval, x: Bounded) -> Taylor:
    """√x̃ − √x = d ÷ (2√x) − d² ÷ (2√x (√x + √x̃)²)."""
    slope = (TWO * value).reciprocal()
    curvature = -(slope * (value + x.floats.increasing("sqrt")).reciprocal().power(2))
    return Taylor((slope,), {(0, 0): curvature}, x.floats.lower >= 0)


def _exp(value: Interval, x: Bounded) -> Taylor:
    clipped = Interval.between(np.maximum(x.floats.lower, -800.0), np.maximum(x.floats.upper, -800.0))
    # Under −800 the exponential is between 0 and 2^-1000.
    return Taylor((value,), {(0, 0): HALF * clipped.increasing("exp").widened(2.0**-1000)})


def _log(value: Interval, x: Bounded) -> Taylor:
    return Taylor((x.real.reciprocal(),), {(0, 0): -(HALF * x.floats.reciprocal().power(2))}, x.floats.lower > 0)


def _bell(x: Interval) -> Interval:
    """The derivative of erf. It falls with |x|, and is under 2^-1000 beyond 28."""
    size = Interval.between(np.minimum(x.least_size, 28.0), np.minimum(x.size, 28.0))
    least, most = Interval.around(np.maximum(size.lower, 0)), Interval.around(size.upper)
    exponent = Interval.between(-most.power(2).upper, -least.power(2).lower)
    return (_TWO_OVER_ROOT_PI * exponent.increasing("exp")).widened(2.0**-1000)


def _erf(value: Interval, x: Bounded) -> Taylor:
    return Taylor((_bell(x.real),), {(0, 0): -(x.floats * _bell(x.floats))})


def _tanh(value: Interval, x: Bounded) -> Taylor:
    t = x.floats.increasing("tanh")
    return Taylor((ONE - value * value,), {(0, 0): -(t * (ONE - t * t))})


def _sigmoid(value: Interval, x: Bounded) -> Taylor:
    s = x.floats.increasing("sigmoid")
    return Taylor((value * (ONE - value),), {(0, 0): s * (ONE - s) * (HALF - s)})


def _wave(other: str, value: Interval, x: Bounded) -> Taylor:
    """The second derivative of sin or cos is minus itself, and neither moves further than its argument."""
    slope = function_at(other, x.real.middle).widened(x.real.radius)
    nearby = value.widened(np.minimum(plus(x.error), 2.0))
    return Taylor((slope if other == "cos" else -slope,), {(0, 0): -(HALF * nearby)})


TAYLOR: dict[str, Callable[..., Taylor]] = {
    "cast": lambda value, x: Taylor((ONE,)),
    "neg": lambda value, x: Taylor((-ONE,)),
    "abs": _absolute,
    "floor": _floor,
    "add": lambda value, a, b: Taylor((ONE, ONE)),
    "sub": lambda value, a, b: Taylor((ONE, -ONE)),
    "mul": lambda value, a, b: Taylor((b.real, a.real), {(0, 1): ONE}),
    "div": _divide,
    "pow": _power,
    "max": partial(_extreme, True),
    "min": partial(_extreme, False),
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "erf": _erf,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "sin": partial(_wave, "cos"),
    "cos": partial(_wave, "sin"),
}
