"""A round-off bound over a box: halve the parts with the largest bounds until that stops paying, or time is up.

The parts always cover the box, so the bound is sound whenever this stops.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.regions.box_errors import BoxErrors
from nnbounds.arith.directed import down, up
from nnbounds.arith.intervals import Interval
from nnbounds.backends.ranges import Range
from nnbounds.certificate.claims import Tolerance
from nnbounds.semantics.formats import is_float

_CLOSE_ENOUGH = 1.005
"""To the largest bound at a single point, which no subdivision can get under."""
_SLOPES_AT_ONCE = 1 << 17
_MOST_STORED = 1 << 23


@dataclass(frozen=True)
class BoxBound:
    errors: Mapping[str, float]
    """For each output. It is infinite if there is no bound."""
    within: bool
    """Whether the tolerance is proved, if there is one."""


@dataclass(frozen=True, eq=False)
class _Parts:
    """The last axis of each array counts the parts."""

    lower: np.ndarray
    upper: np.ndarray
    errors: np.ndarray
    within: np.ndarray

    def take(self, which: np.ndarray) -> _Parts:
        return _Parts(*(x[..., which] for x in vars(self).values()))

    def joined(self, other: _Parts) -> _Parts:
        return _Parts(
            *(np.concatenate(pair, -1) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def bound_over(
    errors: BoxErrors, box: Mapping[str, tuple[np.ndarray, np.ndarray]], tolerance: Tolerance | None, deadline: float
) -> BoxBound:
    """`deadline` is on the clock of `time.monotonic`."""
    ends = [Range.holding(*box[layer.binding.params["name"]]) for layer in errors.inputs]
    lower = np.concatenate([np.zeros(0), *(x.lower.ravel() for x in ends)])[:, None]
    upper = np.concatenate([np.zeros(0), *(x.upper.ravel() for x in ends)])[:, None]
    whole = np.repeat([not is_float(layer.binding.var.dtype) for layer in errors.inputs], [x.lower.size for x in ends])
    widths = np.maximum(upper / 2 - lower / 2, 2.0**-1022)
    parts, floor, point_fails = _judged(errors, lower, upper, tolerance), 0.0, False
    at_once = max(_SLOPES_AT_ONCE // errors.cost // 2, 1)
    while time.monotonic() < deadline and parts.lower.size < _MOST_STORED:
        largest = parts.errors.max(0)
        failing = ~parts.within & (not point_fails)
        wanted = np.flatnonzero(((largest > floor * _CLOSE_ENOUGH) | failing) & (parts.lower < parts.upper).any(0))
        if not wanted.size:
            break
        which = wanted[np.lexsort((-largest[wanted], ~failing[wanted]))[:at_once]]
        halves = _halves(parts.take(which), widths, whole.astype(bool))
        centres = _middle(*(end[:, :1] for end in halves))
        centres = np.where(whole[:, None], np.floor(centres), centres)
        found = _judged(errors, np.hstack([centres, halves[0]]), np.hstack([centres, halves[1]]), tolerance)
        floor, point_fails = max(floor, found.errors[:, 0].max()), point_fails or not found.within[0]
        parts = parts.take(np.delete(np.arange(len(largest)), which)).joined(
            found.take(np.arange(1, len(found.within)))
        )
    return BoxBound(dict(zip(errors.flat.outputs, parts.errors.max(1).tolist(), strict=True)), bool(parts.within.all()))


def _judged(errors: BoxErrors, lower: np.ndarray, upper: np.ndarray, tolerance: Tolerance | None) -> _Parts:
    bounds, least = errors(Interval(lower, upper))
    within: np.ndarray = np.ones(lower.shape[1], bool)
    if tolerance:
        with np.errstate(all="ignore"):
            allowed = (Interval.point(tolerance.atol) + Interval.point(tolerance.rtol) * Interval.point(least)).lower
        within = np.asarray((bounds <= allowed).all(0))
    cuts = np.cumsum([len(numbers) for numbers in errors.flat.outputs.values()])[:-1]
    return _Parts(lower, upper, np.stack([x.max(0, initial=0) for x in np.split(bounds, cuts)]), within)


def _middle(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(lower / 2 + upper / 2, lower, np.maximum(down(upper), lower)))


def _halves(parts: _Parts, widths: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each part is cut where it has the most of the box's width. No input lies between the two halves."""
    share = np.where(parts.lower < parts.upper, (parts.upper / 2 - parts.lower / 2) / widths, -1)
    axes = share.argmax(0)
    at = axes, np.arange(len(axes))
    middle = _middle(parts.lower[at], parts.upper[at])
    left_end, right_start = parts.upper.copy(), parts.lower.copy()
    left_end[at] = np.where(whole[axes], np.floor(middle), middle)
    after = np.where(whole[axes], np.floor(middle) + 1, up(middle))
    right_start[at] = np.where(whole[axes] & (np.abs(middle) >= 2.0**53), middle, after)
    return np.hstack([parts.lower, right_start]), np.hstack([left_end, parts.upper])
