"""Judging what is asked of the outputs beyond a tolerance: the top k, cosines, and whether a fault is harmless.

Axis 0 counts inputs. A row lies along the last axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from nnbounds.arith.balls.algebra import divide, mul, reduce, sub
from nnbounds.arith.balls.tensor import POSITIVE, ZERO, Balls, number, where
from nnbounds.arith.directed import rounded_up
from nnbounds.arith.kinds import FINITE, UNDEFINED, UNKNOWN
from nnbounds.certificate.claims import HARMLESS_RATIO, MASK_LEVEL, Claims
from nnbounds.engine.decisions import Agreement, stability, top_agreement
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.roundoff import Roundoff
from nnbounds.errors import UsageError
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import is_float

_GAP_SLACK, _LEAST_GAP, _GAP_DIGITS = 1.005, 1e-12, 3


@dataclass(frozen=True, eq=False)
class Gated:
    fields: list[dict[str, Any]]
    """Those of each input's `InputResult`."""
    undecided: np.ndarray
    """Whether more precision might tell more."""


def require_judgeable(claims: Claims, program: Program) -> None:
    """Before any work is done."""
    k, shape = claims.top_k, next(iter(program.outputs.values())).sizes
    if k and not (shape and shape[-1] > k):
        raise UsageError(f"the top {k} needs a first output with more classes than that, not of shape {list(shape)}")
    if "argmax" in (claims.require or ()) and not (shape and shape[-1] > 1):
        raise UsageError(f"an argmax needs a first output with two classes or more, not of shape {list(shape)}")
    if claims.min_cosine and not any(is_float(var.dtype) and var.rank for var in program.outputs.values()):
        raise UsageError("a cosine needs an output with rows of floats, and the model has none")


def judge_gates(claims: Claims, errors: Mapping[str, Roundoff], first: Roundoff | None) -> Gated:
    """The top k and the cosines, if they are asked for. `first` is the model's first output, if that is at hand."""
    count = len(next(iter(errors.values())).floats)
    columns: dict[str, Sequence[Any]] = {}
    undecided = np.zeros(count, bool)
    if claims.top_k and first:
        found = top_agreement(first.floats, first.real, claims.top_k, first.counted)
        columns["top_k_stable"] = stability(found, first.counted_rows)
        undecided |= [answer is None for answer in columns["top_k_stable"]]
    with_rows = [error for error in errors.values() if is_float(error.dtype) and error.floats.ndim > 1]
    if claims.min_cosine and with_rows:
        each, gaps = zip(*(_cosines(error, claims.min_cosine) for error in with_rows), strict=True)
        met = columns["cosine_met"] = _of_all(each)
        high, low = ([_cosine_below(gap) for gap in end.tolist()] for end in np.max(gaps, axis=0))
        columns["cosine"] = [max(x or 0, claims.min_cosine) if yes else x for x, yes in zip(low, met, strict=True)]
        undecided |= [answer is None or x != y for answer, x, y in zip(met, low, high, strict=True)]
    return Gated([{key: column[at] for key, column in columns.items()} for at in range(count)], undecided)


def _of_all(each: Sequence[Agreement]) -> list[bool | None]:
    """For each input, whether something holds of every row or element of every output."""
    answers = zip(*(stability(one, True) for one in each), strict=True)
    return [all_of(own) for own in answers]


def all_of(answers: Sequence[bool | None]) -> bool | None:
    return False if False in answers else None if None in answers else True


def _cosines(error: Roundoff, least: float) -> tuple[Agreement, np.ndarray]:
    """For each row, whether the cosine is at least `least`. For each input, both ends of the largest 1 − cosine.

    With d = Σ f r and P = Σ f² × Σ r², a cosine is at least c > 0 exactly if d > 0 and d² ≥ c² P. All of that is ball
    arithmetic. Equal infinities are masks, and are left out. Two rows of zeros have the cosine 1. A row with any
    other value that is not finite, or with zeros on one side alone, meets no c.
    """
    counted = np.broadcast_to(error.counted, error.floats.shape)
    own, kinds = error.computed.kinds, error.real.kinds
    broken = (counted & ((own == UNDEFINED) | ((own != kinds) & (kinds != UNKNOWN)))).any(-1, keepdims=True)
    unknown = (counted & (kinds == UNKNOWN)).any(-1, keepdims=True)
    limbs, finite = 2 * error.real.balls.limbs + 4, counted & (own == FINITE) & (kinds == FINITE)
    f, r = (where(finite, x.balls, number(0)) for x in (error.computed, error.real))
    dot, ff, rr = (reduce("add", mul(x, y, limbs), limbs) for x, y in ((f, r), (f, f), (r, r)))
    square, product, threshold = mul(dot, dot, limbs), mul(ff, rr, limbs), Balls.exactly(least)
    margin = sub(square, mul(mul(threshold, threshold, limbs), product, limbs), limbs).bounds()
    no_floats, acute = ff.sign() == ZERO, dot.sign() == POSITIVE
    zeros, may_be_zeros = no_floats & (rr.sign() == ZERO), no_floats & (rr.sign() != POSITIVE)
    certain = ~broken & ~unknown & (zeros | (acute & (margin.lower >= 0)))
    possible = ~broken & (unknown | may_be_zeros | ((dot.bounds().upper > 0) & (margin.upper >= 0)))
    sines = divide(sub(product, square, limbs), where(acute, product, number(Fraction(1))), limbs).bounds().outward()
    known = ~broken & ~unknown & (zeros | acute)
    squared = [np.where(known, np.clip(np.nan_to_num(end, nan=1), 0, 1), 1) for end in sines]
    return Agreement(certain, possible), np.array([per_input_maximum(s / (1 + np.sqrt(1 - s)), 0) for s in squared])


def _cosine_below(gap: float) -> float | None:
    """A short number under 1 − gap, if that is positive.

    The slack is far above the few float64 roundings since the balls, and lets a coarser evaluation confirm it.
    """
    cosine = float(1 - Decimal(repr(rounded_up(gap * _GAP_SLACK + _LEAST_GAP, _GAP_DIGITS))))
    return cosine if cosine > 0 else None


def errors_are_small(errors: Sequence[Roundoff], by_row: bool) -> list[bool | None]:
    """For each input, whether the errors are too small to pass for the signal, as an absorbed fault needs."""
    return _of_all([_small(error, by_row) for error in errors])


def signal(sizes: np.ndarray, values: np.ndarray, by_row: bool) -> np.ndarray:
    """What an element's error is set beside: its own size, or the largest in its row or output that is no mask's."""
    axes = tuple(range(1, sizes.ndim))[-1 if by_row else 0 :]
    return np.asarray(np.maximum(sizes, np.where(values > MASK_LEVEL, sizes, 0).max(axes, keepdims=True, initial=0)))


def _small(error: Roundoff, by_row: bool) -> Agreement:
    """For each element, whether HARMLESS_RATIO × |float − real| ≤ its signal. An integer must have no error.

    The signal grows with the sizes and with the values, so their lower and upper ends bound it. The ratio is a power
    of two, so the products are exact, or overflow where the true ones exceed every float64 too.
    """
    lower, upper = error.real.balls.bounds().outward()
    finite = error.counted & (error.real.kinds == FINITE)
    least = signal(np.where(finite, np.maximum(np.maximum(lower, -upper), 0), 0), lower, by_row)
    most = signal(np.where(finite, np.maximum(-lower, upper), 0), upper, by_row)
    if not is_float(error.dtype):
        least = most = np.zeros(())
    unknown = per_input_maximum(error.counted & (error.real.kinds == UNKNOWN), False, keepdims=True)
    undefined = error.counted & (error.real.kinds == UNDEFINED)
    with np.errstate(over="ignore"):
        nearest, farthest = (end * HARMLESS_RATIO for end in error.interval)
    return Agreement(farthest <= least, ~undefined & (unknown | (nearest <= most)))
