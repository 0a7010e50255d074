"""Writing numbers and formulas as SMT-LIB terms."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nnbounds.semantics.formats import FLOAT32, FORMATS, Format, is_narrow

MINUS_INFINITY, FINITE, PLUS_INFINITY, UNDEFINED, ANYTHING = -1, 0, 1, 2, 3
"""The kinds, as in rules.smt2."""


class Enclosure(NamedTuple):
    """If the kind is FINITE, lo ≤ scale × value ≤ hi. It is written as three arguments."""

    kind: int
    lo: int = 0
    hi: int = 0

    def __str__(self) -> str:
        return f"{real(self.kind)} {real(self.lo)} {real(self.hi)}"


def integer(n: int) -> str:
    return str(int(n)) if n >= 0 else f"(- {-int(n)})"


def real(n: int) -> str:
    return f"{int(n)}.0" if n >= 0 else f"(- {-int(n)}.0)"


def rational(x: Fraction | float) -> str:
    above, below = x.as_integer_ratio()
    return f"(/ {real(above)} {real(below)})"


def boolean(holds: object) -> str:
    return "true" if holds else "false"


def widths(format: Format) -> str:
    """The bits of the exponent and of the significand. A format of 8 bits or fewer is held in float32's sort."""
    format = FLOAT32 if is_narrow(format.dtype) else format
    return f"{8 * format.dtype.itemsize - format.precision} {format.precision}"


def float_sort(format: Format) -> str:
    return f"(_ FloatingPoint {widths(format)})"


def float_literal(x: float, format: Format) -> str:
    return str(literals(np.array(x), format.dtype).item())


def literals(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An array of terms. A float is given by its bits, and a boolean is the integer 0 or 1."""
    if dtype not in FORMATS:
        return objects(map(integer, np.ravel(values).tolist()), np.shape(values))
    dtype = FLOAT32.dtype if is_narrow(dtype) else dtype
    with np.errstate(all="ignore"):
        patterns = np.ravel(values).astype(dtype).view(f"u{dtype.itemsize}").tolist()
    convert, digits = f"(_ to_fp {widths(FORMATS[dtype])})", 2 * dtype.itemsize
    return objects((f"({convert} #x{pattern:0{digits}x})" for pattern in patterns), np.shape(values))


def objects(items: Iterable[object], shape: tuple[int, ...]) -> np.ndarray:
    """An array that has these items as its elements, even if they are tuples."""
    return np.fromiter(items, object).reshape(shape)


def _joined(operator: str, neutral: str, terms: Iterable[str]) -> str:
    listed = list(terms)
    if len(listed) < 2:
        return listed[0] if listed else neutral
    return f"({operator} {' '.join(listed)})"


def all_of(terms: Iterable[str]) -> str:
    return _joined("and", "true", terms)


def any_of(terms: Iterable[str]) -> str:
    return _joined("or", "false", terms)


def total(terms: Iterable[str], zero: str = "0") -> str:
    return _joined("+", zero, terms)


def largest(terms: list[str]) -> str:
    """Of reals that are not negative."""
    if len(terms) < 2:
        return terms[0] if terms else "0.0"
    middle = len(terms) // 2
    return f"(larger {largest(terms[:middle])} {largest(terms[middle:])})"


def first_maximum(row: list[str], index: int, before: str, never_before: str) -> str:
    """That `index` is the argmax. The two relations are templates, with a {} for each of two entries."""
    if not 0 <= index < len(row):
        return "false"
    earlier = (before.format(other, row[index]) for other in row[:index])
    later = (never_before.format(row[index], other) for other in row[index + 1 :])
    return all_of([*earlier, *later])
