"""Taylor's theorem for each elementwise primitive, around the real operands.

With d_i the error of operand i, f(floats) − f(reals) = Σ slope_i × d_i + Σ curvature_ij × d_i × d_j, for some numbers
in the intervals given. An interval is unbounded wherever the floats may leave the function's domain.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.intervals import Interval, function
from nnbounds.backends.linearised.bounded import Bounded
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
