"""Enclosures as users receive them."""

from __future__ import annotations

from fractions import Fraction
from functools import cached_property
from math import inf, isfinite, nan
from typing import Any

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.arith.rational import RationalInterval, Special
from nnbounds.arith.reals import SPECIALS, Reals
from nnbounds.environment import standard_environment
from nnbounds.errors import UsageError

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
            ends = [(x.lower, x.upper) if isinstance(x, RationalInterval) else _ENDS[x] for x in self._rationals.flat]
        else:
            pairs = zip(self._reals.kinds.flat, self._reals.balls.intervals(), strict=True)
            ends = [_ENDS[SPECIALS[kind]] if kind else interval or (-inf, inf) for kind, interval in pairs]
        both = np.array(ends, object).reshape(*self.shape, 2)
        return both[..., 0], both[..., 1]

    def to_pyinterval(self) -> np.ndarray:
        """An array of pyinterval's `interval`, from `lower` to `upper`. An undefined value gives the empty one."""
        interval = _interval_class()
        intervals = np.empty(self.shape, object)
        with standard_environment():
            for at in np.ndindex(self.shape):
                intervals[at] = interval() if np.isnan(self.lower[at]) else interval[self.lower[at], self.upper[at]]
        return intervals

    @staticmethod
    def from_pyinterval(intervals: Any) -> Enclosure:
        """From one `interval`, or from an array or nested lists of them. Each gives its hull, with the same ends."""
        pairs = _hulls(intervals, _interval_class())
        return _BetweenFloats(pairs[..., 0], pairs[..., 1])

    @cached_property
    def _outward(self) -> tuple[np.ndarray, np.ndarray]:
        with computing(1):
            lower, upper = (np.array(end) for end in self._reals.balls.bounds().outward())
        for kind, special in SPECIALS.items():
            lower[self._reals.kinds == kind], upper[self._reals.kinds == kind] = _ENDS[special]
        return lower, upper

    def __repr__(self) -> str:
        return f"Enclosure(shape={self.shape}, lower={self.lower}, upper={self.upper})"


class _BetweenFloats(Enclosure):
    """One whose ends were given. Balls would widen them, and cannot hold a half-line."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray, tight: bool = False) -> None:
        self._outward = lower, upper
        self.tight = tight

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @standard_environment()
    def exact(self) -> tuple[np.ndarray, np.ndarray]:
        in_full = np.vectorize(lambda end: Fraction(end) if isfinite(end) else end, otypes=[object])
        return in_full(self.lower), in_full(self.upper)


def between(lower: np.ndarray, upper: np.ndarray, tight: bool = False) -> Enclosure:
    return _BetweenFloats(np.array(lower, np.float64), np.array(upper, np.float64), tight)


def _interval_class() -> Any:
    try:
        from interval import fpu, interval  # noqa: F401 (another package is called `interval` too, and has no `fpu`)
    except ImportError:
        raise UsageError(
            "this needs the package pyinterval, whose crlibm builds only with setuptools<70: put that line in a "
            "file, and run pip install --build-constraint FILE 'nnbounds[pyinterval]'"
        ) from None
    return interval


def _hulls(given: Any, interval: Any) -> np.ndarray:
    """The two ends are on a new last axis. An `interval` is a tuple of components in increasing order."""
    if isinstance(given, interval):
        return np.array((given[0].inf, given[-1].sup) if given else (nan, nan), np.float64)
    if isinstance(given, np.ndarray) and not given.ndim:
        return _hulls(given.item(), interval)
    if not isinstance(given, np.ndarray | list | tuple):
        raise UsageError(f"expected pyinterval's intervals, not {type(given).__name__}")
    if not len(given):
        return np.empty((*np.shape(given), 2))
    parts = [_hulls(part, interval) for part in given]
    if len({part.shape for part in parts}) > 1:
        raise UsageError("the lists of intervals differ in length")
    return np.stack(parts)
