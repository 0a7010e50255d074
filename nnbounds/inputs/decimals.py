"""Numbers that are written as text, kept as written until their type is known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from nnbounds.errors import InputError
from nnbounds.semantics.formats import FORMATS, Format, integer_limits

NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,9})?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Decimals:
    texts: list[str]
    """In row-major order. Each matches NUMBER."""
    shape: tuple[int, ...]

    def to(self, dtype: np.dtype, owner: str) -> tuple[np.ndarray, bool]:
        """The array, and whether any number had to be rounded. Only floats are ever rounded."""
        if dtype not in FORMATS:
            return np.array([_integer(text, dtype, owner) for text in self.texts], dtype).reshape(self.shape), False
        values = nearest(self.texts, FORMATS[dtype])
        for index in np.flatnonzero(np.abs(values) > FORMATS[dtype].largest):
            if Decimal(self.texts[index]).is_finite():
                raise InputError(f"{owner} holds {self.texts[index][:40]}, which is too large for {dtype}")
        pairs = zip(self.texts, values.tolist(), strict=True)
        rounded = any(value == value and Decimal(text) != Decimal(value) for text, value in pairs)
        return values.astype(dtype).reshape(self.shape), rounded


def _integer(text: str, dtype: np.dtype, owner: str) -> int:
    low, high = integer_limits(dtype)
    number = Decimal(text)
    if not (number.is_finite() and low <= number <= high and number == int(number)):
        raise InputError(f"{owner} holds {text[:40]}, but must hold integers of type {dtype}")
    return int(number)


def nearest(texts: list[str], format: Format) -> np.ndarray:
    return nearest_to(np.array([float(text) for text in texts], np.float64), format, texts)


def nearest_to(doubles: np.ndarray, format: Format, texts: Sequence[str] = ()) -> np.ndarray:
    """Each float64, or the text that it was read from, rounded to nearest-even in `format`, with no largest exponent.

    `float` rounds correctly and monotonically, and the midpoints of a narrower format are float64 values. So the
    float64 is on the same side of each midpoint as the number, unless it is a midpoint: then the text decides.
    """
    last_place = np.maximum(np.frexp(doubles)[1] - 1, format.min_exponent) - (format.precision - 1)
    with np.errstate(all="ignore"):
        scaled = np.ldexp(doubles, -last_place)
        whole = np.rint(scaled)
        for index in np.flatnonzero(np.abs(scaled - whole) == 0.5) if texts else ():
            number, midpoint = Decimal(texts[int(index)]), Decimal(float(doubles[index]))
            if number != midpoint:
                whole[index] = np.ceil(scaled[index]) if number > midpoint else np.floor(scaled[index])
        return np.asarray(np.ldexp(whole, last_place))
