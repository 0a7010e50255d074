"""Enclosures as users receive them."""

from __future__ import annotations

from fractions import Fraction
from functools import cached_property
from math import inf, nan

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.arith.rational import Interval, Special
from nnbounds.arith.reals import SPECIALS, Reals

_ENDS = {
    Special.POSITIVE_INFINITY: (inf, inf),
    Special.NEGATIVE_INFINITY: (-inf, -inf),
    Special.UNDEFINED: (nan, nan),
    Special.UNKNOWN: (-inf, inf),
}


class Enclosure:
    """Each element of a tensor's real value lies between `lower` and `upper`.

    Both ends are NaN where the value is undefined, and they are −inf and inf where nothing is known.
    `tight` is false if the precision limit came before the requested width.
    """

    def __init__(self, reals: Reals, tight: bool, rationals: np.ndarray | None = None) -> None:
        self._reals = reals
        self._rationals = rationals
        self.tight = tight

    @property
    def shape(self) -> tuple[int, ...]:
        return self._reals.shape

    @property
    def lower(self) -> np.ndarray:
        """float64, rounded down."""
        return self._outward[0]

    @property
    def upper(self) -> np.ndarray:
        """float64, rounded up."""
        return self._outward[1]

    def exact(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends in full, as arrays of `Fraction`. Ends that are not finite are floats."""
        ends: list[tuple[Fraction, Fraction] | tuple[float, float]]
        if self._rationals is not None:
            ends = [(x.lower, x.upper) if isinstance(x, Interval) else _ENDS[x] for x in self._rationals.flat]
        else:
            pairs = zip(self._reals.kinds.flat, self._reals.balls.intervals(), strict=True)
            ends = [_ENDS[SPECIALS[kind]] if kind else interval or (-inf, inf) for kind, interval in pairs]
        both = np.array(ends, object).reshape(*self.shape, 2)
        return both[..., 0], both[..., 1]

    @cached_property
    def _outward(self) -> tuple[np.ndarray, np.ndarray]:
        with computing(1):
            lower, upper = (np.array(end) for end in self._reals.balls.bounds().outward())
        for kind, special in SPECIALS.items():
            lower[self._reals.kinds == kind], upper[self._reals.kinds == kind] = _ENDS[special]
        return lower, upper

    def __repr__(self) -> str:
        return f"Enclosure(shape={self.shape}, lower={self.lower}, upper={self.upper})"
