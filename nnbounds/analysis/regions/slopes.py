"""For each elementwise primitive on floats, its exact values over intervals, and its slopes by each operand there.

At a kink the slopes hold every generalised derivative, which is what the mean value theorem for Lipschitz
functions needs.
"""

from collections.abc import Callable, Sequence
from functools import partial

from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.slopes import OVER_INTERVALS, enclosures
from nnbounds.ir.derivatives import derivatives

Sloped = tuple[Interval, Sequence[Interval]]


def _elementwise(op: str, *operands: Interval) -> Sloped:
    rule, value = derivatives(op, len(operands)), OVER_INTERVALS[op](*operands)
    return value, enclosures(rule.slopes, rule, operands, value)


def _power(x: Interval, y: Interval) -> Sloped:
    """A fixed exponent has no error to pass on, so its slope is not needed."""
    if not y.is_point.all():
        return _elementwise("pow", x, y)
    rule = derivatives("pow", 2)
    return OVER_INTERVALS["pow"](x, y), (*enclosures(rule.slopes[:1], rule, (x, y)), ZERO)


def _sigmoid(x: Interval) -> Sloped:
    """The slope is at most 1/4, which its formula does not show over a wide interval."""
    value, (slope,) = _elementwise("sigmoid", x)
    return value, (slope.within(0, 0.25),)


def squared(x: Interval, same: Interval) -> Sloped:
    """A product of a tensor with itself is never negative."""
    return x.squared(), (x, same)


SLOPES: dict[str, Callable[..., Sloped]] = {
    **{op: partial(_elementwise, op) for op in OVER_INTERVALS},
    "pow": _power,
    "sigmoid": _sigmoid,
}
