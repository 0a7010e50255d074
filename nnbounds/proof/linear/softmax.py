"""A softmax as a whole. Its exact weights are exp(x − L) for L = log Σ exp x, and its steps stand for those parts.

A score that is a mask, or is always far under another, is dead. Without those, L and each weight move by under 2^-1000.
"""

import numpy as np

from nnbounds.ir.program import Binding
from nnbounds.proof.linear import prices
from nnbounds.proof.linear.curves import curve_within
from nnbounds.proof.linear.ends import Ends, Numbers, product_above, quotient_above, sum_above
from nnbounds.proof.linear.functions import ONE, TWO, function
from nnbounds.proof.linear.relaxations import Relaxation, Step, unless_level
from nnbounds.semantics.formats import FORMATS
from nnbounds.semantics.profiles import Profile

_FAR = 2000.0
_DEAD = 2.0**-1000
_ZERO = Ends.at(0.0)


def _top(scores: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(left_out, -np.inf, scores).max(-1, keepdims=True))


def _total_above(x: np.ndarray) -> np.ndarray:
    return sum_above(*np.moveaxis(x[..., None], -2, 0))


def _total(x: Ends) -> Ends:
    return Ends(-_total_above(-x.lower), _total_above(x.upper))


def _compounded(a: Numbers, b: Numbers) -> np.ndarray:
    """At least (1 + a)(1 + b) − 1."""
    return sum_above(a, b, product_above(a, b))


def _repeated(a: Numbers, count: int) -> np.ndarray:
    """At least (1 + a)^count − 1, and 1 ÷ (1 − a) − 1 for a count of 1."""
    first_order = product_above(a, float(count))
    return np.where(first_order < 1, quotient_above(first_order, -sum_above(first_order, -1.0)), np.inf)


class Softmax:
    """For scores within `x`, but for those that are minus infinity in every run, which `mask` marks."""

    def __init__(self, x: Ends, mask: np.ndarray) -> None:
        self.x, self.mask = x, mask
        self.dead = mask | (sum_above(x.upper, _FAR) < _top(x.lower, mask))

    def relaxation(self, step: Step, *operands: Ends) -> Relaxation:
        """Of any of its five steps."""
        primitive = step.binding.primitive
        if primitive.row_wise:
            return self._log_total() if primitive.selecting else Relaxation(ONE)
        if primitive.library:
            logarithms = Ends.at(-_FAR).where(self.dead, operands[0])
            return curve_within(step, function("exp", logarithms).within(0, 1), [logarithms])
        if primitive.linear:
            return Relaxation.parallel(self._log_weights(operands[0] - operands[1]), (1.0, -1.0))
        return Relaxation.parallel(operands[0], (1.0, 0.0))

    def _exponentials(self, scores: np.ndarray, shift: np.ndarray) -> Ends:
        return _ZERO.where(self.dead, function("exp", Ends.at(np.where(self.dead, shift, scores)) - Ends.at(shift)))

    def _at(self, scores: np.ndarray) -> tuple[Ends, Ends]:
        """L and the weights at one point."""
        shift = _top(scores, self.dead)
        each = self._exponentials(scores, shift)
        total = _total(each)
        return function("log", total) + Ends.at(shift), (each * total.inverse()).within(0, 1)

    def _log_total(self) -> Relaxation:
        """L increases with each score. With weights p at a point c, d = x − c and t = d − p·d, it is exactly

        L(c) + p·d + log Σ p e^t. As p·t = 0, the last term is at least 0, and at most log(1 + Σ p (e^T − 1 − T)) for
        any T ≥ |t|, such as (1 − 2p)|d| + p·|d|. By Hoeffding's lemma it is also at most max d² ÷ 2.
        """
        x = self.x
        ends = Ends(self._at(x.lower)[0].lower, self._at(x.upper)[0].upper).widened(_DEAD)
        centre = np.where(self.dead, 0.0, x.mid)
        radius = np.where(self.dead, 0.0, x.distance_from(centre))
        value, weights = self._at(centre)
        mean = _total_above(product_above(weights.upper, radius))
        reach = np.maximum(sum_above(((ONE - TWO * weights) * Ends.at(radius)).upper, mean), 0)
        each = sum_above(function("exp", Ends.at(reach)).upper, -1.0, -reach)
        by_series = function("log", Ends.at(sum_above(_total_above(product_above(weights.upper, each)), 1.0))).upper
        widest = radius.max(-1, keepdims=True)
        gap = np.fmin(by_series, product_above(product_above(widest, widest), 0.5))
        slopes = weights.mid
        offset = value - _total(Ends.at(slopes) * Ends.at(centre))
        offset = offset.widened(sum_above(_total_above(product_above(weights.distance_from(slopes), radius)), _DEAD))
        return unless_level(ends, (slopes,), offset + Ends(np.zeros(()), gap))

    def _log_weights(self, plain: Ends) -> Ends:
        """x − L increases with its own score, and falls with each of the others."""
        x = self.x
        shift = _top(x.upper, self.dead)
        least, most = self._exponentials(x.lower, shift), self._exponentials(x.upper, shift)

        def at(scores: np.ndarray, own: Ends, others: Ends) -> Ends:
            total = ((_total(others) - others).within(0, np.inf) + own).widened(_DEAD)
            return Ends.at(scores) - Ends.at(shift) - function("log", total)

        lower, upper = at(x.lower, least, most).lower, np.fmin(at(x.upper, most, least).upper, 0)
        return plain.where(self.dead, Ends(np.fmax(plain.lower, lower), np.fmin(plain.upper, upper)))

    def error(self, last: Binding, weights: np.ndarray, profile: Profile) -> np.ndarray:
        """How far a member's result is from the exact softmax of its own scores, which is at most `weights`.

        For z = score − maximum, it holds e^z (1 + θ) + α. Rounding z, and the growth of exp's error, act as a move of z
        by a share of itself. An online softmax does so in up to n stages, whose z add up, and multiplies at each.
        The e^z add up to at least 1, so the computed total is theirs times 1 + σ. The division may round twice.
        """
        format, count = FORMATS[last.var.dtype], last.var.sizes[-1]
        unit, underflow = format.unit_roundoff, prices.underflow(format, profile)
        adding, stages = unit * (4 if profile.truncate else 1), count if profile.online_softmax else 1
        depth = np.where(self.mask, 0.0, sum_above(_top(self.x.upper, self.mask), -self.x.lower))
        relative, absolute, growth = prices.of_function("exp", format, profile)
        moved = sum_above(
            product_above(np.where(self.dead, np.minimum(depth, _FAR), depth), sum_above(unit, growth)),
            product_above(underflow, float(stages)),
        )
        staged = _repeated(_compounded(relative, adding), stages) if stages > 1 else relative
        theta = _compounded(sum_above(function("exp", Ends.at(moved)).upper, -1.0), staged)
        theta = np.fmin(theta, _compounded(_repeated(moved, 1), staged))
        alpha = sum_above(absolute, underflow, underflow, _DEAD)
        if stages > 1:
            alpha = product_above(_repeated(alpha, stages), sum_above(1.0, theta.max(-1, keepdims=True)))
        summing = _repeated(adding, profile.additions(count))
        sigma = _compounded(_total_above(sum_above(product_above(weights, theta), alpha)), summing)
        sigma = sum_above(sigma, product_above(sum_above(1.0, summing), 2 * count * underflow))
        scale = _compounded(_repeated(sigma, 1), _compounded(_repeated(unit, 2), 2 * count * underflow))
        error = product_above(weights, _compounded(theta, scale))
        error = sum_above(error, product_above(alpha, sum_above(1.0, scale)), underflow)
        fits = (depth < format.largest + format.largest_spacing / 2) & (2 * count < format.largest)
        return np.where(fits & (sigma < 0.5), error, np.inf)
