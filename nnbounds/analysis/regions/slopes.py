"""For each float primitive, its exact values over intervals, and intervals that hold its slope by each operand.

At a kink the slopes hold every generalised derivative, which is what the mean value theorem for Lipschitz
functions needs. Operands of products and reductions have their terms on axis 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnbounds.arith.intervals import ONE, TWO, ZERO, Interval, function, power

Sloped = tuple[Interval, Sequence[Interval]]

_TWO_OVER_ROOT_PI = Interval.between(1.128379167095512, 1.128379167095513)


def _share(always: np.ndarray, never: np.ndarray) -> Interval:
    return Interval.between(always, ~never)


def _divide(a: Interval, b: Interval) -> Sloped:
    return a / b, (ONE / b, -(a / b.squared()))


def _maximum(a: Interval, b: Interval) -> Sloped:
    first, second = a.lower > b.upper, b.lower > a.upper
    value = Interval(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))
    return value, (_share(first, second), _share(second, first))


def _minimum(a: Interval, b: Interval) -> Sloped:
    value, slopes = _maximum(-a, -b)
    return -value, slopes


def _reduce_max(x: Interval) -> Sloped:
    value = Interval(x.lower.max(1), x.upper.max(1))
    never = x.upper < value.lower[:, None]
    return value, (_share(~never & ((~never).sum(1, keepdims=True) == 1), never),)


def _select(condition: Interval, a: Interval, b: Interval) -> Sloped:
    def end(x: np.ndarray, y: np.ndarray, merge: np.ufunc) -> np.ndarray:
        return np.where(condition.lower > 0, x, np.where(condition.upper > 0, merge(x, y), y))

    return Interval(end(a.lower, b.lower, np.minimum), end(a.upper, b.upper, np.maximum)), (
        ZERO,
        condition,
        ONE - condition,
    )


def _power(x: Interval, y: Interval) -> Sloped:
    """A fixed exponent has no error to pass on, so its slope is not needed."""
    value = power(x, y)
    return value, (y * power(x, y - ONE), ZERO if np.array_equal(y.lower, y.upper) else value * function("log", x))


def _function(op: str, slope: Callable[[Interval, Interval], Interval]) -> Callable[[Interval], Sloped]:
    def rule(x: Interval) -> Sloped:
        value = function(op, x)
        return value, (slope(x, value),)

    return rule


def squared(x: Interval, same: Interval) -> Sloped:
    return x.squared(), (x, same)


SLOPES: dict[str, Callable[..., Sloped]] = {
    "cast": lambda x: (x, (ONE,)),
    "neg": lambda x: (-x, (-ONE,)),
    "abs": lambda x: (abs(x), (Interval.between(np.where(x.lower > 0, 1, -1), np.where(x.upper < 0, -1, 1)),)),
    "floor": lambda x: (Interval(np.floor(x.lower), np.floor(x.upper)), (ZERO,)),
    "add": lambda a, b: (a + b, (ONE, ONE)),
    "sub": lambda a, b: (a - b, (ONE, -ONE)),
    "mul": lambda a, b: (a * b, (b, a)),
    "div": _divide,
    "pow": _power,
    "max": _maximum,
    "min": _minimum,
    "select": _select,
    "sqrt": _function("sqrt", lambda x, y: ONE / (TWO * y)),
    "exp": _function("exp", lambda x, y: y),
    "log": _function("log", lambda x, y: ONE / x),
    "erf": _function("erf", lambda x, y: _TWO_OVER_ROOT_PI * function("exp", -x.squared())),
    "tanh": _function("tanh", lambda x, y: ONE - y.squared()),
    "sigmoid": _function("sigmoid", lambda x, y: (y * (ONE - y)).within(0, 0.25)),
    "sin": _function("sin", lambda x, y: function("cos", x)),
    "cos": _function("cos", lambda x, y: -function("sin", x)),
    "matmul": lambda a, b: ((a * b).sum(1), (b, a)),
    **dict.fromkeys(("sum", "cumsum"), lambda x: (x.sum(1), (ONE,))),
    "reduce_max": _reduce_max,
}
