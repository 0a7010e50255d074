"""Rules for the primitives that work element by element. They bound the finite results; kinds.py finds the others."""

import operator
from collections.abc import Callable

import numpy as np

from nnbounds.arith import intervals
from nnbounds.arith.directed import down, up
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.arith.rational.ieee import rounded_literal
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.ranges.rounding import inside, nearest, whole
from nnbounds.backends.ranges.values import MINUS_INFINITY, NAN, PossibleFault, Range
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import FLOAT64, FORMATS, is_float
from nnbounds.semantics.profiles import Profile

ElementRule = Callable[..., Interval]
"""`rule(binding, profile, *operands)`."""


def rounded(binding: Binding, profile: Profile, x: Interval) -> Interval:
    return nearest(binding, x, profile) if is_float(binding.var.dtype) else whole(binding, x)


def _exactly(operation: Callable[..., Interval]) -> ElementRule:
    return lambda binding, profile, *operands: rounded(binding, profile, operation(*operands))


def literal(binding: Binding) -> Interval:
    value = rounded_literal(binding.params["name"], FLOAT64)
    return Interval(down(value), up(value))


def product(binding: Binding, profile: Profile, a: Interval, b: Interval) -> Interval:
    return a.squared() if binding.args[0] is binding.args[1] else a * b


def quotient(binding: Binding, profile: Profile, a: Interval, b: Interval) -> Interval:
    """Before its last rounding. The reciprocal's range holds the exact reciprocal, so it covers a true division."""
    if np.any(b.mig == 0):
        raise PossibleFault(binding, "the divisor may be 0", b)
    if not is_float(binding.var.dtype):
        return (a / b).moved(np.trunc)
    if profile.reciprocal:
        return a * inside(binding, ONE / b, FORMATS[binding.var.dtype], profile)
    return a / b


def _function(binding: Binding, profile: Profile, *operands: Range) -> Interval:
    """A function's result is y(1 + δ) + η for some exact value y, so its extremes are at the ends of y."""
    model, x = LocalError.of(binding, profile), operands[0]
    function = model.function(binding.op)
    for reason, outside in function.undefined.items():
        if np.any(outside(*operands)):
            raise PossibleFault(binding, reason, x)
    result = intervals.function(binding.op, x) if len(operands) == 1 else intervals.power(*operands)
    if len(operands) == 1 and np.any(x.kinds & MINUS_INFINITY):
        result = result.join(ZERO)
    if not profile.rounds_as_written:  # correct rounding is monotone, and needs no more
        error = model.step_error(binding.op)
        lower, upper = (Interval.around(end, error.at(np.abs(end))) for end in (result.lower, result.upper))
        result = lower.join(upper).within(np.where(function.never_negative(*operands), 0, -np.inf), np.inf)
    return inside(binding, result, model.format, profile)


def _power(binding: Binding, profile: Profile, x: Range, y: Range) -> Interval:
    """For integers, |x^y| ≤ max(|x|, 1)^max(y, 0), which grows with both."""
    if is_float(binding.var.dtype):
        return _function(binding, profile, x, y)
    if np.any((x.mig == 0) & (y.lower < 0)):
        raise PossibleFault(binding, "0 may be raised to a negative power", x)
    size = intervals.power(Interval.point(np.maximum(x.mag, 1)), Interval.point(np.maximum(y.upper, 0))).upper
    return whole(binding, Interval(np.where((x.lower >= 0) | intervals.is_even(y), 0, -size), size))


def _cast(binding: Binding, profile: Profile, x: Range) -> Interval:
    dtype = binding.var.dtype
    if dtype == BOOL:
        return Interval.between(x.extended.mig > 0, x.extended.mag > 0)
    if is_float(binding.args[0].dtype) and not is_float(dtype):
        return whole(binding, x.moved(np.trunc))
    return rounded(binding, profile, x)


def _maximum(a: Range, b: Range) -> Interval:
    """A finite maximum is one of the operands, and is at least each operand that cannot be −∞."""
    floor = np.maximum(a.extended.lower, b.extended.lower)
    return Interval.between(np.maximum(floor, np.minimum(a.lower, b.lower)), np.maximum(a.upper, b.upper))


def _minimum(a: Range, b: Range) -> Interval:
    ceiling = np.minimum(a.extended.upper, b.extended.upper)
    return Interval.between(np.minimum(a.lower, b.lower), np.minimum(ceiling, np.maximum(a.upper, b.upper)))


def less(a: Interval, b: Interval) -> Interval:
    return Interval.between(a.upper < b.lower, a.lower < b.upper)


def equal(a: Interval, b: Interval) -> Interval:
    return Interval.between((a.lower == b.upper) & (a.upper == b.lower), (a.lower <= b.upper) & (b.lower <= a.upper))


def _plain(operation: Callable[..., Interval]) -> ElementRule:
    return lambda binding, profile, *operands: operation(*operands)


def _signed(operation: Callable[[Interval], Interval]) -> ElementRule:
    """Floats change sign exactly, but the least integer overflows."""
    return lambda binding, profile, x: operation(x) if is_float(binding.var.dtype) else whole(binding, operation(x))


ELEMENTWISE: dict[str, ElementRule] = {
    "literal": lambda binding, profile: nearest(binding, literal(binding), profile),
    "cast": _cast,
    "neg": _signed(operator.neg),
    "abs": _signed(abs),
    "floor": _plain(lambda x: x.moved(np.floor)),
    **dict.fromkeys(primitives_with("library"), _function),
    "add": _exactly(operator.add),
    "sub": _exactly(operator.sub),
    "mul": lambda binding, profile, a, b: rounded(binding, profile, product(binding, profile, a, b)),
    "div": lambda binding, profile, a, b: rounded(binding, profile, quotient(binding, profile, a, b)),
    "fma": _exactly(lambda a, b, c: a * b + c),
    "pow": _power,
    "max": _plain(_maximum),
    "min": _plain(_minimum),
    "less": _plain(lambda a, b: less(a.extended, b.extended)),
    "equal": _plain(lambda a, b: equal(a.extended, b.extended)),
    "is_nan": _plain(lambda x: Interval.between(np.zeros_like(x.lower), x.kinds & NAN != 0)),
    "not": _plain(lambda x: Interval.between(1 - x.upper, 1 - x.lower)),
    "and": _plain(_minimum),
    "or": _plain(_maximum),
}
