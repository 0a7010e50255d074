"""Lines for a smooth function f of one operand that varies.

Its range is cut into pieces. On one of width h, f is within h²/8 × |f″| of its chord: under it where f″ is positive,
and over it elsewhere. So for any slope s, the values at the cuts bound f(x) − s x. So do the piece's own ends.
"""

from collections.abc import Sequence

import numpy as np

from nnbounds.ir.patterns import is_self_product
from nnbounds.ir.program import Binding
from nnbounds.proof.linear.ends import Ends, product_above, sum_above
from nnbounds.proof.linear.functions import FUNCTIONS, ONE, TWO, function, power, square
from nnbounds.proof.linear.relaxations import Line, Relaxation, Step
from nnbounds.semantics.formats import is_float

_CUTS = 8


def is_curve(binding: Binding, varying: Sequence[bool]) -> bool:
    """A library function, a square, or a constant divided by what varies."""
    reciprocal = binding.op == "div" and list(varying) == [False, True]
    return is_float(binding.var.dtype) and (binding.primitive.library or is_self_product(binding) or reciprocal)


def curve_ends(binding: Binding, x: Ends, y: Ends | None = None) -> Ends:
    if y is None:
        return function(binding.op, x)
    return power(x, y) if binding.primitive.library else square(x) if is_self_product(binding) else x * y.inverse()


def _bend(binding: Binding, position: int, value: Ends, x: Ends, y: Ends | None = None) -> Ends:
    """The second derivative by the operand at this position."""
    if y is None:
        return FUNCTIONS[binding.op].bend(x, value)
    if not binding.primitive.library:
        return TWO if is_self_product(binding) else TWO * value * square(y.inverse())
    return value * square(function("log", x)) if position else y * (y - ONE) * power(x, y - TWO)


def curve(step: Step, *operands: Ends) -> Relaxation:
    return curve_within(step, curve_ends(step.binding, *operands), operands)


def curve_within(step: Step, ends: Ends, operands: Sequence[Ends]) -> Relaxation:
    binding = step.binding
    if len({arg for arg, varying in zip(binding.args, step.varying, strict=True) if varying}) != 1:
        return Relaxation(ends)
    position = list(step.varying).index(True)
    least, most, _ = np.broadcast_arrays(operands[position].lower, operands[position].upper, ends.upper)
    cuts = np.stack([least, *(least + (most - least) * (k / (_CUTS - 1)) for k in range(1, _CUTS - 1)), most])
    cuts = np.maximum.accumulate(np.minimum(cuts, most))

    def at(x: Ends) -> list[Ends]:
        return [x if varying else other for other, varying in zip(operands, step.varying, strict=True)]

    pieces = Ends(cuts[:-1], cuts[1:])
    at_cuts, on_pieces = curve_ends(binding, *at(Ends.at(cuts))), curve_ends(binding, *at(pieces))
    bend, width = _bend(binding, position, on_pieces, *at(pieces)), sum_above(pieces.upper, -pieces.lower)
    reach = product_above(product_above(width, width), 0.125)
    lines = []
    for sign, signed in ((-1, Ends.__neg__), (1, lambda x: x)):
        bulge = product_above(reach, np.maximum(-signed(bend).lower, 0))
        slope, offset = _over(cuts, signed(at_cuts).upper, signed(on_pieces).upper, bulge, signed(ends).upper)
        lines.append(Line([sign * slope if own == position else 0.0 for own in range(len(operands))], sign * offset))
    return Relaxation(ends, *lines)


def _over(
    cuts: np.ndarray, at_cuts: np.ndarray, on_pieces: np.ndarray, bulge: np.ndarray, anywhere: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(s, c) with f(x) ≤ s x + c, from these upper bounds on f. It is level unless that is lower in the middle.

    Any slope would do. This is that of the highest chord across the middle.
    """
    at_cuts, half = np.broadcast_to(at_cuts, cuts.shape), _CUTS // 2
    slope, highest = np.zeros(cuts.shape[1:]), np.full(cuts.shape[1:], -np.inf)
    for left, right in ((left, right) for left in range(half) for right in range(half, _CUTS)):
        rise = at_cuts[right] - at_cuts[left]
        height = at_cuts[left] + rise * ((half - 0.5 - left) / (right - left))
        slope = np.where(height > highest, rise / (cuts[right] - cuts[left]), slope)
        highest = np.fmax(height, highest)
    less_line = product_above(-slope, cuts)
    excess = sum_above(at_cuts, less_line)
    by_chords = sum_above(np.maximum(excess[:-1], excess[1:]), bulge)
    offset = np.fmin(by_chords, sum_above(on_pieces, np.maximum(less_line[:-1], less_line[1:]))).max(0)
    useful = np.isfinite(offset) & (slope * (cuts[0] / 2 + cuts[-1] / 2) + offset < anywhere)
    return np.where(useful, slope, 0.0), np.where(useful, offset, anywhere)
