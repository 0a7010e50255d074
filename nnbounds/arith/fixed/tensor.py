"""The tensor in fixed point, and conversions to and from balls. kernels/fixed.hpp describes the planes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, MAX_LIMBS, NONE, RADIUS_EXPONENT, SCALE, Balls
from nnbounds.arith.native import empty

GUARD_BITS = 7
"""How far below its largest radius a result's digits go. Most radii are a few bits under the largest."""
SLACK = 1 + 2.0**-20
"""Covers the roundings in a norm of up to 2^24 terms, and a few more."""
_FARTHEST_PLACE = 2**14
_LARGEST_RADIUS = 2.0**120
_HALF = 2.0 ** (LIMB_BITS - 1)
"""The largest digit. A top digit of n makes the two leading digits at least (2n − 1) times this."""

Parts = tuple[np.ndarray, int]
"""The planes and the last place, as the kernels take them."""


class OutOfReach(Exception):
    """Fixed point cannot hold this result. Balls can."""


@dataclass(frozen=True, eq=False)
class Fixed:
    planes: np.ndarray
    last: int
    size: float
    """About log₂ of the largest midpoint. Like `doubt`, it only guides the choice of places."""
    doubt: float
    """About log₂ of the largest radius."""

    @property
    def parts(self) -> Parts:
        return self.planes, self.last

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes.shape[1:]

    @property
    def top(self) -> int:
        return self.last + len(self.planes) - 2

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Fixed:
        """By a function that only moves elements, and carries the leading axis along."""
        return Fixed(move(self.planes), self.last, self.size, self.doubt)

    def with_rank(self, rank: int) -> Fixed:
        missing = 1 + rank - self.planes.ndim
        return self.moved(lambda planes: planes[(slice(None), *(None,) * missing)]) if missing else self

    def norms(self) -> np.ndarray:
        """[norm, row]: the 1-, 2- and ∞-norms of bounds on the midpoints, in units of the top place, and then those of
        the radii, in units of the last. They are rounded to nearest."""
        norms = np.empty((6, math.prod(self.shape[:-1])))
        _kernels.fixed_norms(self.with_rank(max(len(self.shape), 2)).parts, norms)
        return norms

    def sizes(self) -> np.ndarray:
        """At least every size in each ball, in units of the top place, but for what two roundings to float32 take."""
        both = empty((2, *self.shape), np.float32)
        _kernels.fixed_sizes(self.parts, 1.0, 0.0, times_two_to(1.0, LIMB_BITS * (self.last - self.top)), both)
        return np.asarray(both[1])

    def as_balls(self) -> Balls:
        result = Balls.uninitialised(self.shape, len(self.planes) - 1)
        _kernels.fixed_to_balls(self.parts, result.planes)
        return result

    @staticmethod
    def of(x: Balls) -> Fixed:
        """Exact balls stay exact."""
        scales = x.planes[SCALE]
        top, widest = float(scales.max(initial=NONE)), float(x.planes[RADIUS_EXPONENT].max(initial=NONE))
        if widest > NONE / 2:
            last = last_place(widest - LIMB_BITS // 2)
        else:
            last = int(scales.min(initial=max(top, 0), where=scales > NONE)) - x.limbs + 1
        result = computed(x.shape, last, int(max(top, last)), partial(_kernels.fixed_from_balls, x.planes))
        planes = result.planes
        while result.doubt == -math.inf and len(planes) > 2 and not planes[1].any():
            planes = planes[1:]  # the digits, all 0, become the radii
        return Fixed(planes, result.top + 2 - len(planes), result.size, result.doubt)


def times_two_to(x: Any, exponent: int) -> Any:
    """Raising a tiny factor raises a bound. Under a huge one, a radius that is not 0 is out of reach anyway."""
    return x * 2.0 ** min(max(exponent, -400), 400)


def last_place(doubt: float) -> int:
    return math.floor((doubt - GUARD_BITS) / LIMB_BITS)


def top_place(size: float) -> int:
    """Its digit can hold 2^size."""
    return math.floor((size + 1.01) / LIMB_BITS)


def require_places(last: int, top: int) -> None:
    if not (top - last + 1 < MAX_LIMBS - DIGITS and abs(last) < _FARTHEST_PLACE):
        raise OutOfReach


def computed(shape: Sequence[int], last: int, top: int, kernel: Callable[[Parts], tuple[float, float]]) -> Fixed:
    """What a kernel writes in these places, less leading zeros. It reports whether the places and the radii fit."""
    require_places(last, top)
    count, elements = top - last + 1, math.prod(shape)
    if not elements:
        raise OutOfReach
    # Planes a multiple of 4 kB apart would fall in the same few cache sets.
    planes = empty((1 + count, elements + (0 if elements % 256 else 80)), np.float32)
    planes = planes[:, :elements].reshape(1 + count, *shape)
    leading, radius = kernel((planes, last))
    if not (leading < _HALF * (2 * _HALF + 1) and radius <= _LARGEST_RADIUS):
        raise OutOfReach
    size = math.log2(leading + 1) + LIMB_BITS * (top - 1)
    if leading < _HALF and count > 1:
        planes = planes[:-1]
    while not leading and len(planes) > 2 and not planes[-1].any():
        planes, size = planes[:-1], LIMB_BITS * (last + len(planes) - 2) - 1
    return Fixed(planes, last, size, math.log2(radius) + LIMB_BITS * last if radius else -math.inf)
