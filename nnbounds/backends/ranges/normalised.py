"""What is known of a softmax or a norm whatever its operand is, rounding included.

All of it rests on one fact. If each step of a chain gives at least (1 − r_i) × its exact result − a_i, and no step
magnifies an earlier loss, then computed ≥ (1 − Σr) × ideal − Σa. With a positive floor f under the computed value,
ideal ≤ computed × (1 + Σa ÷ f) ÷ (1 − Σr).
"""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from nnbounds.arith.directed import above, product_above, sum_above, up
from nnbounds.backends.local_error import Error, LocalError
from nnbounds.backends.ranges.rounding import sum_error
from nnbounds.backends.ranges.sums import Envelope
from nnbounds.backends.ranges.values import Range
from nnbounds.ir.patterns import Normalised, Path, SoftmaxSum, Step
from nnbounds.ir.program import Binding, Var
from nnbounds.semantics.formats import FORMATS
from nnbounds.semantics.profiles import Profile

Ranges = Mapping[Var, Range]


def _ends(ranges: Ranges, var: Var) -> tuple[Fraction, Fraction]:
    return Fraction(ranges[var].lower.min()), Fraction(ranges[var].upper.max())


def step_errors(path: Path, profile: Profile) -> list[Error]:
    """A division may round twice, as a reciprocal and a product."""
    steps = (step.binding for step in path for _ in range(2 if step.binding.op == "div" else 1))
    return [LocalError.of(binding, profile).step_error(binding.op) for binding in steps]


def _total(errors: list[Error]) -> Error:
    return sum(errors, Error())


def _excess(loss: Error, floor: Fraction) -> Fraction | None:
    return (1 + loss.absolute / floor) / (1 - loss.relative) if floor > 0 and loss.relative < 1 else None


def least_total(binding: Binding, pattern: SoftmaxSum, profile: Profile) -> float:
    """A row's largest entry gives the term exp(−d) ≥ 1 − d, for d the flush limit, and no term is negative."""
    count = binding.terms
    loss = _total([*step_errors((Step(pattern.exp), *pattern.casts), profile), sum_error(binding, count, profile)])
    exp = LocalError.of(pattern.exp, profile)
    drift = exp.online_drift(count) + Fraction(exp.flush_limit)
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
    each, summing = _total(step_errors(pattern.terms, profile)), sum_error(pattern.sum, count, profile)
    summed = Error(each.relative + summing.relative, count * each.absolute + summing.absolute)
    if pattern.root is None:
        signed = ranges[pattern.terms[-1].binding.args[0] if pattern.terms else pattern.sum.args[0]].lower.min() < 0
        ratio = None if signed else _excess(_total([summed, *step_errors(pattern.divisor, profile)]), floor)
    else:
        means = [_ends(ranges, s.other) for s in pattern.radicand if s.binding.op == "div" and s.other is not None]
        least, most = means[0] if means else (Fraction(1), Fraction(1))
        loss = _total([Error(summed.relative, summed.absolute / least), *step_errors(pattern.radicand, profile)])
        before = _excess(loss, _ends(ranges, pattern.root.args[0])[0])
        after = _excess(_total(step_errors((Step(pattern.root), *pattern.divisor), profile)), floor)
        root = before and float(up(math.sqrt(above(most * before))))
        ratio = Fraction(root) * after if root and after and root < math.inf else None
    if ratio is None:
        return None
    errors = step_errors(pattern.quotient, profile)
    growth = math.prod(1 + error.relative + error.absolute * ceiling for error in errors)
    bound = above(growth * (ratio + count * _total(errors).absolute * max(Fraction(1), 1 / floor)))
    return bound if bound < math.inf else None


def envelope(
    order: int, norm: float, errors: list[Error], scale: np.ndarray | None, shift: np.ndarray | None
) -> Envelope:
    """Rows of that norm, times a scale and plus a shift of these magnitudes, with these roundings on the way.

    Together they multiply a magnitude by at most G = Π(1 + r_i). What underflow adds may be scaled too.
    """
    growth, lost = above(Fraction(math.prod(1 + error.relative for error in errors))), above(_total(errors).absolute)
    scale = np.ones(1) if scale is None else scale
    offset = sum_above(product_above(sum_above(scale, 1.0), lost), 0.0 if shift is None else shift)
    return Envelope(order, product_above(product_above(scale, norm), growth), product_above(offset, growth))
