"""A box's unsafe conditions: how near outputs come to them, whether they meet them, and ruling them out by bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np

from nnbounds.arith.directed import above, below, dot, plus, roundings_cost, sum_above
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds import Relaxed
from nnbounds.inputs.properties import Box, Conjunction, Inequality

_FULL_WEIGHT = 4096
_WEIGHING_STEPS = 24
_DIRECT = 0.15
"""A side's effect on the bound itself counts this much beside its effect on the ranges that the relaxations rest on."""


@dataclass(frozen=True, eq=False)
class Ruling:
    """For each of some boxes."""

    excess: np.ndarray
    """How far the bounds are from ruling out the worst conjunction. It is negative exactly if all are ruled out."""
    weights: np.ndarray
    slopes: np.ndarray
    """By the inputs, of the bound for that conjunction."""
    influence: np.ndarray
    """For each side of the box, how much a cut there seems to promise. The greatest is about 1."""


class _Rows:
    """Inequalities as float64 matrices. A factor is within `doubt` of its float, and a bound at least `least`."""

    def __init__(self, conjunctions: Sequence[Conjunction], size: int) -> None:
        every = [one for conjunction in conjunctions for one in conjunction]
        starts = np.cumsum([0, *map(len, conjunctions)]).tolist()
        self.groups = [slice(start, end) for start, end in pairwise(starts)]
        self.factors, self.doubt = np.zeros((2, len(every), size))
        for row, one in enumerate(every):
            self.factors[row, list(one.elements)] = near = [float(x) for x in one.factors]
            self.doubt[row, list(one.elements)] = [
                above(abs(x - Fraction(y))) for x, y in zip(one.factors, near, strict=True)
            ]
        self.least = np.array([below(one.bound) for one in every])
        self.single = [
            (row, *_limit(one)) for row, one in enumerate(every) if len(one.elements) == 1 and one.factors[0]
        ]
        self.scale = np.maximum(np.abs(self.factors).max(1, initial=0), 2.0**-500)


def _limit(one: Inequality) -> tuple[int, int, float]:
    """(element, side, t): the inequality is false wherever side × the element is at most t."""
    exact = one.bound / abs(one.factors[0])
    limit = below(exact) if abs(exact) < 2**1023 else -math.inf
    return (
        one.elements[0],
        1 if one.factors[0] > 0 else -1,
        limit if one.strict or limit < exact else math.nextafter(limit, -math.inf),
    )


class Conditions:
    def __init__(self, box: Box, size: int) -> None:
        self.box, self.size, self.lead = box, size, box.lead

    @cached_property
    def _rows(self) -> _Rows:
        return _Rows(self.box.conjunctions(self.size), self.size)

    def nearness(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of watched values: a score that is positive where they seem unsafe, and its gradient."""
        points, gradient = np.arange(len(values)), np.zeros(values.shape)
        if self.lead:
            label = values.argmax(1) if self.lead.label is None else np.full(len(values), self.lead.label)
            rival = np.where(np.arange(self.size) == label[:, None], -np.inf, values).argmax(1)
            gradient[points, rival], gradient[points, label] = 1, -1
            score = values[points, rival] - values[points, label] + float(self.lead.margin or 0)
        else:
            rows = self._rows
            slack = np.hstack([(values @ rows.factors.T - rows.least) / rows.scale, np.ones((len(values), 1))])
            tightest = [
                g.start + slack[:, g].argmin(1) if g.stop > g.start else np.full(len(values), -1) for g in rows.groups
            ]
            each = np.stack(tightest, 1)
            row = each[points, np.take_along_axis(slack, each, 1).argmax(1)]
            score, gradient = slack[points, row], np.vstack([rows.factors, gradient[:1]])[row]
        return np.where(np.isfinite(values).all(1) & ~np.isnan(score), score, -np.inf), gradient

    def are_met(self, values: Interval) -> bool:
        """Whether all watched values between these finite ends are unsafe. It is exact if the ends are equal."""
        lower, upper = values.lower, values.upper

        def holds(one: Inequality) -> bool:
            terms = zip(one.elements, one.factors, strict=True)
            least = sum(factor * Fraction((lower if factor > 0 else upper)[at]) for at, factor in terms)
            return least > one.bound if one.strict else least >= one.bound

        if not self.lead:
            return any(all(map(holds, conjunction)) for conjunction in self.box.unsafe)
        labels = {int(lower.argmax()), int(upper.argmax())} if self.lead.label is None else {self.lead.label}
        rivals = {label: int(np.where(np.arange(self.size) == label, -np.inf, lower).argmax()) for label in labels}
        return all(holds(self.lead.caught_by(rival, label)) for label, rival in rivals.items())

    def ruling(self, relaxed: Relaxed, boxes: Interval, leaders: np.ndarray) -> Ruling:
        """A conjunction is ruled out if one of its inequalities is, or else a sum of them with weights."""
        rows, values = self._rows, watched_ranges(relaxed)
        factors = self._factors(leaders, values.shape[1])
        doubt = dot(values.mag[:, : self.size], rows.doubt.T)
        plane = relaxed.above(factors)
        each = _short_of(sum_above(plane.bound, doubt), rows.least)
        for row, element, side, limit in rows.single:
            end = values.upper[:, element] if side > 0 else -values.lower[:, element]
            end = np.where(np.isfinite(plane.bound[:, row]), end, np.inf)  # another output may have a fault
            each[:, row] = np.where(end <= limit, np.minimum(each[:, row], -(2.0**-1074)), each[:, row])
        count, groups = len(each), len(rows.groups)
        weights, excess = np.zeros((count, groups, len(rows.least))), np.full((count, groups), np.inf)
        for at, group in enumerate(rows.groups):
            if group.stop > group.start:
                best = group.start + (each[:, group] / rows.scale[group]).argmin(1)
                weights[np.arange(count), at, best], excess[:, at] = 1, each[np.arange(count), best]
        slopes = weights @ plane.slopes
        if joined := [
            at for at, group in enumerate(rows.groups) if group.stop - group.start > 1 and (excess[:, at] >= 0).any()
        ]:
            mixed = np.zeros((count, len(joined), len(rows.least)))
            for to, group in enumerate(rows.groups[at] for at in joined):
                sides = plane.slopes[:, group] * (boxes.upper / 2 - boxes.lower / 2)[:, None]
                mixed[:, to, group] = _weighed(each[:, group], sides, rows.scale[group])
            together, own = self._summed(relaxed, mixed, factors, values, doubt)
            better = (excess[:, joined] >= 0) & (together < excess[:, joined] * mixed.sum(2))
            weights[:, joined] = np.where(better[..., None], mixed, weights[:, joined])
            slopes[:, joined] = np.where(better[..., None], own / mixed.sum(2, keepdims=True), slopes[:, joined])
            excess[:, joined] = np.where(
                better, np.where(together < 0, together, together / mixed.sum(2)), excess[:, joined]
            )
        on_bounds = (np.abs(slopes) * (excess >= 0)[..., None]).sum(1) * (boxes.upper / 2 - boxes.lower / 2)
        influence = scaled_to_one(relaxed.substitution.blame) + _DIRECT * scaled_to_one(on_bounds)
        return Ruling(
            excess.max(1), weights.sum(1).astype(np.uint16), slopes[np.arange(count), excess.argmax(1)], influence
        )

    def _factors(self, leaders: np.ndarray, outputs: int) -> np.ndarray:
        """Over all the outputs. If any class may lead, each box has rows of its own."""
        if not self.box.free_label:
            return np.pad(self._rows.factors, ((0, 0), (0, outputs - self.size)))
        rivals = np.arange(self.size - 1) + (np.arange(self.size - 1) >= leaders[:, None])
        return 1.0 * (np.arange(outputs) == rivals[..., None]) - (np.arange(outputs) == leaders[:, None, None])

    def _summed(
        self, relaxed: Relaxed, weights: np.ndarray, factors: np.ndarray, values: Interval, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The excess of weighted sums of the inequalities, with the rounding of those sums, and its slopes."""
        least, terms = self._rows.least, weights.shape[-1] + 2
        plane = relaxed.above(weights @ factors)
        sizes = plus(dot(values.mag, np.abs(factors).T), np.abs(least))
        error = plus(dot(weights, doubt[..., None]), roundings_cost(dot(weights, sizes[..., None]), terms))[..., 0]
        return _short_of(sum_above(plane.bound, error), weights @ least), plane.slopes


def scaled_to_one(x: np.ndarray) -> np.ndarray:
    """Each row over its greatest entry, or else zeros."""
    return np.nan_to_num(x / x.max(1, keepdims=True, initial=0), posinf=0.0)


def _short_of(greatest: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Their difference, which has the exact sign."""
    difference = greatest - least
    return np.where(np.isnan(difference), np.inf, difference)


def _weighed(excess: np.ndarray, sides: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Whole weights that make the sum of these planes low all over the box, by multiplicative updates. Any are sound.

    A plane is `excess` at its highest corner, and changes by `sides` from the middle of the box to each face.
    """
    sides = np.nan_to_num(sides / scale[:, None])
    middle = np.nan_to_num(excess / scale, posinf=0.0) - np.abs(sides).sum(2)
    weights = np.full(middle.shape, 1 / len(scale))
    best, record = weights, np.full(len(middle), np.inf)
    for step in range(_WEIGHING_STEPS):
        at_corner = middle + (sides @ np.sign(weights[:, None] @ sides).swapaxes(1, 2))[..., 0]
        height = (weights * at_corner).sum(1)
        best, record = np.where((height < record)[:, None], weights, best), np.fmin(record, height)
        change = at_corner - height[:, None]
        spread = np.sqrt((weights * change**2).sum(1, keepdims=True)) + 2.0**-500
        weights = weights * np.exp(np.clip(-1.5 * 0.87**step * change / spread, -3, 3))
        weights /= weights.sum(1, keepdims=True)
    best = best / scale
    return np.nan_to_num(np.rint(best / best.max(1, keepdims=True) * _FULL_WEIGHT), nan=1.0)


def watched_ranges(relaxed: Relaxed) -> Interval:
    """Of all the outputs, flat and joined, with a row for each box."""
    each = [
        relaxed.range(var).moved(lambda end: end.reshape(relaxed.count, -1)) for var in relaxed.program.outputs.values()
    ]
    return Interval(np.hstack([x.lower for x in each]), np.hstack([x.upper for x in each]))
