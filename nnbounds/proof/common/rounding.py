"""Rounding to nearest-even and the fused multiply-add. Values of every format are held in float64 arrays.

This trusts the machine's float64 arithmetic, and its conversion to float32, to follow IEEE 754.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.semantics.formats import FLOAT32, FLOAT64, Format


def require_ieee() -> None:
    """Another library may have left this thread flushing subnormals, or rounding in another direction."""
    tiny = np.array([1, 3], np.int64).view(np.float64)
    ones = np.array([1.0, -1.0])
    with np.errstate(all="ignore"):
        gradual = (tiny + tiny).view(np.int64).tolist() == [2, 6]
    if not (gradual and np.array_equal(ones + ones * 2.0**-60, ones) and np.array_equal(ones - ones * 2.0**-60, ones)):
        raise UsageError("another library has changed how this thread rounds floats: check in a fresh process")


def on_grid(x: np.ndarray, format: Format, whole: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Rounded by `whole` to the format's precision, with no overflow. The scalings to and from integers are exact."""
    last_place = np.maximum(np.frexp(x)[1], format.min_exponent + 1) - format.precision
    return np.asarray(np.ldexp(whole(np.ldexp(x, -last_place)), last_place))


def rounded(x: np.ndarray, format: Format) -> np.ndarray:
    if format == FLOAT64:
        return np.asarray(x)
    with np.errstate(all="ignore"):
        if format == FLOAT32:
            return np.asarray(x).astype(np.float32).astype(np.float64)
        nearest = on_grid(x, format, np.rint)
        return np.where(np.abs(nearest) > format.largest, np.copysign(format.overflowed, x), nearest)


def clamped(x: np.ndarray, format: Format) -> np.ndarray:
    """With each finite magnitude but 0 taken into the format's range."""
    size = np.minimum(np.maximum(np.abs(x), format.smallest_subnormal), format.largest)
    return np.where((x == 0) | ~np.isfinite(x), x, np.copysign(size, x))


def rounded_dyadic(mantissa: int, exponent: int, format: Format) -> float:
    """mantissa × 2^exponent, rounded in integer arithmetic."""
    size, sign = abs(mantissa), -1.0 if mantissa < 0 else 1.0
    last_place = max(size.bit_length() + exponent, format.min_exponent + 1) - format.precision
    dropped = last_place - exponent
    if not size or dropped > size.bit_length():
        return sign * 0.0
    if dropped > 0:
        kept, rest = divmod(size, 1 << dropped)
        half = 1 << (dropped - 1)
        size, exponent = kept + (rest > half or (rest == half and kept % 2 == 1)), last_place
    if size.bit_length() + exponent > format.max_exponent + 1 or math.ldexp(size, exponent) > format.largest:
        return sign * math.inf
    return sign * math.ldexp(size, exponent)


def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray, format: Format) -> np.ndarray:
    """a × b + c with one rounding. The operands are values of the format, and broadcast.

    In a narrower format the product is exact in float64. The sum is rounded to odd, and rounding that again to at
    least two bits fewer gives the nearest value (Boldo and Melquiond, "Emulation of FMA", 2008).
    """
    with np.errstate(all="ignore"):
        if format == FLOAT64:
            return _fused_float64(*np.broadcast_arrays(a, b, c))
        return rounded(_sum_to_odd(a * b, c), format)


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum and its exact error (Knuth), if nothing overflows."""
    total = np.asarray(a + b)
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum if it is exact, and else its neighbour whose last bit is 1: truncate, and then set that bit."""
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0  # false where the sum is not finite, since the error is then NaN
    went_outward = inexact & (np.signbit(error) != np.signbit(total))
    return np.asarray((total.view(np.int64) - went_outward) | inexact).view(np.float64)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two parts of 26 bits that sum to x (Veltkamp)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _moderate(x: np.ndarray) -> np.ndarray:
    return (np.abs(x) > 2.0**-400) & (np.abs(x) < 2.0**400)


def _fused_float64(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The same paper's algorithm, on Dekker's exact product. It needs no step to overflow or underflow, which holds
    for moderate operands. Others are multiplied and added as rationals."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = _two_sum(c, product)
    emulated = total + _sum_to_odd(total_error, product_error)
    regular = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(regular, np.where(np.isfinite(c), emulated, c), total)
    extreme = regular & np.isfinite(c) & ~(_moderate(a) & _moderate(b) & (_moderate(c) | (c == 0)))
    if extreme.any():
        result[extreme] = list(map(_fused_exactly, a[extreme], b[extreme], c[extreme]))
    return result


def _fused_exactly(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return rounded_dyadic(exact.numerator, 1 - exact.denominator.bit_length(), FLOAT64)
