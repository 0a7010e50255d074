"""Symbolic sizes: integer polynomials over named dimensions.

They let a model be checked and printed before its inputs are known. Nothing runs on them: a model is
imported again with concrete sizes first, and whatever they left open is checked then.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from numbers import Integral

Monomial = tuple[str, ...]

_LONGEST_FORMULA = 500


class NeedsSizes(Exception):
    """The question has no answer until the named dimensions have sizes."""


@dataclass(frozen=True)
class Symbolic:
    """A polynomial that is not constant. Its variables stand for integers that are not negative."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        total = Counter(dict(self.terms))
        total.update(dict(_terms(other)))
        return _polynomial(total)

    def __mul__(self, other: Dim) -> Dim:
        total: Counter[Monomial] = Counter()
        for left, a in self.terms:
            for right, b in _terms(other):
                total[tuple(sorted(left + right))] += a * b
        return _polynomial(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __lt__(self, other: Dim) -> bool:
        return not _decide_nonnegative(self - other)

    def __ge__(self, other: Dim) -> bool:
        return _decide_nonnegative(self - other)

    def __gt__(self, other: Dim) -> bool:
        return not _decide_nonnegative(other - self)

    def __le__(self, other: Dim) -> bool:
        return _decide_nonnegative(other - self)

    def __index__(self) -> int:
        raise NeedsSizes(str(self))

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in reversed(self.terms):
            parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            text += ("-" if factor < 0 else "+") + "*".join([*parts, *monomial])
        return text.removeprefix("+")


Dim = int | Symbolic
Shape = tuple[Dim, ...]


def symbol(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


def may_equal(a: Dim, b: Dim) -> bool:
    """False only if the sizes differ whatever the variables are."""
    if isinstance(a, int) and isinstance(b, int):  # by far the most usual
        return a == b
    return not (_nonnegative(a - b - 1) or _nonnegative(b - a - 1))


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes. Where that is open it is a new variable, so neither may be negative."""
    if _nonnegative(b - a):
        return a
    if _nonnegative(a - b):
        return b
    if not (_nonnegative(a) and _nonnegative(b)):
        raise NeedsSizes(f"the smaller of {a} and {b}")
    return _opaque("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two sizes. Where that is open it is a new variable, so one must not be negative."""
    if _nonnegative(a - b):
        return a
    if _nonnegative(b - a):
        return b
    if not (_nonnegative(a) or _nonnegative(b)):
        raise NeedsSizes(f"the larger of {a} and {b}")
    return _opaque("max", a, b)


def steps_within(span: Dim, step: int) -> Dim:
    """How many of 0, step, 2 × step, ... are below `span`, for a positive step."""
    span = maximum(span, 0)
    whole = span // step
    return whole if whole * step == span else (span + step - 1) // step


def _opaque(function: str, a: Dim, b: Dim) -> Symbolic:
    """A variable for a symmetric function of two sizes."""
    return _derived(f"{function}({','.join(sorted((str(a), str(b))))})")


def _derived(formula: str) -> Symbolic:
    """A variable named by its formula. Along a chain of slices, formulas can double in length each time."""
    if len(formula) > _LONGEST_FORMULA:
        raise NeedsSizes(f"a size with a formula of over {_LONGEST_FORMULA} characters")
    return symbol(formula)


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Symbolic):
        return dim.terms
    if not isinstance(dim, Integral):
        raise NeedsSizes(f"a size combined with {dim!r}")
    return (((), int(dim)),)


def _polynomial(total: Counter[Monomial]) -> Dim:
    terms = tuple(sorted((monomial, factor) for monomial, factor in total.items() if factor))
    return Symbolic(terms) if any(monomial for monomial, _ in terms) else total[()]


def _nonnegative(dim: Dim) -> bool:
    return dim >= 0 if isinstance(dim, int) else all(factor >= 0 for _, factor in _terms(dim))


def _decide_nonnegative(dim: Dim) -> bool:
    if _nonnegative(dim) or _nonnegative(-dim - 1):
        return _nonnegative(dim)
    raise NeedsSizes(f"the sign of {dim}")


def _quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Long division by leading terms where it leaves no remainder, else a new variable."""
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")

    def leading(dim: Dim) -> tuple[Counter[str], int]:
        monomial, factor = min(_terms(dim), key=lambda term: (-len(term[0]), term[0]))
        return Counter(monomial), factor

    below, unit = leading(divisor)
    quotient: Dim = 0
    rest = dividend
    while rest != 0:
        above, factor = leading(rest)
        if below - above or factor % unit:
            if not (_nonnegative(divisor) and _nonnegative(dividend)):
                raise NeedsSizes(f"the sign of ({dividend})/({divisor})")
            return _derived(f"(({dividend})/({divisor}))")
        step = _polynomial(Counter({tuple(sorted((above - below).elements())): factor // unit}))
        quotient, rest = quotient + step, rest - step * divisor
    return quotient
