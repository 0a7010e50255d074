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
from nnbounds.arith.directed import plus
from nnbounds.arith.intervals import HALF, ONE, ZERO, Interval, function
from nnbounds.backends.linearised.bounded import Bounded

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
    inverse = ONE / b.real
    both = inverse / b.floats
    return Taylor((inverse, -(value * inverse)), {(0, 1): -both, (1, 1): value * both}, b.floats.mig > 0)


def _absolute(value: Interval, x: Bounded) -> Taylor:
    sign = Interval.point(np.sign(x.real.lower))
    return Taylor((sign.where(x.floats.mig > 0, _EITHER_SIGN),))


def _extreme(greatest: bool, value: Interval, a: Bounded, b: Bounded) -> Taylor:
    """The error lies between d_a and d_b, and is one of them where every member agrees on the order."""
    gap = a.floats - b.floats
    first = Interval.point((gap.lower > 0) == greatest)
    share = first.where(gap.mig > 0, Interval.around(0.5, 0.5))
    return Taylor((share, ONE - share))


def _floor(value: Interval, x: Bounded) -> Taylor:
    """Flat between integers. The caller adds the jumps."""
    return Taylor((ZERO,))


def _power(value: Interval, x: Bounded, y: Bounded) -> Taylor:
    exact = not y.error.any() and y.real.is_point.all()
    n = small_integer(y.real.lower) if exact else None
    if n is not None:
        slope = Interval.point(n) * x.real.power(n - 1) if n else ZERO
        curvature = Interval.point(n * (n - 1) / 2) * x.floats.power(n - 2) if n not in (0, 1) else ZERO
        return Taylor((slope, ZERO), {(0, 0): curvature}, n >= 0 or x.floats.mig > 0)
    logarithm, inverse = function("log", x.floats), ONE / x.floats
    power = function("exp", y.floats * logarithm)
    curvatures = {
        (0, 0): HALF * y.floats * (y.floats - ONE) * power * inverse * inverse,
        (0, 1): power * inverse * (ONE + y.floats * logarithm),
        (1, 1): HALF * power * logarithm * logarithm,
    }
    slopes = (y.real * value / x.real, value * function("log", x.real))
    return Taylor(slopes, curvatures, x.floats.lower > 0)


def _sqrt(value: Interval, x: Bounded) -> Taylor:
    """√x̃ − √x = d ÷ (2√x) − d² ÷ (2√x (√x + √x̃)²)."""
    slope = HALF / value
    curvature = -(slope * (value + function("sqrt", x.floats)).power(-2))
    return Taylor((slope,), {(0, 0): curvature}, x.floats.lower >= 0)


def _exp(value: Interval, x: Bounded) -> Taylor:
    return Taylor((value,), {(0, 0): HALF * function("exp", x.floats)})


def _log(value: Interval, x: Bounded) -> Taylor:
    return Taylor((ONE / x.real,), {(0, 0): -(HALF * x.floats.power(-2))}, x.floats.lower > 0)


def _bell(x: Interval) -> Interval:
    """The derivative of erf."""
    return _TWO_OVER_ROOT_PI * function("exp", -x.squared())


def _erf(value: Interval, x: Bounded) -> Taylor:
    return Taylor((_bell(x.real),), {(0, 0): -(x.floats * _bell(x.floats))})


def _tanh(value: Interval, x: Bounded) -> Taylor:
    t = function("tanh", x.floats)
    return Taylor((ONE - value * value,), {(0, 0): -(t * (ONE - t * t))})


def _sigmoid(value: Interval, x: Bounded) -> Taylor:
    s = function("sigmoid", x.floats)
    return Taylor((value * (ONE - value),), {(0, 0): s * (ONE - s) * (HALF - s)})


def _wave(other: str, value: Interval, x: Bounded) -> Taylor:
    """The second derivative of sin or cos is minus itself, and neither moves further than its argument."""
    slope = function(other, x.real)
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
