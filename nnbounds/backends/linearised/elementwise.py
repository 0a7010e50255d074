"""The error of an elementwise step: Taylor's theorem, plus the step's own rounding.

With d_i the error of operand i, f(floats) − f(reals) = Σ slope_i × d_i + Σ curvature_ij × d_i × d_j, for some numbers
in the intervals given. An interval is unbounded wherever the floats may leave the function's domain.

A run of such steps on one tensor, as in a spelled-out GELU, is expanded in that tensor's error. The signs of its
second-order terms then cancel as they do in the function itself, and back-substitution crosses it in one step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.directed import Floats, or_infinite, plus, times
from nnbounds.arith.intervals import ONE, ZERO, Interval, function
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.adjoints import Deviation
from nnbounds.backends.linearised.bounded import Bounded, Expansion, assembled
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.slopes import OVER_INTERVALS, enclosures
from nnbounds.ir.derivatives import derivatives
from nnbounds.ir.primitives import PRIMITIVES

Curvatures = Mapping[tuple[int, int], Interval]


@dataclass(frozen=True, eq=False)
class Taylor:
    slopes: list[Interval]
    curvatures: Curvatures = field(default_factory=dict)
    smooth: np.ndarray | bool = True
    """Where the formula holds, given that the operands stay in the domain. `LocalError` sees to that."""


def _taylor(op: str, value: Interval, *operands: Bounded) -> Taylor:
    """The slopes are taken at the real operands, and the curvatures over every point between those and the floats.

    A primitive that never rounds is linear but for its kinks and jumps. So the mean value theorem serves, with its
    slopes over the whole range. The caller adds the jumps.
    """
    exponent = _fixed_exponent(operands[1]) if op == "pow" else None
    rule, floats = derivatives(op, len(operands), exponent), [x.floats for x in operands]
    if PRIMITIVES[op].exact:
        return Taylor(enclosures(rule.slopes, rule, floats))
    slopes = enclosures(rule.slopes, rule, [x.real for x in operands], value)
    if op in _EXACT_REMAINDERS:
        curvatures = _EXACT_REMAINDERS[op](value, slopes[0], *floats)
    else:
        needed = {pair: term for pair, term in rule.curvatures.items() if all(operands[at].error.any() for at in pair)}
        curvatures = dict(zip(needed, enclosures(needed.values(), rule, floats), strict=True))
    # A power jumps at 0^0, and has no slope by its exponent at a negative base.
    return Taylor(slopes, curvatures, floats[0].lower > 0 if op == "pow" and exponent is None else True)


def _fixed_exponent(y: Bounded) -> int | None:
    return small_integer(y.real.lower) if y.real.is_point.all() and not y.error.any() else None


def _of_quotient(value: Interval, slope: Interval, a: Interval, b: Interval) -> Curvatures:
    """ã/b̃ − a/b = (d_a − value × d_b) ÷ b̃, and 1/b̃ = s − s × d_b ÷ b̃ for the slope s = 1/b."""
    both = slope / b
    return {(0, 1): -both, (1, 1): value * both}


def _of_root(value: Interval, slope: Interval, x: Interval) -> Curvatures:
    """√x̃ − √x = s × d − s × d² ÷ (√x + √x̃)², for the slope s = 1 ÷ (2√x)."""
    return {(0, 0): -(slope / (value + function("sqrt", x)).squared())}


_EXACT_REMAINDERS: dict[str, Callable[..., Curvatures]] = {"div": _of_quotient, "sqrt": _of_root}
"""Identities that are much sharper than a second derivative near a pole, where a norm's small variance puts them."""

TAYLOR: dict[str, Callable[..., Taylor]] = {op: partial(_taylor, op) for op in OVER_INTERVALS if op != "select"}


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
