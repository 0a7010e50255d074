"""The exact values of elementwise primitives over intervals, and with them the formulas of their derivatives."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np

from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.directed import down, up
from nnbounds.arith.intervals import ONE, ZERO, Interval, function, power
from nnbounds.arith.rational.ieee import rounded_literal
from nnbounds.ir.derivatives import Derivatives
from nnbounds.ir.formulas import Formula, value_of
from nnbounds.semantics.formats import FLOAT64


def _maximum(a: Interval, b: Interval) -> Interval:
    return Interval(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper))


def _select(condition: Interval, a: Interval, b: Interval) -> Interval:
    return a.where(condition.lower > 0, a.join(b).where(condition.upper > 0, b))


OVER_INTERVALS: dict[str, Callable[..., Interval]] = {
    "select": _select,
    "cast": lambda x: x,
    "neg": lambda x: -x,
    "abs": abs,
    "floor": lambda x: x.moved(np.floor),
    "max": _maximum,
    "min": lambda a, b: -_maximum(-a, -b),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "div": lambda a, b: a / b,
    "pow": power,
    **{op: partial(function, op) for op in ("sqrt", "exp", "log", "erf", "tanh", "sigmoid", "sin", "cos")},
}
"""For each elementwise primitive that gives floats. A result is unbounded where it may be undefined."""


def enclosures(
    formulas: Iterable[Formula], of: Derivatives, operands: Sequence[Interval], result: Interval | None = None
) -> list[Interval]:
    """Each formula's values for all operands in these intervals. `result`, if given, holds the primitive's own."""
    known = {name: x for name, x in zip(of.operands, operands, strict=True) if name.op == "operand"}
    if result is not None:
        known[of.result] = result
    return [value_of(formula, known, _enclosed) for formula in formulas]


def _enclosed(formula: Formula, *args: Interval) -> Interval:
    if not args:
        return _constant(formula)
    if formula.op == "square":
        return args[0].squared()
    if formula.op == "ahead":
        a, b = args
        return Interval.between(a.lower > b.upper, ~(a.upper < b.lower))
    return _power(*args) if formula.op == "pow" else OVER_INTERVALS[formula.op](*args)


def _power(x: Interval, y: Interval) -> Interval:
    """A slope need not be right to the last place, so quicker ways serve where they apply."""
    if not y.shape and y.is_point and (whole := small_integer(y.lower)) is not None:
        return x.power(whole)
    return function("exp", y * function("log", x)) if (x.lower > 0).all() else power(x, y)


@cache
def _constant(formula: Formula) -> Interval:
    if formula.op == "literal":
        nearest = rounded_literal(str(formula.label), FLOAT64)
        return Interval(down(nearest), up(nearest))
    return {0.0: ZERO, 1.0: ONE}.get(float(formula.label), Interval.point(float(formula.label)))
