"""A tensor core's dot product by its definition in semantics/tensor_cores.py, in rationals."""

import math
from collections.abc import Sequence
from fractions import Fraction

from nnbounds.arith.rational.ieee import convert
from nnbounds.arith.rational.interval import exponent_of, power_of_two
from nnbounds.semantics.formats import FLOAT32, Format
from nnbounds.semantics.tensor_cores import TensorCore


def dot(core: TensorCore, row: Sequence[float], column: Sequence[float], total: float = 0.0) -> float:
    pairs = [(_operand(core, x), _operand(core, y)) for x, y in zip(row, column, strict=True)]
    for first in range(0, len(pairs), core.block):
        total = _after_block(core, total, pairs[first : first + core.block])
    return total


def _operand(core: TensorCore, x: float) -> float:
    """No tie lies between a float32 and the next float64 outward, which is itself no tie."""
    return convert(core.format, math.nextafter(x, 2 * x) if core.ties == "away" else x)


def _exponent(x: float | Fraction, format: Format) -> int:
    return max(exponent_of(Fraction(x)), format.min_exponent)


def _truncated(x: Fraction, last_place: int) -> Fraction:
    return math.trunc(x / power_of_two(last_place)) * power_of_two(last_place)


def _after_block(core: TensorCore, total: float, pairs: list[tuple[float, float]]) -> float:
    if special := [term for term in (total, *(x * y for x, y in pairs)) if not math.isfinite(term)]:
        return sum(special)
    terms = [
        (Fraction(x) * Fraction(y), _exponent(x, core.format) + _exponent(y, core.format)) for x, y in pairs if x and y
    ]
    if total:
        terms.append((Fraction(total), _exponent(total, FLOAT32)))
    last_place = max((exponent for _, exponent in terms), default=0) - core.fraction_bits
    exact = sum((_truncated(term, last_place) for term, _ in terms), Fraction(0))
    if not exact:
        return 0.0
    return convert(FLOAT32, float(_truncated(exact, _exponent(exact, FLOAT32) + 1 - FLOAT32.precision)))
