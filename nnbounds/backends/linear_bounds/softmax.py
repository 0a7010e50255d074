"""A softmax as a whole: the exact weights are exp(x − L), where L = log Σ exp x. Its inner steps stand for those parts.

A score that is a mask, or is far under another, is dead. Without those, L and each weight move by under TINY.
"""

import numpy as np

from nnbounds.arith.directed import TINY, or_infinite, plus, row_sums, sum_above, sum_below, times
from nnbounds.arith.intervals import ONE, ZERO, Interval, exp_above, function
from nnbounds.backends.linear_bounds.curves import curve
from nnbounds.backends.linear_bounds.elementwise import LINES, unless_level
from nnbounds.backends.linear_bounds.terms import UNIT, Lines, Step
from nnbounds.backends.local_error import DEAD_GAP, LocalError


class Softmax:
    """For scores in `x`, but for those that are minus infinity in every run, which `mask` marks."""

    def __init__(self, x: Interval, mask: np.ndarray) -> None:
        self.x, self.mask = x, mask
        self.dead = mask | (x.upper < sum_below(_top(x.lower, mask), -DEAD_GAP))

    def _exponentials(self, scores: np.ndarray, shift: np.ndarray) -> Interval:
        """Of the live scores less the shift, and 0 for the others."""
        shifted = Interval.point(np.where(self.dead, shift, scores)) - Interval.point(shift)
        return ZERO.where(self.dead, function("exp", shifted))

    def _at(self, scores: np.ndarray) -> tuple[Interval, Interval]:
        """L and the weights at one point. The largest exponential is 1."""
        shift = _top(scores, self.dead)
        each = self._exponentials(scores, shift)
        total = _total(each).within(1, np.inf)
        return function("log", total) + Interval.point(shift), (each / total).within(0, 1)

    def log_total(self, step: Step) -> Lines:
        """L increases with each score. With weights p at a point c, and d = x − c, L(x) = L(c) + p·d + log Σ p e^t.

        Here t = d − p·d has the mean 0 under p. So the last term is at least 0, and at most log(1 + Σ p (e^T − 1 − T))
        for any T ≥ |t|, such as (1 − 2p)|d| + p·|d|. By Hoeffding's lemma it is also at most max d² ÷ 2.
        """
        x = self.x
        ends = Interval(self._at(x.lower)[0].lower, self._at(x.upper)[0].upper).widened(TINY)
        centre = np.where(self.dead, 0.0, x.mid)
        radius = np.where(self.dead, 0.0, x.distance_from(centre))
        value, weights = self._at(centre)
        own = (ONE - weights - weights) * Interval.point(radius)
        reach = np.maximum(sum_above(own.upper, row_sums(times(weights.upper, radius))), 0)
        excess = row_sums(times(weights.upper, sum_above(sum_above(exp_above(reach), -1.0), -reach)))
        widest = radius.max(-1, keepdims=True)
        gap = np.fmin(function("log", Interval.point(sum_above(excess, 1.0))).upper, times(widest, widest, 0.5))
        slopes = weights.mid
        offset = value - _total(Interval.point(slopes) * Interval.point(centre))
        offset = offset.widened(plus(row_sums(times(weights.distance_from(slopes), radius)), TINY))
        return unless_level(step, ends, [slopes], offset + Interval(np.zeros(()), gap), summed=True)

    def log_weights(self, step: Step) -> Lines:
        """x − L increases with its own score, and falls with each of the others."""
        x, plain = self.x, step.operands[0] - step.operands[1]
        shift = _top(x.upper, self.dead)
        least, most = self._exponentials(x.lower, shift), self._exponentials(x.upper, shift)

        def at(scores: np.ndarray, own: Interval, others: Interval) -> Interval:
            total = ((_total(others) - others).within(0, np.inf) + own).widened(TINY)
            return Interval.point(scores) - Interval.point(shift) - function("log", total)

        lower, upper = at(x.lower, least, most).lower, np.fmin(at(x.upper, most, least).upper, 0)
        ends = plain.where(self.dead, Interval(np.fmax(plain.lower, lower), np.fmin(plain.upper, upper)))
        return LINES["sub"](step, ends)

    def weights(self, step: Step) -> Lines:
        logarithms = Interval.point(-DEAD_GAP).where(self.dead, step.operands[0])
        live = Step(step.binding, [logarithms], step.varying)
        ends = function("exp", logarithms).within(0, 1)
        return curve(live, ends) if step.varying[0] else Lines.level(ends)

    def total(self, step: Step) -> Lines:
        return Lines.level(Interval.point(np.ones((1, *step.binding.var.sizes))))

    def result(self, step: Step) -> Lines:
        return step.sloped(step.operands[0], [(UNIT, UNIT), None])

    def error(self, model: LocalError, weights: Interval) -> np.ndarray:
        """Of a member's result. There is no bound if a row is all masks, or if a difference may overflow."""
        depth = np.where(self.mask, 0.0, sum_above(_top(self.x.upper, self.mask), -self.x.lower))
        sound = model.fits(depth) & ~self.mask.all(-1, keepdims=True)
        error = model.softmax(weights.upper, np.where(self.dead, np.minimum(depth, DEAD_GAP), depth))
        return np.where(sound, or_infinite(error), np.inf)


def _top(scores: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(left_out, -np.inf, scores).max(-1, keepdims=True))


def _total(x: Interval) -> Interval:
    return x.sum(-1).moved(lambda end: end[..., None])
