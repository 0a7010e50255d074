"""Matrix products of floats with no rounding at all, fast enough for a model's weights."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

_ENTRIES_AT_ONCE = 1 << 17


def _digits(x: np.ndarray, bits: int) -> Iterator[tuple[np.ndarray, int]]:
    """Arrays of integers under 2^bits, with exponents, that add up to x. Each subtraction drops leading bits only."""
    while largest := x.max(initial=0):
        exponent = math.frexp(largest)[1] - bits
        digits = np.floor(np.ldexp(x, -exponent))
        x = x - np.ldexp(digits, exponent)
        yield digits, exponent


def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b as fractions, for finite entries that are not negative.

    Every partial sum of a product of digits is an integer under 2^53, so float64 gives it exactly in any order.
    """
    bits = (53 - a.shape[-1].bit_length()) // 2
    result = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), object)
    left = list(_digits(a, bits))
    step = max(_ENTRIES_AT_ONCE * b.shape[-1] // max(b.size, 1), 1)
    for start in range(0, b.shape[-1] if left else 0, step):
        right = _digits(np.ascontiguousarray(b[..., start : start + step]), bits)
        parts = [(x @ y, own + other) for y, other in right for x, own in left]
        if parts:
            lowest = min(exponent for _, exponent in parts)
            total = sum(part.astype(np.int64).astype(object) << (exponent - lowest) for part, exponent in parts)
            result[..., start : start + step] = total * np.array(Fraction(2) ** lowest, object)
    return result


def root_above(x: Fraction) -> Fraction:
    """Within 2^-80 of the root. It is a hint: the solver checks that its square is at least x."""
    places = max(80 + (x.denominator.bit_length() - x.numerator.bit_length()) // 2, 0)
    return Fraction(math.isqrt(math.ceil(x * 4**places)) + 1, 2**places) if x else x
