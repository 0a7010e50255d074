"""Lines for the primitives that work element by element on floats. `rule(step, ends)` is given the exact range."""

from collections.abc import Callable

import numpy as np

from nnbounds.arith.directed import plus, times
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linear_bounds.curves import curve
from nnbounds.backends.linear_bounds.terms import UNIT, Lines, Slopes, Step
from nnbounds.ir.patterns import is_self_product
from nnbounds.ir.primitives import primitives_with

_PLUS: Slopes = (UNIT, UNIT)
_MINUS: Slopes = (np.array(-1.0),) * 2


def parallel(slope: np.ndarray) -> Slopes:
    slope = np.asarray(slope, np.float64)
    return slope, slope


def _linear(*slopes: Slopes) -> Callable[[Step, Interval], Lines]:
    return lambda step, ends: step.sloped(ends, slopes)


def lead(step: Step) -> Interval:
    """For a maximum or a minimum, by how much the first operand wins. For an absolute value, the operand."""
    a, *others = step.operands
    if others and others[0].mag.any():
        a = a - others[0]
    return -a if step.binding.op == "min" else a


def lower_slope(d: Interval) -> np.ndarray:
    """Of the line through 0 under max(d, 0): 0 or 1, whichever leaves the smaller area."""
    return np.asarray(d.upper > -d.lower, np.float64)


def _chord(d: Interval) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(s, 1 − s, c) with max(d, 0) ≤ s d + c.

    For any s in [0, 1] the difference is convex, so it is greatest at an end, where it is −s × lower or
    (1 − s) × upper. A float that is taken from 1 twice has an exact complement.
    """
    below, beyond = np.maximum(-d.lower, 0), np.maximum(d.upper, 0)
    slope = 1 - np.where(below > 0, below / (below + beyond), 0.0)
    rest = 1 - slope
    return slope, rest, np.maximum(slope * below, rest * beyond)


def _maximum(step: Step, ends: Interval) -> Lines:
    """max(a, b) = b + max(a − b, 0), which is also at least either operand."""
    d = lead(step)
    (slope, rest, gap), under = _chord(d), lower_slope(d)
    return step.sloped(ends, [(under, slope), (1 - under, rest)], Interval(np.zeros(()), gap))


def _minimum(step: Step, ends: Interval) -> Lines:
    """min(a, b) = b − max(b − a, 0)."""
    d = lead(step)
    (slope, rest, gap), under = _chord(d), lower_slope(d)
    return step.sloped(ends, [(slope, under), (rest, 1 - under)], Interval(-gap, np.zeros(())))


def _absolute(step: Step, ends: Interval) -> Lines:
    """|x| = 2 max(x, 0) − x, and it is at least ±x. The slope s − (1 − s) is exact, as both are multiples of 2^-53."""
    (x,) = step.operands
    slope, rest, gap = _chord(x)
    return step.sloped(ends, [(2 * lower_slope(x) - 1, slope - rest)], Interval(np.zeros(()), 2 * gap))


def unless_level(
    step: Step, ends: Interval, slopes: list[np.ndarray | None], offset: Interval, summed: bool = False
) -> Lines:
    """Parallel lines, but level ones at the ends wherever those are closer together."""
    useful = offset.upper - offset.lower < ends.upper - ends.lower
    kept = [None if slope is None else parallel(np.where(useful, slope, 0.0)) for slope in slopes]
    return step.sloped(ends, kept, offset.where(useful, ends), summed)


def _product(step: Step, ends: Interval) -> Lines:
    """a b = q a + p b − p q + (a − p)(b − q) for any p and q. Each is its operand's middle, or 0 if the other is fixed.

    These lines are the mean of McCormick's, and enclose the same volume as either pair of those.
    """
    if is_self_product(step.binding):
        return curve(step, ends)
    a, b, *addend = step.operands
    p, q = (x.mid if varying else np.zeros(()) for x, varying in zip((a, b), step.varying[1::-1], strict=True))
    offset = (-(Interval.point(p) * Interval.point(q))).widened(times(a.distance_from(p), b.distance_from(q)))
    if addend:
        return step.sloped(ends, [parallel(q), parallel(p), _PLUS], offset)
    return unless_level(step, ends, [q, p], offset)


def _quotient(step: Step, ends: Interval) -> Lines:
    """For z = a ÷ b and any r, z = r a + z (1 − r b). With r near 1 ÷ b, the second product is relaxed as above:

    z = r a − q r b + q + (z − q)(1 − r b), for q the middle of z, or 0 if b is fixed.
    """
    if not step.varying[0]:
        return curve(step, ends)
    b = step.operands[1]
    r, q = 1 / b.mid, ends.mid if step.varying[1] else np.zeros(())
    slope, exact = -q * r, -(Interval.point(q) * Interval.point(r))
    remainder = times(ends.distance_from(q), (ONE - Interval.point(r) * b).mag)
    offset = Interval.around(q, plus(remainder, times(exact.distance_from(slope), b.mag)))
    return unless_level(step, ends, [r, slope], offset)


def _select(step: Step, ends: Interval) -> Lines:
    """Level where the condition is not decided."""
    condition = step.operands[0]
    slopes = [None, parallel(condition.lower > 0), parallel(condition.upper <= 0)]
    return step.sloped(ends, slopes, ZERO.where(condition.is_point, ends))


def _floor(step: Step, ends: Interval) -> Lines:
    return unless_level(step, ends, [UNIT], Interval.between(-1, 0))


def _smooth(step: Step, ends: Interval) -> Lines:
    """A power of two varying operands has only its range."""
    return curve(step, ends) if sum(step.varying) == 1 else Lines.level(ends)


LINES: dict[str, Callable[[Step, Interval], Lines]] = {
    "select": _select,
    "cast": _linear(_PLUS),
    "neg": _linear(_MINUS),
    "add": _linear(_PLUS, _PLUS),
    "sub": _linear(_PLUS, _MINUS),
    "abs": _absolute,
    "max": _maximum,
    "min": _minimum,
    "floor": _floor,
    "mul": _product,
    "fma": _product,
    "div": _quotient,
    **dict.fromkeys(primitives_with("library"), _smooth),
}
