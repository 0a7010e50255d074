"""The tensor of balls, and conversions to and from it. kernels/ball.hpp describes the planes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.native import empty

LIMB_BITS = _kernels.LIMB_BITS
MAX_LIMBS = _kernels.MAX_LIMBS
RADIUS, RADIUS_EXPONENT, SCALE, DIGITS = range(4)
NONE = -(2.0**36)
"""The exponent of zero."""
UNBOUNDED = 2**30
"""The radius exponent of the ball of all reals."""
RANGE = 2**22

NEGATIVE, ZERO, POSITIVE, EITHER = -1, 0, 1, 2


def limbs_for(bits: int) -> int:
    """The leading digit may hold a single bit, so it is not counted."""
    return -(-bits // LIMB_BITS) + 1


@dataclass(frozen=True, eq=False)
class Bounds:
    """Each ball lies in [lower, upper] × 2^exponent, and its midpoint is near middle × 2^exponent."""

    lower: np.ndarray
    middle: np.ndarray
    upper: np.ndarray
    exponent: np.ndarray

    def outward(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends as float64 values."""
        return -scale_upward(-self.lower, self.exponent), scale_upward(self.upper, self.exponent)

    def size_exponent(self) -> np.ndarray:
        """Integers e, as floats, with |x| < 2^e throughout each ball. For zero it is −inf."""
        size = np.maximum(-self.lower, self.upper)
        return np.where(size == 0, -np.inf, np.frexp(size)[1] + self.exponent)

    def sign(self) -> np.ndarray:
        sign = np.full(self.lower.shape, EITHER, np.int8)
        sign[(self.lower == 0) & (self.upper == 0)] = ZERO
        sign[self.lower > 0] = POSITIVE
        sign[self.upper < 0] = NEGATIVE
        return sign


def scale_upward(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """At least x × 2^exponent, for x that is 0 or within 2^±900. Scaling back shows what was lost."""
    if exponent.size and exponent.min() >= -100 and exponent.max() <= 100:  # nothing is lost
        return np.asarray(x * ((exponent.astype(np.int64) + 1023) << 52).view(np.float64))
    shift = np.clip(exponent, -2200, 2200).astype(np.int32)
    with np.errstate(over="ignore", under="ignore"):
        scaled = np.ldexp(x, shift)
        short = np.ldexp(scaled, -shift) < x
        return np.where(short, np.nextafter(scaled, np.inf), scaled) if short.any() else np.asarray(scaled)


@dataclass(frozen=True, eq=False)
class Balls:
    planes: np.ndarray

    @staticmethod
    def uninitialised(shape: Sequence[int], limbs: int) -> Balls:
        return Balls(empty((DIGITS + limbs, *shape), np.float32))

    @staticmethod
    def exactly(values: Any) -> Balls:
        """Finite floats."""
        values = np.asarray(values)
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
        result = Balls.uninitialised(values.shape, 3 if values.dtype == np.float32 else 4)
        _kernels.ball_from_floats(values, result.planes)
        planes = result.planes
        while values.size <= 4096 and len(planes) > DIGITS + 1 and not planes[-1].any():
            planes = planes[:-1]
        return Balls(planes)

    @staticmethod
    def around_zero(exponent: Any) -> Balls:
        """Radius 2^exponent."""
        exponent = np.clip(exponent, -RANGE, UNBOUNDED)
        return Balls._of_planes(1, np.where(exponent > RANGE, UNBOUNDED, exponent), NONE, 0)

    @staticmethod
    def power_of_two(exponent: Any) -> Balls:
        """For integers within ±RANGE."""
        scale, bits = np.divmod(np.asarray(exponent).astype(np.int64), LIMB_BITS)
        return Balls._of_planes(0, NONE, scale, 1 << bits)

    @staticmethod
    def _of_planes(*planes: Any) -> Balls:
        result = np.empty((len(planes), *np.broadcast(*planes).shape), np.float32)
        for index, plane in enumerate(planes):
            result[index] = plane
        return Balls(result)

    @staticmethod
    def between(lower: Sequence[Fraction], upper: Sequence[Fraction], limbs: int) -> Balls:
        """A row of balls that contain these intervals."""
        columns = [_planes_between(low, high, limbs) for low, high in zip(lower, upper, strict=True)]
        return Balls(np.array(columns, np.float32).reshape(-1, DIGITS + limbs).T.copy())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes.shape[1:]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def limbs(self) -> int:
        return len(self.planes) - DIGITS

    def is_exact(self) -> bool:
        radii = self.planes[RADIUS, ...]
        return not (radii.size and (radii.flat[0] or radii.any()))

    def is_zero(self) -> bool:
        return self.is_exact() and not self.leading_digit().any()

    def __getitem__(self, key: Any) -> Balls:
        return Balls(self.planes[(slice(None), *(key if isinstance(key, tuple) else (key,)))])

    def reshape(self, shape: Sequence[int]) -> Balls:
        return Balls(self.planes.reshape(len(self.planes), *shape))

    def with_rank(self, rank: int) -> Balls:
        missing = 1 + rank - self.planes.ndim
        return self.reshape((1,) * missing + self.shape) if missing else self

    def padded(self, limbs: int) -> Balls:
        """The same balls with at least this many digits."""
        if limbs <= self.limbs:
            return self
        return Balls(np.concatenate([self.planes, np.zeros((limbs - self.limbs, *self.shape), np.float32)]))

    def leading_digit(self) -> np.ndarray:
        """It has the sign of the midpoint."""
        return self.planes[DIGITS, ...]

    def times_sign(self, sign: Any) -> Balls:
        """For signs that are 1 or −1, in a shape that broadcasts to this one."""
        result = Balls.uninitialised(self.shape, self.limbs)
        result.planes[:DIGITS] = self.planes[:DIGITS]
        np.multiply(self.planes[DIGITS:], np.asarray(sign, np.float32), out=result.planes[DIGITS:])
        return result

    def __neg__(self) -> Balls:
        return self.times_sign(-1)

    def __abs__(self) -> Balls:
        """||x| − |mid|| ≤ |x − mid|."""
        return self.times_sign(np.where(self.leading_digit() < 0, -1, 1))

    def midpoint(self, limbs: int = MAX_LIMBS) -> Balls:
        """Exact points near the midpoints. They enclose nothing: use them only as guesses."""
        planes = self.planes[: DIGITS + limbs].copy()
        planes[RADIUS], planes[RADIUS_EXPONENT] = 0, NONE
        return Balls(planes)

    def nearest_integer(self) -> Balls:
        """Exact integers, each within 0.51 of the midpoint."""
        planes = self.midpoint().planes
        places = np.arange(self.limbs).reshape(-1, *(1,) * len(self.shape))
        planes[DIGITS:] *= places <= planes[SCALE]
        planes[SCALE] = np.where(planes[SCALE] < 0, NONE, planes[SCALE])
        return Balls(planes)

    def bounds(self) -> Bounds:
        out = empty((4, *self.shape), np.float64)
        _kernels.ball_bounds(self.planes, out)
        return Bounds(*(out[plane, ...] for plane in range(4)))

    def sign(self) -> np.ndarray:
        """NEGATIVE, ZERO or POSITIVE where the whole ball is so, else EITHER."""
        return self.bounds().sign()

    def intervals(self) -> list[tuple[Fraction, Fraction] | None]:
        """The exact ends of each ball in row-major order, or None for the ball of all reals."""
        return [_interval(column) for column in self.planes.reshape(len(self.planes), -1).T.tolist()]


def jointly(function: Callable[..., np.ndarray], *operands: Balls) -> Balls:
    """Apply a function that only moves elements to planes that have been given the same length."""
    limbs = max(x.limbs for x in operands)
    return Balls(function(*(x.padded(limbs).planes for x in operands)))


def choosing(condition: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda chosen, otherwise: np.where(condition, chosen, otherwise)


def where(condition: np.ndarray, chosen: Balls, otherwise: Balls) -> Balls:
    rank = max(condition.ndim, len(chosen.shape), len(otherwise.shape))
    return jointly(choosing(condition), chosen.with_rank(rank), otherwise.with_rank(rank))


def replaced(x: Balls, condition: np.ndarray, replacement: Balls) -> Balls:
    """As `where`, for a condition that is seldom true."""
    return where(condition, replacement, x) if condition.any() else x


@lru_cache(maxsize=1024)
def number(value: Fraction | int, limbs: int = 2) -> Balls:
    return Balls.between([Fraction(value)], [Fraction(value)], limbs)[0]


@cache
def all_reals() -> Balls:
    return Balls.around_zero(UNBOUNDED)


def _binade(x: Fraction) -> int:
    """An integer e with 2^(e − 2) < x < 2^e."""
    return x.numerator.bit_length() - x.denominator.bit_length() + 1


def _planes_between(lower: Fraction, upper: Fraction, limbs: int) -> list[float]:
    middle, base = (lower + upper) / 2, 1 << LIMB_BITS
    scale, digits, kept = 0, [], Fraction(0)
    if middle and abs(_binade(abs(middle))) < RANGE - 2 * LIMB_BITS:
        scale = (_binade(abs(middle)) - 1) // LIMB_BITS - limbs - 1
        rest = round(middle / Fraction(base) ** (scale + 1))
        while rest:
            rest, digit = divmod(rest + base // 2, base)
            digits.append(digit - base // 2)
            scale += 1
        digits = digits[::-1][:limbs]
        kept = _value(digits, scale)
    radius, head = max(upper - kept, kept - lower), [0.0, NONE]
    if radius:
        exponent = max(_binade(radius) - 1, -RANGE)
        head = [math.ceil(radius / Fraction(2) ** (exponent - 20)) / 2**20, exponent]
        head = [1, UNBOUNDED] if exponent > RANGE else head
    return [*head, scale if digits else NONE, *digits, *[0] * (limbs - len(digits))]


def _value(digits: Sequence[float], scale: int) -> Fraction:
    whole = 0
    for digit in digits:
        whole = (whole << LIMB_BITS) + int(digit)
    return whole * Fraction(2) ** (LIMB_BITS * (scale + 1 - len(digits))) if whole else Fraction(0)


def _interval(column: list[float]) -> tuple[Fraction, Fraction] | None:
    if column[RADIUS_EXPONENT] > RANGE:
        return None
    middle = _value(column[DIGITS:], int(column[SCALE]))
    radius = Fraction(column[RADIUS]) * Fraction(2) ** int(column[RADIUS_EXPONENT]) if column[RADIUS] else 0
    return middle - radius, middle + radius
