"""The argmax of the first output, in floats and in the reals. Axis 0 counts inputs."""

from dataclasses import dataclass

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.balls.tensor import NEGATIVE, POSITIVE
from nnbounds.arith.kinds import UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.roundoff import Roundoff

NO_CLASS = -1
"""The choice of a row that holds a NaN. It is never right, and never stable."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """For each row, whether the real argmax is certainly at an index, and whether it may be."""

    certain: np.ndarray
    possible: np.ndarray


def float_argmax(floats: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(floats).any(-1, keepdims=True), NO_CLASS, floats.argmax(-1, keepdims=True))


def agreement(real: Reals, index: np.ndarray) -> Agreement:
    """Ties go to the first index. A row with an undefined entry has no argmax."""
    certain, possible = reals.standing(real, np.maximum(index, 0))
    defined = (index != NO_CLASS) & ~(real.kinds == UNDEFINED).any(-1, keepdims=True)
    return Agreement(certain & defined & ~(real.kinds == UNKNOWN).any(-1, keepdims=True), possible & defined)


def top_agreement(floats: np.ndarray, real: Reals, k: int) -> Agreement:
    """Whether the k entries that are largest in floats, ties going to the first, all exceed the others in the reals.

    A tie across that line is left undecided.
    """
    ranking = floats.shape[-1] - 1 - np.argsort(floats[..., ::-1], axis=-1, kind="stable")
    chosen = np.zeros(floats.shape, bool)
    np.put_along_axis(chosen, ranking[..., -k:], True, -1)
    limbs = real.balls.limbs + 1
    lowest = Reals.exactly(np.array(-np.inf))
    best_outside = reals.row_maximum(reals.where(chosen, lowest, real), limbs)
    worst_inside = reals.row_maximum(reals.where(chosen, reals.unary("neg", real, limbs), lowest), limbs)
    sign = reals.compare(reals.unary("neg", worst_inside, limbs), best_outside)
    defined = ~np.isnan(floats).any(-1, keepdims=True) & (sign != reals.UNORDERED)
    return Agreement(defined & (sign == POSITIVE), defined & (sign != NEGATIVE))


def argmax_stability(output: Roundoff) -> list[bool | None]:
    if not output.has_rows:
        return [None] * len(output.floats)
    return stability(agreement(output.real, float_argmax(output.floats)), output.counted_rows)


def stability(found: Agreement, counted: np.ndarray | bool) -> list[bool | None]:
    uncertain = per_input_maximum(counted & ~found.certain, False).tolist()
    differs = per_input_maximum(counted & ~found.possible, False).tolist()
    return [False if no else None if maybe else True for maybe, no in zip(uncertain, differs, strict=True)]
