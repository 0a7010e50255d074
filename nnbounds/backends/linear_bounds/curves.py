"""Lines under and over a smooth function of one varying operand, whatever its shape.

The operand's range is cut into pieces. On a piece of width h, a function is within h²/8 × |f″| of its chord, under it
where f″ is positive and over it where f″ is negative. So f(x) − s x is bounded, for any slope s, by its values at the
cuts and by an enclosure of f″. Where that is poor, as near a pole, the enclosure of f on the piece serves.
"""

from collections.abc import Sequence

import numpy as np

from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.directed import or_infinite, sum_above, times
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds.terms import Lines, Slopes, Step
from nnbounds.backends.slopes import OVER_INTERVALS, enclosures
from nnbounds.ir.derivatives import derivatives
from nnbounds.ir.patterns import is_self_product

_CUTS = 8
"""With both ends. It is even, so that the middle of the range is no cut."""


def _exponent(step: Step) -> int | None:
    """If the step is a small whole power of its first operand."""
    if is_self_product(step.binding):
        return 2
    y = step.operands[-1]
    return small_integer(y.lower) if step.binding.op == "pow" and not step.varying[1] and y.is_point.all() else None


def exact_range(step: Step, operands: Sequence[Interval]) -> Interval:
    """Of an elementwise step that gives floats, for operands in these intervals."""
    exponent = _exponent(step)
    if exponent in (None, 0):
        return OVER_INTERVALS[step.binding.op](*operands)
    assert exponent is not None
    x = operands[0]
    if exponent > 0 and exponent % 2:  # it increases
        return Interval(Interval.point(x.lower).power(exponent).lower, Interval.point(x.upper).power(exponent).upper)
    return x.power(exponent)


def curve(step: Step, ends: Interval) -> Lines:
    position, exponent = step.varying.index(True), _exponent(step)
    x = step.operands[position].moved(lambda end: np.broadcast_to(end, np.broadcast_shapes(end.shape, ends.shape)))
    share = np.linspace(0, 1, _CUTS).reshape(-1, *(1,) * x.lower.ndim)
    cuts = np.clip(x.lower + share * (x.upper - x.lower), x.lower, x.upper)
    cuts[0], cuts[-1] = x.lower, x.upper
    pieces = Interval(cuts[:-1], cuts[1:])

    def operands(inner: Interval) -> list[Interval]:
        return [inner if varying else other for other, varying in zip(step.operands, step.varying, strict=True)]

    values, enclosed = exact_range(step, operands(Interval.point(cuts))), exact_range(step, operands(pieces))
    rule = derivatives(step.binding.op if exponent is None else "pow", len(step.operands), exponent)
    halves = [rule.curvatures[position, position]] if (position, position) in rule.curvatures else []
    (half_curvature,) = enclosures(halves, rule, operands(pieces), enclosed) or [Interval.point(0.0)]
    width = sum_above(pieces.upper, -pieces.lower)
    reach = times(width, width, 0.25)
    under, below = _line_over(cuts, -values, -enclosed, times(reach, np.maximum(half_curvature.upper, 0)), -ends)
    over, above = _line_over(cuts, values, enclosed, times(reach, np.maximum(-half_curvature.lower, 0)), ends)
    slopes: list[Slopes | None] = [(-under, over) if at == position else None for at in range(len(step.operands))]
    return step.sloped(ends, slopes, Interval(-below, above))


def _line_over(
    cuts: np.ndarray, values: Interval, enclosed: Interval, bulge: np.ndarray, ends: Interval
) -> tuple[np.ndarray, np.ndarray]:
    """(s, c) with f(x) ≤ s x + c. It is level unless that is lower in the middle of the range."""
    slope = _lowest_slope(cuts, np.broadcast_to(values.upper, cuts.shape))
    on_line = (Interval.point(cuts) * Interval.point(slope)).lower
    excess = sum_above(values.upper, -on_line)
    by_curvature = sum_above(np.maximum(excess[:-1], excess[1:]), bulge)
    by_values = sum_above(enclosed.upper, -np.minimum(on_line[:-1], on_line[1:]))
    offset = np.minimum(or_infinite(by_curvature), or_infinite(by_values)).max(0)
    useful = np.isfinite(offset) & (slope * (cuts[0] / 2 + cuts[-1] / 2) + offset < ends.upper)
    return np.where(useful, slope, 0.0), np.where(useful, offset, ends.upper)


def _lowest_slope(cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the line over these points that is lowest in the middle: the highest chord across it. Any slope is sound."""
    left, right = (grid.ravel() for grid in np.mgrid[: _CUTS // 2, _CUTS // 2 : _CUTS])
    share = (((_CUTS - 1) / 2 - left) / (right - left)).reshape(-1, *(1,) * (cuts.ndim - 1))
    rise = values[right] - values[left]
    best = (values[left] + share * rise).argmax(0)[None]
    slope = np.take_along_axis(rise / (cuts[right] - cuts[left]), best, 0)[0]
    return np.where(np.isfinite(slope), slope, 0.0)
