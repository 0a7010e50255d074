"""Elementary functions as chains of checked steps: each Taylor term is a witness, and so is the remainder."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import count

from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import ANYTHING, FINITE, MINUS_INFINITY, PLUS_INFINITY, UNDEFINED, Enclosure, real

_ANY, _UNDEFINED, _INFINITY = Enclosure(ANYTHING), Enclosure(UNDEFINED), Enclosure(PLUS_INFINITY)
_ZERO = Enclosure(FINITE, 0, 0)
_LARGEST_EXPONENT = 4096
"""Beyond e to this power, nothing is said of a real value."""
_OVERFLOWS = 1024
"""e to this power rounds to infinity in every format."""

Ratio = Callable[[int], tuple[int, int]]


def _size(x: Enclosure) -> int:
    return max(-x.lo, x.hi)


def _series(t: Tape, term: Enclosure, z: Enclosure, ratio: Ratio, ceiling: Ratio | None = None) -> Enclosure:
    """The sum from `term`, where term k + 1 is term k × z × ratio(k).

    No ratio from k on exceeds ceiling(k), which by default is ratio(k). Once |z| × ceiling(k) ≤ 1/2 the terms
    at least halve, so all that remain sum to at most twice the size of term k.
    """
    total = _ZERO
    for k in count():
        if term.kind != FINITE or z.kind != FINITE or k > 2 * t.bits + 64:
            break
        above, below = (ceiling or ratio)(k)
        if _size(term) <= 4 and 2 * above * _size(z) <= below * t.scale:
            largest = f"(larger (size {real(z.lo)}) (size {real(z.hi)}))"
            t.require(f"(<= (* 2.0 {real(above)} {largest}) (* {real(below)} {t.scale_term}))")
            return t.blur(total, term)
        total = t.add(total, term)
        term = t.times(t.mul(term, z), *ratio(k))
    return _ANY


def _pi(t: Tape) -> Enclosure:
    """π = 2 Σ k!/(2k + 1)!!."""
    return _series(t, t.exactly(2), t.exactly(1), lambda k: (k + 1, 2 * k + 3), lambda k: (1, 2))


def _exp(t: Tape, x: Enclosure) -> Enclosure:
    """e^x = (Σ r^k/k!)^(2^n) for r = x/2^n. If x ≤ −bits, then 0 < e^x ≤ 2^x is at most one unit."""
    if x.kind != FINITE:
        return _ZERO if x.kind == MINUS_INFINITY else x
    if x.hi <= -t.bits * t.scale:
        return Enclosure(FINITE, 0, 1)
    if x.hi > _LARGEST_EXPONENT * t.scale or x.hi - x.lo > t.scale:
        return _ANY
    halvings = max(0, _size(x).bit_length() - t.bits + math.isqrt(t.bits) // 2)
    result = _series(t, t.exactly(1), t.times(x, 1, 1 << halvings), lambda k: (1, k + 1))
    for _ in range(halvings):
        result = t.mul(result, result)
    return result


def _log_near_one(t: Tape, x: Enclosure) -> Enclosure:
    """log x = 2 atanh z = 2 Σ z^(2k + 1)/(2k + 1) for z = (x − 1)/(x + 1)."""
    z = t.div(t.add(x, t.exactly(-1)), t.add(x, t.exactly(1)))
    return t.times(_series(t, z, t.mul(z, z), lambda k: (2 * k + 1, 2 * k + 3), lambda k: (1, 1)), 2)


def _log(t: Tape, x: Enclosure) -> Enclosure:
    """log x = log(x/2^n) + n log 2."""
    if x.kind != FINITE:
        return _UNDEFINED if x.kind == MINUS_INFINITY else x
    if x == _ZERO:
        return Enclosure(MINUS_INFINITY)
    if x.lo <= 0 or x.hi > 2 * x.lo:
        return _UNDEFINED if x.hi < 0 else _ANY
    n = (3 * x.hi // 2).bit_length() - 1 - t.bits
    reduced = _log_near_one(t, t.times(x, 1 << max(-n, 0), 1 << max(n, 0)))
    return t.add(reduced, t.mul(t.exactly(n), _log_near_one(t, t.exactly(2)))) if n else reduced


def _sigmoid(t: Tape, x: Enclosure) -> Enclosure:
    """1/(1 + e^−x), which is also 1 − 1/(1 + e^x)."""
    one = t.exactly(1)
    if x.kind == MINUS_INFINITY or x.hi < 0:
        return t.sub(one, t.div(one, t.add(one, _exp(t, x))))
    return t.div(one, t.add(one, _exp(t, t.neg(x))))


def _tanh(t: Tape, x: Enclosure) -> Enclosure:
    """2 sigmoid(2x) − 1."""
    return t.add(t.times(_sigmoid(t, t.times(x, 2)), 2), t.exactly(-1))


def _by_slope(t: Tape, x: Enclosure, extra: int, function: Callable[[Tape, Enclosure], Enclosure]) -> Enclosure:
    """|f(x) − f(lo)| ≤ 2 (hi − lo) if f has a slope under 2. f(lo) is found with at least `extra` more bits."""
    extra = 64 * (extra // 64 + 1)
    lowest = Enclosure(FINITE, x.lo, x.lo)
    at_lowest = function(t.at(t.bits + extra), t.times(lowest, 1 << extra))
    return t.blur(t.times(at_lowest, 1, 1 << extra), t.sub(x, lowest))


def _erf_series(t: Tape, x: Enclosure) -> Enclosure:
    """erf x = (2/√π) Σ (−1)^k x^(2k + 1)/(k! (2k + 1))."""
    z = t.neg(t.mul(x, x))
    total = _series(t, x, z, lambda k: (2 * k + 1, (k + 1) * (2 * k + 3)), lambda k: (1, k + 1))
    return t.div(t.times(total, 2), t.sqrt(_pi(t)))


def _erf(t: Tape, x: Enclosure) -> Enclosure:
    """It is odd. If x ≥ √bits, then 0 < 1 − erf x ≤ e^(−x²) is at most one unit."""
    if x.kind != FINITE:
        return t.exactly(x.kind) if x.kind in (MINUS_INFINITY, PLUS_INFINITY) else x
    if x.hi < 0:
        return t.neg(_erf(t, t.neg(x)))
    if x.lo > 0 and x.lo**2 >= t.bits * t.scale**2:
        return Enclosure(FINITE, t.scale - 1, t.scale)
    if x.hi - x.lo > t.scale:
        return Enclosure(FINITE, -t.scale, t.scale)
    return _by_slope(t, x, 3 * x.lo**2 // (2 * t.scale**2), _erf_series)


def _wave_series(odd: int, t: Tape, x: Enclosure) -> Enclosure:
    """Σ (−1)^k r^(2k + odd)/(2k + odd)!, where r is x less a whole number of turns."""
    if _size(x) > 4 * t.scale:
        turn = t.times(_pi(t), 2)
        x = t.sub(x, t.mul(t.exactly(round(Fraction(x.lo, turn.lo))), turn))
    first = x if odd else t.exactly(1)
    return _series(t, first, t.neg(t.mul(x, x)), lambda k: (1, (2 * k + odd + 1) * (2 * k + odd + 2)))


def _wave(odd: int, t: Tape, x: Enclosure) -> Enclosure:
    """The sine if `odd` is 1, and the cosine if it is 0."""
    if x.kind != FINITE:
        return _ANY if x.kind == ANYTHING else _UNDEFINED
    if _size(x) >> t.bits > 1 << _LARGEST_EXPONENT:
        return Enclosure(FINITE, -t.scale, t.scale)
    return _by_slope(t, x, (_size(x) >> t.bits).bit_length(), partial(_wave_series, odd))


def whole(t: Tape, x: Enclosure) -> int | None:
    """The integer that x certainly is, if any."""
    return x.lo // t.scale if x.kind == FINITE and x.lo == x.hi and x.lo % t.scale == 0 else None


def _whole_power(t: Tape, x: Enclosure, n: int) -> Enclosure:
    """By squaring, for n ≥ 1."""
    if n == 1:
        return x
    half = t.abs(_whole_power(t, x, n // 2))
    square = t.mul(half, half)
    return t.mul(square, x) if n % 2 else square


def power(t: Tape, x: Enclosure, y: Enclosure, to_round: bool = False) -> Enclosure:
    """x^0 = 1^y = 1, whatever the other operand. Otherwise |x|^y = e^(y log |x|), at zeros and infinities too.

    With finite operands, a negative power of 0 and a fractional power of a negative number are undefined.
    With `to_round`, a value that overflows every format may be replaced by another that does.
    """
    one, n = t.exactly(1), whole(t, y)
    if x == one or y == _ZERO:
        return one
    if ANYTHING in (x.kind, y.kind):
        return _ANY
    if UNDEFINED in (x.kind, y.kind):
        may_be_one = x.lo <= t.scale <= x.hi if x.kind == FINITE else y.kind == FINITE and y.lo <= 0 <= y.hi
        return _ANY if may_be_one else _UNDEFINED
    if x.kind == y.kind == FINITE:
        if x == _ZERO and y.lo <= 0:
            return _UNDEFINED if y.hi < 0 else _ANY
        if n is not None and abs(n) * (abs(_size(x).bit_length() - t.bits) + 1) <= _LARGEST_EXPONENT:
            return _whole_power(t, x if n > 0 else t.div(one, x), abs(n))
        if 2 * y.lo == 2 * y.hi == t.scale:
            return t.sqrt(x)
    negative = x.kind == MINUS_INFINITY or (x.kind == FINITE and x.lo < 0)
    if negative and y.kind == FINITE and n is None:
        if -(-y.lo // t.scale) * t.scale <= y.hi:  # y may be whole
            return _ANY
        if x.kind == FINITE:
            return _UNDEFINED if x.hi < 0 else _ANY
    magnitude = _positive_power(t, t.abs(x), y, to_round)
    if negative and n is not None and n % 2:
        return t.neg(magnitude) if x.kind == MINUS_INFINITY or x.hi < 0 else _ANY
    return magnitude


def _positive_power(t: Tape, x: Enclosure, y: Enclosure, to_round: bool) -> Enclosure:
    if x == t.exactly(1):
        return x
    exponent = t.mul(y, _log(t, x))
    return _exp_to_round(t, exponent) if to_round else _exp(t, exponent)


def _exp_to_round(t: Tape, x: Enclosure) -> Enclosure:
    """Rounds as e^x does."""
    return _INFINITY if x.kind == FINITE and x.lo >= _OVERFLOWS * t.scale else _exp(t, x)


LITERALS: dict[str, Callable[[Tape], Enclosure]] = {
    "sqrt(2)": lambda t: t.sqrt(t.exactly(2)),
    "sqrt(2/pi)": lambda t: t.sqrt(t.div(t.exactly(2), _pi(t))),
    "0.044715": lambda t: t.times(t.exactly(1), 44715, 10**6),
}

FUNCTIONS: dict[str, Callable[..., Enclosure]] = {
    "sqrt": Tape.sqrt,
    "exp": _exp,
    "log": _log,
    "erf": _erf,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "sin": partial(_wave, 1),
    "cos": partial(_wave, 0),
    "pow": power,
}

TO_ROUND: dict[str, Callable[..., Enclosure]] = {
    **FUNCTIONS,
    "exp": _exp_to_round,
    "pow": partial(power, to_round=True),
}
"""Each encloses a value that rounds as the function's does."""
