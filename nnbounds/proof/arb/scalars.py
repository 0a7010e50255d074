"""Extended reals at Arb's working precision.

A `Real` is a finite ball that holds the value; or a float, for exactly +∞, −∞ or undefined (NaN); or None, where this
precision cannot tell. Every result allows the true result for every value that the operands allow. A decision is None
unless it is the same for all of them. Arb's own comparisons are true only if they hold for every point.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from flint import arb

from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.proof.common.exact import LONGEST_INTEGER
from nnbounds.proof.common.functions import LIMITS, ON_BALLS, positive_power, rounded_power
from nnbounds.semantics.formats import FLOAT64

Real: TypeAlias = "arb | float | None"
Answer: TypeAlias = bool | None


def every(answers: Iterable[Answer]) -> Answer:
    seen = set(answers)
    return False if False in seen else None if None in seen else True


def some(answers: Iterable[Answer]) -> Answer:
    return negation(every(map(negation, answers)))


def negation(answer: Answer) -> Answer:
    return None if answer is None else not answer


def exactly(number: float) -> Real:
    return arb(number) if math.isfinite(number) else number


def _checked(ball: arb) -> Real:
    return ball if ball.is_finite() else None


def _undefined(x: Real) -> bool:
    return isinstance(x, float) and math.isnan(x)


def is_undefined(x: Real) -> Answer:
    return None if x is None else _undefined(x)


def _sign(x: Real) -> float | None:
    """A float that acts as x does when it is multiplied by an infinity."""
    if not isinstance(x, arb):
        return x
    return 1.0 if x > 0 else -1.0 if x < 0 else 0.0 if x.is_zero() else None


def negate(x: Real) -> Real:
    return None if x is None else -x


def absolute(x: Real) -> Real:
    return None if x is None else abs(x) if isinstance(x, arb) else math.fabs(x)


def floor(x: Real) -> Real:
    return _checked(x.floor()) if isinstance(x, arb) else x


def add(a: Real, b: Real) -> Real:
    if isinstance(a, arb) and isinstance(b, arb):
        return a + b
    if a is None or b is None:
        return math.nan if _undefined(a) or _undefined(b) else None
    return sum(x for x in (a, b) if isinstance(x, float))


def subtract(a: Real, b: Real) -> Real:
    return add(a, negate(b))


def multiply(a: Real, b: Real) -> Real:
    if isinstance(a, arb) and isinstance(b, arb):
        return a * b
    left, right = _sign(a), _sign(b)
    if left is None or right is None:
        return math.nan if _undefined(a) or _undefined(b) else None
    return left * right


def divide(a: Real, b: Real) -> Real:
    """x/0 and ∞/∞ are undefined."""
    if isinstance(b, arb):
        if b.is_zero():
            return math.nan
        return _checked(a / b) if isinstance(a, arb) else multiply(a, _checked(1 / b))
    return multiply(a, None if b is None else exactly(1 / b))


def less(a: Real, b: Real) -> Answer:
    """A comparison with an undefined value is false."""
    if isinstance(a, arb) and isinstance(b, arb):
        return True if a < b else False if a >= b else None
    if a is None or b is None:
        return False if _undefined(a) or _undefined(b) else None
    return (a if isinstance(a, float) else 0.0) < (b if isinstance(b, float) else 0.0)


def equal(a: Real, b: Real) -> Answer:
    if _undefined(a) or _undefined(b):
        return False
    return negation(some((less(a, b), less(b, a))))


def maximum(a: Real, b: Real) -> Real:
    if _undefined(a) or _undefined(b):
        return math.nan
    if (smaller := less(a, b)) is not None:
        return b if smaller else a
    return a.max(b) if isinstance(a, arb) and isinstance(b, arb) else None


def minimum(a: Real, b: Real) -> Real:
    return negate(maximum(negate(a), negate(b)))


def select(condition: Answer, chosen: Real, otherwise: Real) -> Real:
    """An open condition gives a value that allows both branches."""
    if condition is not None:
        return chosen if condition else otherwise
    if isinstance(chosen, arb) and isinstance(otherwise, arb):
        return chosen.union(otherwise)
    return chosen if equal(chosen, otherwise) else None


def function(op: str, x: Real) -> Real:
    if x is None or _undefined(x):
        return x
    below, at_zero, above = LIMITS[op]
    if isinstance(x, float):
        return exactly(above if x > 0 else below)
    if PRIMITIVES[op].singular and x < 0:
        return math.nan
    if x.is_zero():
        return exactly(at_zero)
    return _checked(ON_BALLS[op](x))


def power(x: Real, y: Real) -> Real:
    """x^0 = 1^y = 1 always. A negative power of 0, and a fractional power of a negative number, are undefined."""
    trivial = some((equal(y, arb(0)), equal(x, arb(1))))
    if trivial:
        return arb(1)
    if x is None or y is None:
        return None
    if isinstance(x, arb) and isinstance(y, arb):
        return _finite_power(x, y)
    if _undefined(x) or _undefined(y):
        return None if trivial is None else math.nan
    return _infinite_power(x, y)


def _finite_power(x: arb, y: arb) -> Real:
    if y == 2:
        return x * x
    if x.is_zero():
        return arb(0) if y > 0 else math.nan if y < 0 else None
    if y.is_integer():
        return _checked(x**y)
    if x > 0:
        return _checked(positive_power(x, y))
    return math.nan if x < 0 and not y.contains_integer() else None


def _infinite_power(x: arb | float, y: arb | float) -> Real:
    """The limits of IEEE 754 §9.2.1. They depend only on the order of |x| and 1, and on the sign and parity of y."""
    if isinstance(x, arb):
        excess = _sign(abs(x) - 1)
        return None if excess is None else exactly(rounded_power(FLOAT64, 1 + excess / 2, float(y)))
    sign = _sign(y)
    if sign is None or sign < 0:
        return None if sign is None else arb(0)
    if x > 0 or isinstance(y, float) or not ((y + 1) / 2).contains_integer():
        return math.inf
    return -math.inf if ((y + 1) / 2).is_integer() else None


def truncated(x: Real) -> int | None:
    """The whole part, if there is one that is not too long. Truncation is monotone, so the ends of the ball decide."""
    if not (isinstance(x, arb) and abs(x) < arb(2) ** LONGEST_INTEGER):
        return None
    low, high = ((end.floor() if end > 0 else end.ceil()).unique_fmpz() for end in (x.lower(), x.upper()))
    return int(low) if low is not None and high is not None and low == high else None


def is_first_maximum(row: Sequence[Real], index: int) -> Answer:
    """For a row that has no undefined value."""
    earlier = [less(x, row[index]) for x in row[:index]]
    later = [negation(less(row[index], x)) for x in row[index + 1 :]]
    return every(earlier + later)


def argmax(row: Sequence[Real]) -> int | None:
    """An undefined value counts as the greatest."""
    best = 0
    for index, x in enumerate(row):
        if x is None or _undefined(x):
            return None if x is None else index
        if less(row[best], x):
            best = index
    return best if is_first_maximum(row, best) else None
