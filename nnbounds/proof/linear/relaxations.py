"""For each primitive, the ends of its exact result and a line on each side. lemmas.py states why they hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.linear.ends import Ends, Numbers, product_above, sum_above
from nnbounds.proof.linear.integers import Integers
from nnbounds.semantics.formats import is_float


class NoRule(Exception):
    """The checker cannot bound this step. The message says why."""


@dataclass(frozen=True, eq=False)
class Line:
    """Σ slope × operand + offset. For a row-wise step the sum runs along each row too."""

    slopes: Sequence[Numbers]
    offset: Numbers = 0.0


@dataclass(frozen=True, eq=False)
class Relaxation:
    """For operands within their ends, the exact result is within `ends`, and between the lines if there are any."""

    ends: Ends
    below: Line | None = None
    above: Line | None = None

    @staticmethod
    def parallel(ends: Ends, slopes: Sequence[Numbers], offset: Ends | None = None) -> Relaxation:
        least, most = (offset.lower, offset.upper) if offset else (0.0, 0.0)
        return Relaxation(ends, Line(slopes, least), Line(slopes, most))


@dataclass(frozen=True, eq=False)
class Step:
    binding: Binding
    varying: Sequence[bool]
    """Which operands are followed backwards. The others are only their ends."""
    integers: Integers
    choice: np.ndarray | None = None
    """At a kink, where the certificate takes the line that follows the first operand."""


Rule = Callable[..., Relaxation]
"""`rule(step, *ends of the operands)`."""


def lead(binding: Binding, a: Ends, b: Ends | None = None) -> Ends:
    """At a kink, by how much the first operand wins. For an absolute value, the operand."""
    difference = a if b is None or not b.mag.any() else a - b
    return -difference if binding.op == "min" else difference


def _hinge(step: Step, d: Ends) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(t, s, c) with t d ≤ max(d, 0) ≤ s d + c. That holds for any t and s in [0, 1], if c ≥ −s lower, (1 − s) upper.

    Both slopes are multiples of 2^-53, so that 1 − s is exact.
    """
    below, beyond = np.maximum(-d.lower, 0), np.maximum(d.upper, 0)
    slope = 1 - np.where(below > 0, below / (below + beyond), 0.0)
    chosen = d.upper > -d.lower if step.choice is None else step.choice
    under = np.asarray((below == 0) | ((beyond > 0) & chosen), np.float64)
    return under, slope, np.maximum(product_above(slope, below), product_above(1 - slope, beyond))


def _maximum(step: Step, a: Ends, b: Ends) -> Relaxation:
    """max(a, b) = b + max(a − b, 0)."""
    under, slope, gap = _hinge(step, lead(step.binding, a, b))
    ends = Ends(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))
    return Relaxation(ends, Line((under, 1 - under)), Line((slope, 1 - slope), gap))


def _minimum(step: Step, a: Ends, b: Ends) -> Relaxation:
    """min(a, b) = b − max(b − a, 0)."""
    under, slope, gap = _hinge(step, lead(step.binding, a, b))
    ends = Ends(np.minimum(a.lower, b.lower), np.minimum(a.upper, b.upper))
    return Relaxation(ends, Line((slope, 1 - slope), -gap), Line((under, 1 - under)))


def _absolute(step: Step, x: Ends) -> Relaxation:
    """|x| = 2 max(x, 0) − x."""
    under, slope, gap = _hinge(step, x)
    return Relaxation(Ends(x.mig, x.mag), Line((2 * under - 1,)), Line((slope - (1 - slope),), 2 * gap))


def unless_level(ends: Ends, slopes: Sequence[Numbers], offset: Ends) -> Relaxation:
    """Parallel lines, but level ones at the ends wherever those are closer together."""
    useful = offset.upper - offset.lower < ends.upper - ends.lower
    return Relaxation.parallel(ends, [np.where(useful, slope, 0.0) for slope in slopes], offset.where(useful, ends))


def _product(step: Step, a: Ends, b: Ends, addend: Ends | None = None) -> Relaxation:
    """a b = q a + p b − p q + (a − p)(b − q). Each of p and q is its operand's middle, or 0 if the other is fixed."""
    p, q = (x.mid if varying else np.zeros(()) for x, varying in zip((a, b), step.varying[1::-1], strict=True))
    offset = (-(Ends.at(p) * Ends.at(q))).widened(product_above(a.distance_from(p), b.distance_from(q)))
    if addend:
        return Relaxation.parallel(a * b + addend, (q, p, 1.0), offset)
    return unless_level(a * b, (q, p), offset)


def _quotient(step: Step, a: Ends, b: Ends) -> Relaxation:
    """For z = a ÷ b and any r and q: z = r a − q r b + q + (z − q)(1 − r b). The slope of b is −q r, as rounded."""
    if not is_float(step.binding.var.dtype):
        raise NoRule("a division of integers has no rule")
    ends = a * b.inverse()
    r, q = 1 / b.mid, ends.mid if step.varying[1] else np.zeros(())
    slope, exact = -q * r, -(Ends.at(q) * Ends.at(r))
    remainder = product_above(ends.distance_from(q), (Ends.at(1.0) - Ends.at(r) * b).mag)
    offset = Ends.at(q).widened(sum_above(remainder, product_above(exact.distance_from(slope), b.mag)))
    return unless_level(ends, (r, slope), offset)


def _cast(step: Step, x: Ends) -> Relaxation:
    target = step.binding.var.dtype
    if target == BOOL:
        return _decided(x.mig > 0, x.mag > 0)
    return Relaxation.parallel(x, (1.0,)) if is_float(target) else Relaxation(x.moved(np.trunc))


def _select(step: Step, condition: Ends, a: Ends, b: Ends) -> Relaxation:
    """Level where the condition is open."""
    first, second = condition.lower > 0, condition.upper <= 0
    ends = a.where(first, b.where(second, Ends(np.minimum(a.lower, b.lower), np.maximum(a.upper, b.upper))))
    return Relaxation.parallel(ends, (0.0, first * 1.0, second * 1.0), Ends.at(0.0).where(first | second, ends))


def _decided(surely: np.ndarray, possibly: np.ndarray) -> Relaxation:
    return Relaxation(Ends(np.asarray(surely, np.float64), np.asarray(possibly, np.float64)))


def _equal(step: Step, a: Ends, b: Ends) -> Relaxation:
    return _decided((a.lower == b.upper) & (a.upper == b.lower), (a.lower <= b.upper) & (b.lower <= a.upper))


def row_totals(integers: Integers, x: Ends) -> Ends:
    """A sum of terms of one sign has that sign."""
    ones = np.ones((x.lower.shape[-1], 1))
    lower, upper = integers.matrix_ends(x.lower, ones).lower, integers.matrix_ends(x.upper, ones).upper
    return Ends(np.where((x.lower >= 0).all(-1, keepdims=True), np.maximum(lower, 0), lower), upper)


def products_by_signs(integers: Integers, a: Ends, b: Ends) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a @ b. With v = v⁺ − v⁻, a b = a⁺b⁺ + a⁻b⁻ − a⁺b⁻ − a⁻b⁺, and each part is monotone in v."""

    def above(x: Ends) -> np.ndarray:
        left = np.maximum(np.concatenate([x.upper, -x.lower, x.lower, -x.upper], -1), 0)
        right = [np.maximum(b.upper, 0), np.maximum(-b.lower, 0), np.minimum(b.upper, 0), np.minimum(-b.lower, 0)]
        return integers.matrix_ends(left, np.concatenate(right, -2)).upper

    return -above(-a), above(a)


def triangle(running: Binding) -> np.ndarray:
    """The matrix that takes a row to its partial sums."""
    return np.tri(running.terms).T


def _row_maximum(step: Step, row: Ends) -> Relaxation:
    """It is at least any one entry. Let x be the entry that can be greatest, and t be at least all that the others can.

    The maximum is then at most max(x, t), which is convex in x, and so under any line that is over it at both ends.
    """
    positions, first = np.arange(step.binding.terms), row.upper.argmax(-1, keepdims=True)
    x = row.moved(lambda end: np.take_along_axis(end, first, -1))
    others = np.maximum(np.where(positions == first, -np.inf, row.upper).max(-1, keepdims=True), x.lower)
    slope = np.where(others > x.lower, (x.upper - others) / (x.upper - x.lower), 1.0)
    pairs = (others, x.lower), (x.upper, x.upper)
    offset = np.maximum(*(sum_above(top, product_above(-slope, end)) for top, end in pairs))
    below = Line((1.0 * (positions == row.mid.argmax(-1, keepdims=True)),))
    ends = row.moved(lambda end: end.max(-1, keepdims=True))
    return Relaxation(ends, below, Line((slope * (positions == first),), offset))


def _argmax(step: Step, row: Ends) -> Relaxation:
    may_lead = row.upper >= row.lower.max(-1, keepdims=True)
    last = step.binding.terms - 1 - may_lead[..., ::-1].argmax(-1, keepdims=True)
    return _decided(may_lead.argmax(-1, keepdims=True), last)


RELAXATIONS: dict[str, Rule] = {
    "select": _select,
    "cast": _cast,
    "neg": lambda step, x: Relaxation.parallel(-x, (-1.0,)),
    "add": lambda step, a, b: Relaxation.parallel(a + b, (1.0, 1.0)),
    "sub": lambda step, a, b: Relaxation.parallel(a - b, (1.0, -1.0)),
    "abs": _absolute,
    **dict.fromkeys(("max", "or"), _maximum),
    **dict.fromkeys(("min", "and"), _minimum),
    "floor": lambda step, x: unless_level(x.moved(np.floor), (1.0,), Ends(np.array(-1.0), np.array(0.0))),
    "mul": _product,
    "fma": _product,
    "div": _quotient,
    "less": lambda step, a, b: _decided(a.upper < b.lower, a.lower < b.upper),
    "equal": _equal,
    "is_nan": lambda step, x: Relaxation(Ends.at(0.0)),
    "not": lambda step, x: Relaxation(Ends(1 - x.upper, 1 - x.lower)),
    "sum": lambda step, x: Relaxation.parallel(row_totals(step.integers, x), (1.0,)),
    "reduce_max": _row_maximum,
    "argmax": _argmax,
}
"""Sources, movement, matrix products and partial sums are in bounds.py, and library functions in curves.py."""
