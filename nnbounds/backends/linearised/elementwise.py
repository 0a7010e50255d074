"""The error of an elementwise step: Taylor's theorem, plus the step's own rounding.

A run of such steps on one tensor, as in a spelled-out GELU, is expanded in that tensor's error. The signs of its
second-order terms then cancel as they do in the function itself, and back-substitution crosses it in one step.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnbounds.arith.directed import Floats, or_infinite, plus, times
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.adjoints import Deviation
from nnbounds.backends.linearised.bounded import Bounded, Expansion, assembled
from nnbounds.backends.linearised.derivatives import TAYLOR, Taylor
from nnbounds.backends.local_error import LocalError


def elementwise(
    op: str, model: LocalError, real: Interval, operands: Sequence[Bounded], extra: Floats = 0.0
) -> Bounded:
    """`extra` is any further local error."""
    taylor = TAYLOR[op](real, *operands)
    second = plus(0.0, *(times(h.mag, operands[i].error, operands[j].error) for (i, j), h in taylor.curvatures.items()))
    first = plus(*(times(slope.mag, x.error) for slope, x in zip(taylor.slopes, operands, strict=True)))
    carried = plus(first, second)
    own = plus(model.step(op, real.widened(carried), *(x.floats for x in operands)), extra)
    sound = taylor.smooth & np.isfinite(real.mag)
    for x in operands:
        sound = sound & np.isfinite(x.error)
    own = np.where(sound, own, np.inf)
    at_most = or_infinite(plus(carried, own))
    roots = {_root(x) for x in operands if x.deviation is not None}
    if len(roots) == 1:
        return _of_one_root(real, _expanded(roots.pop(), taylor, operands, own), at_most)
    linear, local = [], plus(second, own)
    for slope, x in zip(taylor.slopes, operands, strict=True):
        if x.deviation is None:
            local = plus(local, times(slope.mag, x.error))
        else:
            term, left_out = terms.scaled(x.deviation, slope, real.shape)
            linear.append(term)
            local = plus(local, left_out)
    return assembled(real, linear, local, at_most=at_most)


def floor(model: LocalError, real: Interval, x: Bounded) -> Bounded:
    """Its slope is 0, and a member's operand may lie across jumps from the real one."""
    jumps = np.floor(x.floats.upper) - np.floor(x.floats.lower)
    return elementwise("floor", model, real, [x], np.where(x.error == 0, 0.0, plus(jumps)))


def _root(x: Bounded) -> Deviation | None:
    return x.expansion.root if x.expansion else x.deviation


def _expanded(root: Deviation | None, taylor: Taylor, operands: Sequence[Bounded], own: np.ndarray) -> Expansion:
    """Substitute d_i = A_i t + B_i t² ± w_i into Taylor's formula, with A_i t + B_i t² = S_i t in its products."""
    assert root is not None
    parts = [
        x.expansion
        or (Expansion(root, ONE, ZERO, np.zeros(())) if x.deviation else Expansion(root, ZERO, ZERO, x.error))
        for x in operands
    ]
    linear, quadratic, rest = ZERO, ZERO, own
    for slope, part in zip(taylor.slopes, parts, strict=True):
        linear = linear + slope * part.linear
        quadratic = quadratic + slope * part.quadratic
        rest = plus(rest, times(slope.mag, part.rest))
    for (i, j), curvature in taylor.curvatures.items():
        left, right = (parts[at].linear + parts[at].quadratic * Interval(-root.bound, root.bound) for at in (i, j))
        quadratic = quadratic + curvature * (left * right)
        crossed = plus(times(left.mag, root.bound, parts[j].rest), times(parts[i].rest, operands[j].error))
        rest = plus(rest, times(curvature.mag, crossed))
    return Expansion(root, linear, quadratic, rest)


def _of_one_root(real: Interval, expansion: Expansion, at_most: np.ndarray) -> Bounded:
    """t² lies in [0, bound²], so half of the second-order term is a known shift, and keeps its sign."""
    root = expansion.root
    term, left_out = terms.scaled(root, expansion.linear, real.shape)
    second = (expansion.quadratic * Interval.point(times(root.bound, root.bound))).join(ZERO)
    local = plus(expansion.rest, left_out, second.distance_from(second.mid))
    result = assembled(real, [term], local, shift=second.mid, at_most=at_most)
    return replace(result, expansion=expansion) if result.deviation else result
