"""Bounding a weighted sum of a tensor's elements, by putting each relaxation in its tensor's place, last first.

With weights w on a tensor z, w·z ≤ Σ pulled weights · operand + w⁺·offset.upper + w⁻·offset.lower. The inputs have no
terms, and their box is their offset, so in the end only a number is left.

All of this runs in float64, rounded to nearest, and is paid for beforehand. The computed w is taken as it is. A product
of it with a slope or an offset then goes through fewer than N roundings, whatever the order of the sums, before it is
part of the next weights or of the result. So it is off by under N × 2^-52 of its magnitude, and the bound by under
N × 2^-52 × |w|·(size + |offset|), which each offset is widened by. A product that underflows loses under 2^-1022. There
are fewer than 2^62 of those, and each is then multiplied by 1 or by an element of a tensor.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.directed import or_infinite, plus, roundings_cost, sum_above, times
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.linear_bounds.terms import Lines, Rows, Same, Term
from nnbounds.ir.program import Program, Var

_ELEMENTS_AT_ONCE = 1 << 15
"""In the weights on one tensor, so that they stay in the cache."""
_UNDERFLOW = 2.0**-960


@dataclass(frozen=True, eq=False)
class Plane:
    bound: np.ndarray
    """At least the weighted sum, anywhere in the box. It is infinite if there is no bound."""
    slopes: np.ndarray
    """By each input element, of the linear function whose greatest value that is. They are a guide, and no claim."""


@dataclass(frozen=True, eq=False)
class _Relaxation:
    terms: Sequence[Term]
    offset: Interval | None
    """Flat, and widened. None for exactly 0."""


class Substitution:
    """The relaxations of a program's varying tensors over some boxes, added in the program's order."""

    def __init__(self, program: Program, count: int, deadline: float = math.inf) -> None:
        self.program, self.deadline = program, deadline
        self.relaxations: dict[Var, _Relaxation] = {}
        widest = max((math.prod(var.sizes) for var in program.varying), default=1) or 1
        self.rows_at_once = max(_ELEMENTS_AT_ONCE // widest, min(32, 4 * _ELEMENTS_AT_ONCE // widest), 1)
        # One sum within a rule, one over a tensor, and one over the readers of a tensor or over the steps.
        self.roundings = 2 * widest + 4 * sum(len(b.args) + 1 for b in program.bindings) + 64
        self.largest = np.ones(count)
        self.widths: np.ndarray | None = None
        """Of the boxes' sides, if `blame` is wanted."""
        self.blame = np.zeros(())
        """For each box and side, its shares of the tightened elements' ranges, added up. A guide to where to split."""

    def add(self, var: Var, lines: Lines, error: np.ndarray | None = None) -> None:
        """The tensor is within `error` of what `lines` hold. One that only shifts its operand takes over its terms."""
        self.largest = np.fmax(self.largest, lines.ends.mag.reshape(len(lines.ends.mag), -1).max(1, initial=0))
        terms, offset = lines.terms, lines.offset
        shifted = terms[0].operand if len(terms) == 1 and isinstance(terms[0], Same) else None
        taken = self.relaxations[shifted] if shifted and self._is_private(shifted) else None
        if taken and offset is ZERO and error is None:
            self.relaxations[var] = taken
            return
        size = np.abs(offset.lower) + np.abs(offset.upper) + lines.size + (0.0 if error is None else error)
        slack = roundings_cost(size, self.roundings) + (0.0 if error is None else error)
        ends = [_flat(end, var) for end in (offset.lower - slack, offset.upper + slack)]
        if taken and taken.offset:
            ends = [ends[0] + taken.offset.lower, ends[1] + taken.offset.upper]
        self.relaxations[var] = _Relaxation(taken.terms if taken else terms, Interval(*ends))

    def _is_private(self, var: Var) -> bool:
        return len(self.program.uses[var]) == 1 and self.program.definition[var].op != "input"

    def above(self, weights: Mapping[Var, np.ndarray], boxes: np.ndarray, watched: Sequence[Var] = ()) -> Plane:
        """For each row: of the sum over these tensors, in that row's box. `slopes` joins the weights on `watched`."""
        parts = [
            self._above({var: rows[at : at + self.rows_at_once] for var, rows in weights.items()}, own, watched)
            for at in range(0, max(len(boxes), 1), self.rows_at_once)
            for own in [boxes[at : at + self.rows_at_once]]
        ]
        return Plane(np.concatenate([x.bound for x in parts]), np.concatenate([x.slopes for x in parts]))

    def _above(self, pending: dict[Var, np.ndarray], boxes: np.ndarray, watched: Sequence[Var]) -> Plane:
        total, seen = np.zeros(len(boxes)), {}
        for var, relaxation in reversed(self.relaxations.items()) if len(boxes) else ():
            if var not in pending:
                continue
            rows = Rows(pending.pop(var), boxes)
            if var in watched:
                seen[var] = rows.weights
            if offset := relaxation.offset:
                total += np.vecdot(rows.positive, rows.own(offset.upper))
                total += np.vecdot(rows.negative, rows.own(offset.lower))
            for term in relaxation.terms:
                pulled = term.pull(rows)
                pending[term.operand] = pending[term.operand] + pulled if term.operand in pending else pulled
        slopes = [seen.get(var, np.zeros((len(boxes), math.prod(var.sizes)))) for var in watched]
        bound = np.where(np.isfinite(total), sum_above(total, times(plus(self.largest[boxes]), _UNDERFLOW)), np.inf)
        return Plane(or_infinite(bound), np.concatenate([np.zeros((len(boxes), 0)), *slopes], 1))

    def tightened(self, var: Var, ends: Interval, wanted: np.ndarray) -> Interval:
        """With a backward pass for both ends of each wanted element. `wanted` has a row for each box."""
        flat = wanted.reshape(len(wanted), -1)
        boxes, elements = np.nonzero(flat)
        if not len(boxes):
            return ends
        lower, upper = (np.array(np.broadcast_to(end, wanted.shape), order="C") for end in (ends.lower, ends.upper))
        half = max(self.rows_at_once // 2, 1)
        for start in range(0, len(boxes), half):
            if time.monotonic() > self.deadline:
                break
            at = boxes[start : start + half], elements[start : start + half]
            count = len(at[0])
            weights = np.zeros((2, count, flat.shape[1]))
            weights[:, np.arange(count), at[1]] = [[1.0], [-1.0]]
            inputs = () if self.widths is None else list(self.program.inputs.values())
            plane = self._above({var: weights.reshape(2 * count, -1)}, np.tile(at[0], 2), inputs)
            bound = plane.bound
            if self.widths is not None:
                shares = (np.abs(plane.slopes[:count]) + np.abs(plane.slopes[count:])) * self.widths[at[0]]
                owners, starts = np.unique(at[0], return_index=True)
                self.blame[owners] += np.add.reduceat(np.nan_to_num(shares / shares.sum(1, keepdims=True)), starts)
            upper.reshape(flat.shape)[at] = np.minimum(upper.reshape(flat.shape)[at], bound[:count])
            lower.reshape(flat.shape)[at] = np.maximum(lower.reshape(flat.shape)[at], -bound[count:])
        return Interval(lower, upper)


def _flat(x: np.ndarray, var: Var) -> np.ndarray:
    count = len(x) if np.ndim(x) > var.rank else 1
    return np.broadcast_to(x, (count, *var.sizes)).reshape(count, -1)
