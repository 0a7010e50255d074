"""IEEE 754 operations by their definition: compute exactly, then round once to nearest-even.

Operands and results are Python floats, which hold every value of every format. The hardware's arithmetic
only ever supplies a zero, an infinity or a NaN.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

from nnbounds.arith.rational.functions import ENCLOSURES, literal, power
from nnbounds.arith.rational.interval import RationalInterval, Real, Special, exponent_of, from_float, power_of_two
from nnbounds.semantics.formats import Format

_SPECIAL_FLOATS = {
    Special.POSITIVE_INFINITY: math.inf,
    Special.NEGATIVE_INFINITY: -math.inf,
    Special.UNDEFINED: math.nan,
}


def round_to_format(value: Fraction, format: Format) -> float:
    """The nearest value of the format, ties to even (IEEE 754 §4.3.1). Underflow keeps the sign."""
    if not value:
        return 0.0
    quantum = max(exponent_of(value), format.min_exponent) + 1 - format.precision
    significand = round(abs(value) / power_of_two(quantum))
    overflows = significand.bit_length() + quantum > format.max_exponent and (
        significand * power_of_two(quantum) > format.largest
    )
    magnitude = format.overflowed if overflows else math.ldexp(significand, quantum)
    return -magnitude if value < 0 else magnitude


def _is_regular(x: float) -> bool:
    return math.isfinite(x) and x != 0


def convert(format: Format, x: float) -> float:
    """A float or an integer of any size, rounded once."""
    if math.isinf(x):
        return math.copysign(format.overflowed, x)
    return round_to_format(Fraction(x), format) if _is_regular(x) else float(x)


def convert_clamped(format: Format, x: float) -> float:
    """Like `convert`, but a finite nonzero value stays finite and nonzero."""
    if not _is_regular(x):
        return float(x)
    return math.copysign(convert(format, min(max(abs(x), format.smallest_subnormal), format.largest)), x)


def fused_multiply_add(format: Format, a: float, b: float, c: float) -> float:
    """a × b + c. Terms that cancel exactly give +0 (§6.3)."""
    if not (_is_regular(a) and _is_regular(b)):
        return convert(format, c if a * b == 0 and c != 0 else a * b + c)
    return round_to_format(Fraction(a) * Fraction(b) + Fraction(c), format) if math.isfinite(c) else c


def add(format: Format, a: float, b: float) -> float:
    return fused_multiply_add(format, a, 1.0, b)


def subtract(format: Format, a: float, b: float) -> float:
    return add(format, a, -b)


def multiply(format: Format, a: float, b: float) -> float:
    """Adding −0 changes nothing, not even the sign of a zero."""
    return fused_multiply_add(format, a, b, -0.0)


def divide(format: Format, a: float, b: float) -> float:
    if _is_regular(a) and _is_regular(b):
        return round_to_format(Fraction(a) / Fraction(b), format)
    return a * math.copysign(math.inf, b) if b == 0 else a / b


def floor(x: float) -> float:
    return float(math.floor(x)) if _is_regular(x) else x


def maximum(a: float, b: float) -> float:
    """`maximum` of IEEE 754-2019 §9.6: NaN propagates, and −0 < +0."""
    if math.isnan(a) or math.isnan(b):
        return math.nan
    return max(a, b, key=lambda x: (x, math.copysign(1, x)))


def minimum(a: float, b: float) -> float:
    return -maximum(-a, -b)


def _ziv(enclose: Callable[[int], Real], format: Format) -> float:
    """Double the precision until both ends round alike. Rounding is monotone, so the value does too.

    This ends unless the value is a rounding boundary that no enclosure hits exactly. A boundary is a
    short rational, and the enclosures give those as points.
    """
    bits = 2 * format.precision
    while True:
        value = enclose(bits)
        if isinstance(value, RationalInterval):
            rounded = round_to_format(value.lower, format)
            if rounded.hex() == round_to_format(value.upper, format).hex():
                return rounded
        elif value is not Special.UNKNOWN:
            return _SPECIAL_FLOATS[value]
        bits *= 2


def _power(format: Format, x: float, y: float) -> float:
    """C99's pow (F.9.4.4): the real power, but for the signs of zeros and the pole at 0."""
    if math.copysign(1, x) < 0 and math.isfinite(y) and y == math.floor(y):
        magnitude = _power(format, -x, y)
        return -magnitude if int(y) % 2 and not math.isnan(magnitude) else magnitude
    if x == 0 and y < 0:
        return math.inf
    # The estimate is rough, but the margin is a factor of two in the exponent.
    if 0 < x < math.inf and y * math.log2(x) > 2 * (format.max_exponent + 1):
        return math.inf
    return _ziv(partial(power, from_float(x), from_float(y)), format)


def correctly_rounded(op: str, format: Format, *operands: float) -> float:
    """One of the IR's `FUNCTIONS`, or "pow", with the special cases of IEEE 754 §9.2.1."""
    if op == "pow":
        return _power(format, *map(float, operands))
    (x,) = map(float, operands)
    if op == "exp" and x > format.max_exponent + 1:
        return math.inf
    result = _ziv(partial(ENCLOSURES[op], from_float(x)), format)
    return x if x == result == 0 else result  # a function that takes 0 to 0 keeps its sign


def rounded_literal(name: str, format: Format) -> float:
    return _ziv(partial(literal, name), format)
