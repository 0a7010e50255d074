"""The error of a softmax, as a whole. The maximum that it subtracts then cancels exactly."""

import numpy as np

from nnbounds.arith.directed import TINY, plus, row_sums, sum_above, sum_below, times
from nnbounds.arith.intervals import ONE, ZERO, Interval, exp_above
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.adjoints import Deviation
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.local_error import DEAD_GAP, LocalError


def softmax(model: LocalError, real: Interval, x: Bounded, tighten: bool) -> Bounded:
    """With t_i = d_i − Σ p_j d_j, the exact softmax of a member's scores is p_i e^(t_i) ÷ Σ p_j e^(t_j).

    Dead scores are left out of that, and masks must be dead in the reals too. That moves no weight by TINY.
    """
    floats = x.floats
    top = np.where(x.mask, -np.inf, floats.lower).max(-1, keepdims=True)
    dead = floats.upper < sum_below(top, -DEAD_GAP)
    lowest = np.where(x.mask, np.inf, floats.lower)
    highest = np.where(x.mask, -np.inf, floats.upper).max(-1, keepdims=True)
    depth = np.where(x.mask, 0.0, sum_above(highest, -lowest))
    sound = (np.isfinite(x.error) & model.fits(depth) & (dead | ~x.mask)).all(-1, keepdims=True) & np.isfinite(top)

    weights = ZERO.where(dead, real.widened(TINY))
    centred = _centred(x, weights, dead)
    centred = centred.tightened() if tighten else centred
    ceiling = np.fmin(times(weights.mag, exp_above(centred.error)), 1.0)
    own = model.softmax(ceiling, np.minimum(depth, DEAD_GAP))
    rest = _second_order(weights.mag, centred.error)
    # An exact weight is in [0, 1] whatever the scores.
    anyhow = np.maximum(real.mag, sum_above(ceiling, -real.lower))
    useful = rest.mag < 1
    rest = rest.where(useful, Interval(-anyhow, anyhow))
    linear, local = [], plus(rest.distance_from(rest.mid), own, TINY)
    if centred.deviation is not None:
        term, left_out = terms.scaled(centred.deviation, weights.where(useful, ZERO), real.shape)
        linear, local = [term], plus(local, left_out)
    return assembled(real, linear, np.where(sound, local, np.inf), shift=rest.mid, at_most=plus(anyhow, own, TINY))


def _centred(x: Bounded, weights: Interval, dead: np.ndarray) -> Bounded:
    """t, which is 0 for dead scores. Also |t_i| ≤ (1 − p_i)|d_i| + Σ_(j≠i) p_j |d_j|."""
    shape = x.error.shape
    nothing = Interval.point(np.zeros(shape))
    if not x.error.any():
        return Bounded(nothing, x.error)
    scores = x.deviation or Deviation((), None, x.error, x.error)
    weighted, left_out = terms.scaled(scores, weights, shape)
    products = Deviation((weighted,), None, left_out, plus(weighted.spread, left_out))
    total = terms.summed(products)
    mean = Deviation((total,), None, np.zeros_like(total.spread), total.spread)
    live = Interval.point(~dead) if dead.any() else ONE
    parts = [terms.scaled(scores, live, shape)[0], terms.scaled(mean, -live, shape)[0]]
    others = plus(
        np.maximum(sum_above(total.spread, -products.bound), 0), times(sum_above(1.0, -weights.lower), x.error)
    )
    return assembled(nothing, parts, 0.0, at_most=np.where(dead, 0.0, others))


def _second_order(weights: np.ndarray, size: np.ndarray) -> Interval:
    """The exact weight less p_i(1 + t_i) is p_i (g_i − (1 + t_i) G) ÷ (1 + G).

    Here g = e^t − 1 − t, which lies in [0, (1 + |t|/2) t²/2] for |t| ≤ 1 and in [0, e^|t|] always, and G = Σ p_j g_j.
    """
    small = times(size, size, 0.5, plus(1.0, times(size, 0.5)))
    excess = times(weights, small if np.all(size <= 1) else np.where(size <= 1, small, exp_above(size)))
    whole = row_sums(excess)
    # 1 + t_i can be negative only if |t_i| > 1.
    upper = plus(excess, times(weights, np.maximum(sum_above(size, -1.0), 0), whole))
    return Interval.between(-times(weights, plus(1.0, size), whole), upper)
