"""Tensors whose rows' errors are bounded by their length, and not element by element.

Radii alone must allow for every error to be at its worst at once. A matrix of weights stretches a row's error by far
less than that, and a norm only shrinks it. From a product, through a norm and into the next, this saves about 4 bits.

Lengths and axes are kept between 2^-60 and 1, beside one exponent, so nothing here overflows or underflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnbounds.arith.balls.tensor import LIMB_BITS, Balls
from nnbounds.arith.fixed import algebra
from nnbounds.arith.fixed.chains import Operand, Pending, evaluated
from nnbounds.arith.fixed.tensor import SLACK, Fixed, OutOfReach, last_place, times_two_to, top_place

Lengths = tuple[np.ndarray, int]
"""[..., 1]: a number for each row, times 2 to a power."""

_LEAST = 2.0**-60
_BITS_BELOW = 2
"""The core's own roundings are kept so much further down than if the rows' errors were in its radii."""


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """Each row is a point of the core's row, plus axes × u for some u with ‖u‖₂ ≤ its length × 2^exponent."""

    core: Operand
    lengths: np.ndarray
    exponent: int
    axes: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.core.shape

    @property
    def doubt(self) -> float:
        """About log₂ of the radius that, in every element, would make as long a row. It only guides choices."""
        return self.exponent + math.log2(self.axes @ self.axes) / 2 - math.log2(len(self.axes))

    @property
    def reach(self) -> Lengths:
        """At least ‖axes × u‖₂, but for one rounding."""
        return self.lengths * self.axes.max(), self.exponent

    def with_core(self, core: Operand, lengths: np.ndarray | None = None) -> Ellipsoids:
        """The core is given the doubt of the whole, so that later steps keep no needless digits."""
        doubt = max(core.doubt, self.doubt - _BITS_BELOW)
        if isinstance(core, Fixed):
            core = Fixed(core.planes, core.last, core.size, doubt)
        else:
            core.doubt = doubt
        return Ellipsoids(core, self.lengths if lengths is None else lengths, self.exponent, self.axes)

    def as_fixed(self) -> Fixed:
        """No element of u is larger than ‖u‖₂."""
        core = evaluated(self.core)
        radii = core.planes[0] + times_two_to(self.lengths * self.axes, self.exponent - LIMB_BITS * core.last)
        if (widest := float(radii.max())) > 2.0**119:
            raise OutOfReach
        planes = np.array(core.planes, order="C")
        planes[0] = np.maximum(radii * SLACK, _LEAST)
        return Fixed(planes, core.last, core.size, math.log2(widest) + LIMB_BITS * core.last)

    def as_balls(self) -> Balls:
        return self.as_fixed().as_balls()


def around(core: Operand, reach: Lengths, axes: np.ndarray | None = None) -> Ellipsoids | Operand:
    """The lengths and axes may be short by the roundings that `SLACK` covers. By default the axes are 1."""
    (lengths, exponent), axes = reach, np.ones(core.shape[-1]) if axes is None else axes
    longest, widest = float(lengths.max()), float(axes.max())
    if not (longest and widest):
        return core
    first, second = math.frexp(longest * SLACK)[1], math.frexp(widest)[1]
    lengths, axes = np.maximum(np.ldexp(lengths, -first) * SLACK, _LEAST), np.maximum(np.ldexp(axes, -second), _LEAST)
    return Ellipsoids(core, lengths, exponent + first + second, axes).with_core(core)


def added(a: Lengths, b: Lengths) -> Lengths:
    """But for one rounding."""
    if not a[0].any():
        return b
    exponent = max(a[1], b[1])
    return times_two_to(a[0], a[1] - exponent) + times_two_to(b[0], b[1] - exponent), exponent


def add(a: Ellipsoids, b: Ellipsoids | Operand) -> Ellipsoids | Operand:
    """The sum must have the shape of each operand that is `Ellipsoids`. Their lengths add, as a triangle's sides do."""
    if isinstance(b, Ellipsoids):
        return around(algebra.aligned("add", a.core, b.core), added(a.reach, b.reach))
    return a.with_core(algebra.aligned("add", a.core, b))


def scaled(x: Ellipsoids, factors: np.ndarray, as_fixed: Fixed, bits: int) -> Ellipsoids | Operand:
    """By an exact float for each column, or one for all."""
    axes = x.axes * np.maximum(np.abs(factors.astype(np.float64)).ravel(), 2.0**-900)
    return around(algebra.mul(x.core, as_fixed, bits), (x.lengths, x.exponent), axes)


def rows_moved(move: Callable[..., np.ndarray], core: Fixed, operands: Sequence[Ellipsoids]) -> Ellipsoids:
    """`core` is what a step that moves whole rows makes of their cores, and `move` does the same to their lengths."""
    widest = max(operands, key=lambda x: x.exponent)
    if not all(x is widest or np.array_equal(x.axes, widest.axes) for x in operands):
        raise OutOfReach
    lengths = (np.maximum(times_two_to(x.lengths, x.exponent - widest.exponent), _LEAST) for x in operands)
    return widest.with_core(core, move(*lengths))


def normalised(x: Ellipsoids | Operand, centred: bool, epsilon: float, bits: int) -> Ellipsoids | Operand:
    """f(d) = d / s for each row, where s² = ‖d‖² / n + epsilon, and d is the row, less its mean if `centred`.

    The core is f at the midpoints. The real row is within some ρ of those, and centring is a projection, so d is too.
    f's Jacobian is symmetric, with the eigenvalues 1 / s and epsilon / s³ ≤ 1 / s. Within ρ of the midpoints s is at
    least s₀ − ρ. So if ρ / s₀ ≤ 2^-10, f moves by at most 1.001 ρ / s₀.
    """
    core = evaluated(x.core if isinstance(x, Ellipsoids) else x)
    count, reach = core.shape[-1], (core.norms()[4].reshape(*core.shape[:-1], 1), LIMB_BITS * core.last)
    if count > algebra.LONGEST_ROW:
        raise OutOfReach
    lengths, exponent = added(reach, x.reach) if isinstance(x, Ellipsoids) else reach
    doubt = max(_doubt(lengths, exponent, count), core.size - bits)
    share = _inverse_of(count, bits)
    d = _from_midpoints(core, share if centred else None, min(core.last, last_place(doubt)))
    squares = algebra.mul_down_to(d, d, last_place(doubt + d.size - 6), top_place(2 * d.size + 0.01), doubt + d.size)
    mean_square = algebra.mul(algebra.reduce("add", evaluated(squares)), share, bits)
    inverse = evaluated(algebra.inverse(algebra.aligned("add", mean_square, algebra.exactly(epsilon)), bits, root=True))
    lengths, exponent = lengths * inverse.sizes() * 1.002, exponent + LIMB_BITS * inverse.top
    if times_two_to(lengths.max(), exponent) > 2.0**-10:
        raise OutOfReach
    doubt = max(_doubt(lengths, exponent, count), -bits)
    result = algebra.mul_down_to(d, inverse, last_place(doubt), top_place(d.size + inverse.size + 0.01), doubt)
    return around(result, (lengths, exponent))


def _doubt(lengths: np.ndarray, exponent: int, count: int) -> float:
    longest = float(lengths.max())
    return exponent + math.log2(longest) - math.log2(count) / 2 - _BITS_BELOW if longest else -math.inf


@lru_cache(maxsize=64)
def _inverse_of(count: int, bits: int) -> Fixed:
    return evaluated(algebra.inverse(algebra.exactly(count), bits + LIMB_BITS))


def _from_midpoints(x: Fixed, share: Fixed | None, last: int) -> Fixed:
    """The midpoints, less `share` times each row's sum of them. No digit of x may lie below `last`.

    Sums and differences then drop no digit, so their midpoints are exact, and their radii can be set afresh.
    """
    mean = Fixed(np.zeros(2, np.float32), last, x.size, -math.inf)
    if share:
        total = algebra.reduce("add", x)
        total.planes[0] = 0
        mean = evaluated(algebra.mul_down_to(total, share, last, x.top, -math.inf))
    top = max(x.top, mean.top, top_place(x.size + 1))
    result = evaluated(Pending("sub", (x, mean), last, top, x.size + 1, x.doubt))
    result.planes[0] = mean.planes[0]
    return result
