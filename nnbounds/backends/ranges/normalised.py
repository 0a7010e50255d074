"""What is known of a softmax or a norm whatever its operand is, rounding included.

All of it rests on one fact. If each step of a chain gives at least (1 − r_i) × its exact result − a_i, and no step
magnifies an earlier loss, then computed ≥ (1 − Σr) × ideal − Σa. With a positive floor f under the computed value,
ideal ≤ computed × (1 + Σa ÷ f) ÷ (1 − Σr).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from nnbounds.arith.directed import above, product_above, sum_above, up
from nnbounds.backends.ranges.rounding import Error, step_error, sum_error, total
from nnbounds.backends.ranges.sums import Envelope
from nnbounds.backends.ranges.values import Range
from nnbounds.ir.patterns import Normalised, Path, SoftmaxSum, Step
from nnbounds.ir.program import Binding, Var
from nnbounds.semantics.formats import FORMATS, Format
from nnbounds.semantics.profiles import Profile

Ranges = Mapping[Var, Range]


def _ends(ranges: Ranges, var: Var) -> tuple[Fraction, Fraction]:
    return Fraction(ranges[var].lower.min()), Fraction(ranges[var].upper.max())


def _errors(path: Path, profile: Profile) -> list[Error]:
    """A division may round twice, as a reciprocal and a product."""
    return [step_error(s.binding, profile) for s in path for _ in range(2 if s.binding.op == "div" else 1)]


def _excess(loss: Error, floor: Fraction) -> Fraction | None:
    return (1 + loss.absolute / floor) / (1 - loss.relative) if floor > 0 and loss.relative < 1 else None


def shift_limit(binding: Binding, profile: Profile) -> float:
    """x − max(x) is at most this, and is at least its negative somewhere in each row. It is 0 but for flushing."""
    return FORMATS[binding.var.dtype].smallest_normal if profile.flush else 0.0


def online_drift(exp: Binding, count: int, profile: Profile) -> Fraction:
    """A running maximum rescales a term up to `count` times, each time by an exponential and a product."""
    if not profile.online_softmax:
        return Fraction(0)
    error = step_error(exp, profile)
    return count * (error.relative + error.absolute + 4 * Fraction(FORMATS[exp.var.dtype].unit_roundoff))


def least_total(binding: Binding, pattern: SoftmaxSum, profile: Profile) -> float:
    """A row's largest entry gives the term exp(−d) ≥ 1 − d, for d the shift limit, and no term is negative."""
    count = binding.args[0].sizes[-1]
    loss = total([*_errors((Step(pattern.exp), *pattern.casts), profile), sum_error(binding, count, profile)])
    drift = online_drift(pattern.exp, count, profile) + Fraction(shift_limit(pattern.exp, profile))
    return max(-above(loss.relative + loss.absolute + drift - 1), 0.0)


def _is_harmless(step: Step, ranges: Ranges) -> bool:
    """Whether a step on the way to the denominator is what the pattern takes it for."""
    if step.other is None:
        return True
    least, most = _ends(ranges, step.other)
    normal = FORMATS[step.binding.var.dtype].smallest_normal
    demands = {"pow": least == most == 2, "add": least >= 0, "max": True, "div": 1 <= least <= most <= 1 / normal}
    return demands[step.binding.op] and not ranges[step.other].kinds.any()


def radius(pattern: Normalised, ranges: Ranges, profile: Profile) -> float | None:
    """A bound on the norm of each row of the result, or None if a precondition fails.

    The computed denominator d is at least ‖x‖ ÷ ρ, by the fact above: for order 2 it is used before the root, where
    the ideal is Σx² ÷ the mean's divisor, and again after it. Each later rounding multiplies an entry by at most
    1 + u, or by 1 + u + a × d if it is of 1 ÷ d, or else adds a, which is then divided by d at worst.
    """
    count = pattern.sum.args[0].sizes[-1]
    if not all(_is_harmless(step, ranges) for step in (*pattern.terms, *pattern.radicand, *pattern.divisor)):
        return None
    if any(step.other is not None and _ends(ranges, step.other) != (1, 1) for step in pattern.quotient):
        return None
    floor, ceiling = _ends(ranges, pattern.denominator)
    each, summing = total(_errors(pattern.terms, profile)), sum_error(pattern.sum, count, profile)
    summed = Error(each.relative + summing.relative, count * each.absolute + summing.absolute)
    if pattern.root is None:
        signed = ranges[pattern.terms[-1].binding.args[0] if pattern.terms else pattern.sum.args[0]].lower.min() < 0
        ratio = None if signed else _excess(total([summed, *_errors(pattern.divisor, profile)]), floor)
    else:
        means = [_ends(ranges, s.other) for s in pattern.radicand if s.binding.op == "div" and s.other is not None]
        least, most = means[0] if means else (Fraction(1), Fraction(1))
        loss = total([Error(summed.relative, summed.absolute / least), *_errors(pattern.radicand, profile)])
        before = _excess(loss, _ends(ranges, pattern.root.args[0])[0])
        after = _excess(total(_errors((Step(pattern.root), *pattern.divisor), profile)), floor)
        root = before and float(up(math.sqrt(above(most * before))))
        ratio = Fraction(root) * after if root and after and root < math.inf else None
    if ratio is None:
        return None
    errors = _errors(pattern.quotient, profile)
    growth = math.prod(1 + error.relative + error.absolute * ceiling for error in errors)
    bound = above(growth * (ratio + count * total(errors).absolute * max(Fraction(1), 1 / floor)))
    return bound if bound < math.inf else None


def envelope(
    order: int, norm: float, errors: list[Error], scale: np.ndarray | None, shift: np.ndarray | None
) -> Envelope:
    """Rows of that norm, times a scale and plus a shift of these magnitudes, with these roundings on the way.

    Together they multiply a magnitude by at most G = Π(1 + r_i). What underflow adds may be scaled too.
    """
    growth, lost = above(Fraction(math.prod(1 + error.relative for error in errors))), above(total(errors).absolute)
    scale = np.ones(1) if scale is None else scale
    offset = sum_above(product_above(sum_above(scale, 1.0), lost), 0.0 if shift is None else shift)
    return Envelope(order, product_above(product_above(scale, norm), growth), product_above(offset, growth))


def truncation(format: Format) -> Error:
    return Error(2 * Fraction(format.unit_roundoff), Fraction(format.smallest_normal))
