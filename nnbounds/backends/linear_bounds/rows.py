"""Lines for matrix products, sums and the maxima of rows of floats."""

from collections.abc import Callable

import numpy as np

from nnbounds.arith.directed import dot, plus, roundings_cost, running_sums, sum_above, times
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.linear_bounds.terms import UNIT, Lines, Multiplied, Running, Step, Term, product
from nnbounds.backends.ranges.sums import boxed_terms


def product_range(a: Interval, b: Interval, count: int, size: np.ndarray) -> Interval:
    """Of a @ b, with so many terms in each sum. `size` is at least |a| @ |b|."""
    if a.lower is not a.upper and b.lower is not b.upper:
        return boxed_terms(a, b, count).exact
    radii = (a.mag, b.distance_from(b.mid)) if a.lower is a.upper else (a.distance_from(a.mid), b.mag)
    return Interval.around(product(a.mid, b.mid), plus(dot(*radii), roundings_cost(size, count + 2)))


def _matmul(step: Step) -> Lines:
    """a @ b = a @ q + p @ b − p @ q + (a − p) @ (b − q), as for a product of two numbers."""
    (a, b), binding, (left, right) = step.operands, step.binding, step.varying
    size = dot(a.mag, b.mag)
    ends = product_range(a, b, binding.terms, size)
    terms: list[Term] = [Multiplied(binding.args[0], binding.var.sizes, b.mid, True)] if left else []
    terms += [Multiplied(binding.args[1], binding.var.sizes, a.mid, False)] if right else []
    if left and right:
        remainder = dot(a.distance_from(a.mid), b.distance_from(b.mid))
        return Lines(ends, terms, Interval.around(-product(a.mid, b.mid), remainder), times(size, 3.0))
    fixed = b if left else a
    if not terms or fixed.lower is fixed.upper:
        return Lines(ends, terms, ZERO if terms else ends, size)
    remainder = dot(a.mag, b.distance_from(b.mid)) if left else dot(a.distance_from(a.mid), b.mag)
    return Lines(ends, terms, Interval(-remainder, remainder), size)


def _sum(step: Step) -> Lines:
    (x,) = step.operands
    ends = _signed(x.sum(-1).moved(lambda end: end[..., None]), x)
    return step.sloped(ends, [(UNIT, UNIT)], summed=True) if step.varying[0] else Lines.level(ends)


def _cumsum(step: Step) -> Lines:
    (x,) = step.operands
    size = running_sums(x.mag)
    ends = _signed(x.moved(lambda end: end.cumsum(-1)).widened(roundings_cost(size, step.binding.terms)), x)
    return Lines(ends, [Running(step.binding.args[0])], ZERO, size) if step.varying[0] else Lines.level(ends)


def _signed(total: Interval, terms: Interval) -> Interval:
    return total.within(np.where((terms.lower >= 0).all(-1, keepdims=True), 0, -np.inf), np.inf)


def _reduce_max(step: Step) -> Lines:
    """It is at least any one entry. Let x be the entry that can be greatest, and t be at least all that the others can.

    The maximum is then at most max(x, t), which is convex in x, and so under any line that is over it at both ends.
    """
    (row,) = step.operands
    ends = row.moved(lambda end: end.max(-1, keepdims=True))
    if not step.varying[0]:
        return Lines.level(ends)
    positions, first = np.arange(step.binding.terms), row.upper.argmax(-1, keepdims=True)
    x = row.moved(lambda end: np.take_along_axis(end, first, -1))
    others = np.maximum(np.where(positions == first, -np.inf, row.upper).max(-1, keepdims=True), x.lower)
    slope = np.where(others > x.lower, (x.upper - others) / (x.upper - x.lower), 1.0)
    at_ends = (Interval.point(slope) * Interval.point(end) for end in (x.lower, x.upper))
    above = np.maximum(*(sum_above(top, -line.lower) for top, line in zip((others, x.upper), at_ends, strict=True)))
    under = np.asarray(positions == row.mid.argmax(-1, keepdims=True), np.float64)
    return step.sloped(ends, [(under, slope * (positions == first))], Interval(np.zeros(()), above), summed=True)


ROW_LINES: dict[str, Callable[[Step], Lines]] = {
    "matmul": _matmul,
    "sum": _sum,
    "cumsum": _cumsum,
    "reduce_max": _reduce_max,
}
