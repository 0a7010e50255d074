"""A round-off bound over a box: halve the parts with the largest bounds until that stops paying, or time is up.

The parts always cover the box, so the bound is sound whenever this stops.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.regions.box_errors import BoxErrors
from nnbounds.arith.directed import down, times, up
from nnbounds.arith.intervals import Interval
from nnbounds.backends.ranges import Range
from nnbounds.certificate.claims import Tolerance
from nnbounds.certificate.splits import SplitTree
from nnbounds.semantics.formats import is_float

_CLOSE_ENOUGH = 1.005
"""To the largest bound at a single point, which no subdivision can get under."""
_WORTH_CHECKING = 1.002
"""The last splits are left out of the tree unless they lower a bound by this factor."""
_ROOM = 1 + 2.0**-12
"""Each bound is raised by this factor, so that a checker with other roundings can reach it."""
_ELEMENTS_AT_ONCE = 1 << 15
_MOST_STORED = 1 << 23


@dataclass(frozen=True)
class BoxBound:
    errors: Mapping[str, float]
    """For each output. It is infinite if there is no bound."""
    within: bool
    """Whether the tolerance is proved, if there is one."""
    tree: SplitTree


@dataclass(frozen=True, eq=False)
class _Parts:
    """Each array has a row for each part."""

    nodes: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    errors: np.ndarray
    within: np.ndarray

    def take(self, which: np.ndarray) -> _Parts:
        return _Parts(*(x[which] for x in vars(self).values()))

    def joined(self, other: _Parts) -> _Parts:
        return _Parts(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


def bound_over(
    errors: BoxErrors, box: Mapping[str, tuple[np.ndarray, np.ndarray]], tolerance: Tolerance | None, deadline: float
) -> BoxBound:
    """`deadline` is on the clock of `time.monotonic`."""
    inputs = errors.program.inputs
    ends = [Range.holding(*box[name]) for name in inputs]
    lower = np.concatenate([np.zeros(0), *(x.lower.ravel() for x in ends)])[None]
    upper = np.concatenate([np.zeros(0), *(x.upper.ravel() for x in ends)])[None]
    whole = np.repeat([not is_float(x.dtype) for x in inputs.values()], [math.prod(x.sizes) for x in inputs.values()])
    widths = np.maximum(upper / 2 - lower / 2, 2.0**-1022)
    parts, floor, point_fails = _judged(errors, np.zeros(1, int), lower, upper, tolerance), 0.0, False
    splits, made = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))], 1
    stages = [(parts.errors.max(0), parts.within.all())]
    at_once = max(_ELEMENTS_AT_ONCE // max(errors.elements, 1), 1)
    while time.monotonic() < deadline and parts.lower.size < _MOST_STORED:
        largest = parts.errors.max(1)
        failing = ~parts.within & (not point_fails)
        wanted = np.flatnonzero(((largest > floor * _CLOSE_ENOUGH) | failing) & (parts.lower < parts.upper).any(1))
        if not wanted.size:
            break
        which = wanted[np.lexsort((-largest[wanted], ~failing[wanted]))[: min(at_once, 4 + len(largest) // 4)]]
        axes, cuts, halves = _halves(parts.take(which), widths, whole.astype(bool))
        centre = _middle(halves.lower[:1], halves.upper[:1])
        centre = np.where(whole, np.floor(centre), centre)
        nodes = np.arange(made - 1, made + 2 * len(which))
        found = _judged(errors, nodes, np.vstack([centre, halves.lower]), np.vstack([centre, halves.upper]), tolerance)
        floor, point_fails = max(floor, found.errors[0].max()), point_fails or not found.within[0]
        splits.append((parts.nodes[which], axes, cuts))
        parts = parts.take(np.delete(np.arange(len(largest)), which)).joined(found.take(np.arange(1, len(nodes))))
        made += 2 * len(which)
        stages.append((parts.errors.max(0), parts.within.all()))
    best, within = stages[-1]
    enough = next(at for at, x in enumerate(stages) if x[1] == within and (x[0] <= best * _WORTH_CHECKING).all())
    tree = SplitTree(1, *(np.concatenate(column) for column in zip(*splits[: enough + 1], strict=True)))
    return BoxBound(dict(zip(errors.outputs, stages[enough][0].tolist(), strict=True)), bool(within), tree)


def _judged(
    errors: BoxErrors, nodes: np.ndarray, lower: np.ndarray, upper: np.ndarray, tolerance: Tolerance | None
) -> _Parts:
    bounds, least = errors(Interval(lower, upper))
    within: np.ndarray = np.ones(len(lower), bool)
    with np.errstate(all="ignore"):
        bounds = times(bounds, _ROOM)
        if tolerance:
            allowed = (Interval.point(tolerance.atol) + Interval.point(tolerance.rtol) * Interval.point(least)).lower
            within = np.asarray((bounds <= allowed).all(1))
    each = np.split(bounds, np.cumsum(list(errors.outputs.values()))[:-1], 1)
    return _Parts(nodes, lower, upper, np.stack([x.max(1, initial=0) for x in each], 1), within)


def _middle(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(lower / 2 + upper / 2, lower, np.maximum(down(upper), lower)))


def _halves(parts: _Parts, widths: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray, Interval]:
    """The axes, the cuts, and the two halves of each part in turn. No input lies between those.

    Each part is cut where it has the most of the box's width.
    """
    axes = np.where(parts.lower < parts.upper, (parts.upper / 2 - parts.lower / 2) / widths, -1).argmax(1)
    rows = np.arange(len(axes))
    middle = _middle(parts.lower[rows, axes], parts.upper[rows, axes])
    cuts = np.where(whole[axes], np.floor(middle), middle)
    after = np.where(whole[axes], np.floor(middle) + 1, up(middle))
    lower, upper = parts.lower.repeat(2, 0), parts.upper.repeat(2, 0)
    upper[2 * rows, axes] = cuts
    lower[2 * rows + 1, axes] = np.where(whole[axes] & (np.abs(middle) >= 2.0**53), middle, after)
    return axes, cuts, Interval(lower, upper)
