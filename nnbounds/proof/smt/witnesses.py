"""Proposing the results of steps on enclosures. Nothing here is trusted: Z3 checks every proposal.

Each function takes the arguments of the rule of the same name in rules.smt2, less the result.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from nnbounds.proof.common.exact import LONGEST_INTEGER
from nnbounds.proof.common.rounding import rounded_dyadic
from nnbounds.proof.smt.terms import ANYTHING, FINITE, MINUS_INFINITY, PLUS_INFINITY, UNDEFINED, Enclosure
from nnbounds.semantics.formats import Format

_INFINITE = (MINUS_INFINITY, PLUS_INFINITY)
_ANY, _UNDEFINED = Enclosure(ANYTHING), Enclosure(UNDEFINED)


def _outward(lo: int, hi: int, divisor: int) -> Enclosure:
    return Enclosure(FINITE, lo // divisor, -(-hi // divisor))


def _sign(a: Enclosure) -> int | None:
    if a.kind != FINITE:
        return a.kind
    return 1 if a.lo > 0 else -1 if a.hi < 0 else 0 if a.lo == a.hi else None


def _not_a_number(a: Enclosure, b: Enclosure) -> Enclosure | None:
    kind = max(a.kind, b.kind)
    return Enclosure(kind) if kind >= UNDEFINED else None


def _read(scale: int, x: float) -> Enclosure:
    if not math.isfinite(x):
        return _UNDEFINED if math.isnan(x) else Enclosure(PLUS_INFINITY if x > 0 else MINUS_INFINITY)
    above, below = x.as_integer_ratio()
    return _outward(above * scale, above * scale, below)


def _neg(a: Enclosure) -> Enclosure:
    return Enclosure(-a.kind if a.kind in _INFINITE else a.kind, -a.hi, -a.lo)


def _add(a: Enclosure, b: Enclosure) -> Enclosure:
    if a.kind == b.kind == FINITE:
        return Enclosure(FINITE, a.lo + b.lo, a.hi + b.hi)
    return _not_a_number(a, b) or (_UNDEFINED if a.kind == -b.kind else Enclosure(a.kind or b.kind))


def _mul(scale: int, a: Enclosure, b: Enclosure) -> Enclosure:
    if a.kind == b.kind == FINITE:
        corners = (a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi)
        return _outward(min(corners), max(corners), scale)
    left, right = _sign(a), _sign(b)
    return _not_a_number(a, b) or (_ANY if left is None or right is None else Enclosure(left * right or UNDEFINED))


def _div(scale: int, a: Enclosure, b: Enclosure) -> Enclosure:
    sign = _sign(b)
    if sign is None:
        return _ANY
    if result := _not_a_number(a, b):
        return result
    if sign == 0 or (a.kind and b.kind):
        return _UNDEFINED
    if a.kind or b.kind:
        return Enclosure(a.kind * sign)
    corners = [_outward(scale * x, scale * x, y) for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return Enclosure(FINITE, min(c.lo for c in corners), max(c.hi for c in corners))


def _scale(above: int, below: int, a: Enclosure) -> Enclosure:
    return _outward(above * a.lo, above * a.hi, below) if a.kind == FINITE else a


def _sqrt(scale: int, a: Enclosure) -> Enclosure:
    if _sign(a) == -1:
        return _UNDEFINED
    if a.kind != FINITE or a.lo < 0:
        return a if a.kind else _ANY
    return Enclosure(FINITE, math.isqrt(scale * a.lo), math.isqrt(scale * a.hi - 1) + 1 if a.hi else 0)


def _max(a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(a.kind, max(a.lo, b.lo), max(a.hi, b.hi)) if a.kind == b.kind else max(a, b)


def _hull(a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(a.kind, min(a.lo, b.lo), max(a.hi, b.hi)) if a.kind == b.kind else _ANY


def _blur(a: Enclosure, b: Enclosure) -> Enclosure:
    reach = 2 * max(abs(b.lo), abs(b.hi))
    return Enclosure(FINITE, a.lo - reach, a.hi + reach) if a.kind == b.kind == FINITE else _ANY


def _floor(scale: int, a: Enclosure) -> Enclosure:
    return Enclosure(a.kind, a.lo // scale * scale, a.hi // scale * scale)


def _dot(scale: int, centre: int, radius: int) -> Enclosure:
    return _outward(centre - radius, centre + radius, scale)


def extent(vector: Sequence[Enclosure]) -> tuple[int, int]:
    """The sum of the sizes of the lower ends, and the largest width."""
    return sum(abs(x.lo) for x in vector), max((x.hi - x.lo for x in vector), default=0)


ENCLOSURES: dict[str, Callable[..., Enclosure]] = {
    "read": _read,
    "neg": _neg,
    "add": _add,
    "mul": _mul,
    "div": _div,
    "scale": _scale,
    "sqrt": _sqrt,
    "max": _max,
    "hull": _hull,
    "blur": _blur,
    "floor": _floor,
    "dot": _dot,
}


# Decisions. None means that the enclosures do not settle it.


def _before(a: Enclosure, b: Enclosure) -> bool | None:
    if ANYTHING in (a.kind, b.kind):
        return None
    if a.kind or b.kind:
        return a.kind < b.kind
    return True if a.hi < b.lo else False if a.lo >= b.hi else None


def less(a: Enclosure, b: Enclosure) -> bool | None:
    return _before(a, b) and b.kind != UNDEFINED


def equal(a: Enclosure, b: Enclosure) -> bool | None:
    either_way = (_before(a, b), _before(b, a))
    if True in either_way:
        return False
    return None if None in either_way else a.kind != UNDEFINED


def argmax(row: Sequence[Enclosure]) -> int | None:
    best = max(range(len(row)), key=lambda index: row[index][:2])
    beats_earlier = all(_before(other, row[best]) for other in row[:best])
    return best if beats_earlier and all(_before(row[best], other) is False for other in row[best + 1 :]) else None


def truncated(scale: int, a: Enclosure) -> int | None:
    lo, hi = (math.trunc(Fraction(end, scale)) for end in (a.lo, a.hi))
    return lo if a.kind == FINITE and lo == hi and lo.bit_length() <= LONGEST_INTEGER else None


def rounds_alike(scale: int, a: Enclosure, format: Format) -> bool:
    """Whether the enclosure is narrow enough to have one nearest float."""
    if a.kind != FINITE:
        return a.kind != ANYTHING
    lower, upper = (rounded_dyadic(end, 1 - scale.bit_length(), format) for end in (a.lo, a.hi))
    return lower.hex() == upper.hex()
