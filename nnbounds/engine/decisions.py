"""The argmax of the first output, in floats and in the reals. Axis 0 counts inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.balls.tensor import NEGATIVE, POSITIVE
from nnbounds.arith.kinds import FINITE, UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.certificate.diagnosis import ArgmaxFlip
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.roundoff import Roundoff
from nnbounds.semantics.formats import integer_limits, is_float

NO_CLASS = -1
"""The choice of a row that holds a NaN. It is never right, and never stable."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """For each row, whether the real argmax is certainly at an index, and whether it may be."""

    certain: np.ndarray
    possible: np.ndarray


def _any_counted(marks: np.ndarray, counted: np.ndarray | bool) -> np.ndarray:
    return np.asarray((marks & counted).any(-1, keepdims=True))


def float_argmax(floats: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """Here and below, an entry that is not `counted` is no part of its row."""
    if not np.all(counted):
        lowest = -np.inf if is_float(floats.dtype) else integer_limits(floats.dtype)[0]
        floats = np.where(counted, floats, floats.dtype.type(lowest))
    leaders = (floats == floats.max(-1, keepdims=True)) & counted
    return np.where(np.isnan(floats).any(-1, keepdims=True), NO_CLASS, leaders.argmax(-1, keepdims=True))


def agreement(real: Reals, index: np.ndarray, counted: np.ndarray | bool = True) -> Agreement:
    """Ties go to the first index. A row with an undefined entry has no argmax."""
    certain, possible = reals.standing(real, np.maximum(index, 0), counted)
    defined = _any_counted(np.arange(real.shape[-1]) == index, counted) & ~_any_counted(
        real.kinds == UNDEFINED, counted
    )
    return Agreement(certain & defined & ~_any_counted(real.kinds == UNKNOWN, counted), possible & defined)


def top_agreement(floats: np.ndarray, real: Reals, k: int, counted: np.ndarray | bool = True) -> Agreement:
    """Whether the k entries that are largest in floats, ties going to the first, all exceed the others in the reals.

    A tie across that line is left undecided. A row of k entries or fewer has no others.
    """
    counted = np.broadcast_to(counted, floats.shape)
    ranking = floats.shape[-1] - 1 - np.lexsort((floats[..., ::-1], counted[..., ::-1]))
    chosen = np.zeros(floats.shape, bool)
    np.put_along_axis(chosen, ranking[..., -k:], True, -1)
    inside, outside = counted & chosen, counted & ~chosen
    limbs = real.balls.limbs + 1
    lowest = Reals.exactly(np.array(-np.inf))
    best_outside = reals.row_maximum(reals.where(outside, real, lowest), limbs)
    worst_inside = reals.row_maximum(reals.where(inside, reals.unary("neg", real, limbs), lowest), limbs)
    sign = reals.compare(reals.unary("neg", worst_inside, limbs), best_outside)
    defined = ~_any_counted(np.isnan(floats), counted) & (sign != reals.UNORDERED)
    unopposed = ~outside.any(-1, keepdims=True) & (worst_inside.kinds != UNKNOWN)
    return Agreement(defined & ((sign == POSITIVE) | unopposed), defined & (sign != NEGATIVE))


def argmax_stability(output: Roundoff) -> list[bool | None]:
    if not output.has_rows:
        return [None] * len(output.floats)
    chosen = float_argmax(output.floats, output.counted)
    return stability(agreement(output.real, chosen, output.counted), output.counted_rows)


def argmax_flips(output: Roundoff, stable: Sequence[bool | None], indices: np.ndarray) -> list[ArgmaxFlip | None]:
    """For each input that is not `stable`. `indices` are the inputs' places in the whole set."""
    if False not in stable:
        return [None] * len(stable)
    chosen, counted = float_argmax(output.floats, output.counted), np.broadcast_to(output.counted, output.floats.shape)
    differing = (output.counted_rows & ~agreement(output.real, chosen, output.counted).possible)[..., 0]

    def flip(at: int) -> ArgmaxFlip:
        rows = np.argwhere(differing[at])
        place = (at, *rows[0].tolist())
        row = reals.moved(lambda a: a[..., *place, :], output.real)
        float_class = None if (own := int(chosen[place].item())) == NO_CLASS else own
        real_class, margin = _leader(row, counted[place], float_class)
        return ArgmaxFlip(int(indices[at]), place[1:], len(rows), float_class, real_class, margin)

    return [flip(at) if answer is False else None for at, answer in enumerate(stable)]


def _leader(row: Reals, counted: np.ndarray, rival: int | None) -> tuple[int | None, float | None]:
    """The likeliest argmax of one real row, and about how far it is above a rival that it is known to beat."""
    if (counted & (row.kinds == UNDEFINED)).any():
        return None, None
    classes = np.flatnonzero(counted & (np.arange(len(counted)) != rival))
    if not classes.size:
        return None, None
    leader = int(classes[reals.argmax(reals.moved(lambda a: a[..., classes], row))[0].item()])
    if rival is None:
        return leader, None
    lower, upper = (float(end.item()) for end in lead(row, np.array([rival]), counted))
    middle = float(f"{max(-lower / 2 - upper / 2, 0):.4g}") if np.isfinite([lower, upper]).all() else np.inf
    return leader, middle if middle < np.inf else None


def lead(real: Reals, index: np.ndarray, counted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """For each row, both ends of the entry at `index` less the largest of the others. Unknown ends are infinite."""
    limbs, chosen = real.balls.limbs + 1, np.arange(real.shape[-1]) == index
    lowest = Reals.exactly(np.array(-np.inf))
    own, best = (reals.row_maximum(reals.where(marks, real, lowest), limbs) for marks in (chosen, counted & ~chosen))
    gap = reals.binary("sub", own, best, limbs)
    lower, upper = gap.balls.bounds().outward()
    finite, unopposed = gap.kinds == FINITE, (own.kinds == FINITE) & (best.kinds == lowest.kinds)
    return np.where(finite, lower, np.where(unopposed, np.inf, -np.inf)), np.where(finite, upper, np.inf)


def stability(found: Agreement, counted: np.ndarray | bool) -> list[bool | None]:
    uncertain = per_input_maximum(counted & ~found.certain, False).tolist()
    differs = per_input_maximum(counted & ~found.possible, False).tolist()
    return [False if no else None if maybe else True for maybe, no in zip(uncertain, differs, strict=True)]
