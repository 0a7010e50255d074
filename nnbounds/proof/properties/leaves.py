"""Ruling out a box's unsafe conditions at the leaves of its tree, with the weights that the certificate gives."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from nnbounds.certificate.properties import BoxProof
from nnbounds.inputs.properties import Box, Conjunction
from nnbounds.proof.linear.bounds import Relaxed
from nnbounds.proof.linear.ends import Ends, float_above, sum_above
from nnbounds.proof.properties.subject import PropertySubject


@dataclass(frozen=True, eq=False)
class _Table:
    """A row for each inequality: its factors and then its bound, each within `doubt` of the exact number."""

    conjunctions: tuple[Conjunction, ...]
    numbers: np.ndarray
    doubt: np.ndarray
    members: np.ndarray
    """For each conjunction, which rows are its own."""

    @staticmethod
    def of(conjunctions: tuple[Conjunction, ...], size: int) -> _Table:
        owners = [at for at, conjunction in enumerate(conjunctions) for _ in conjunction]
        numbers, doubt = np.zeros((2, max(len(owners), 1), size + 1))
        for row, one in enumerate(one for conjunction in conjunctions for one in conjunction):
            for at, x in (*zip(one.elements, one.factors, strict=True), (size, one.bound)):
                numbers[row, at], doubt[row, at] = float(x), float_above(abs(x - Fraction(float(x))))
        return _Table(conjunctions, numbers, doubt, np.arange(len(conjunctions))[:, None] == (owners or [-1]))


class Leaves:
    """If all of a conjunction held, so would any sum of its inequalities with weights that are not negative."""

    def __init__(self, subject: PropertySubject, box: Box, proof: BoxProof) -> None:
        self.subject, self.box, self.proof = subject, box, proof
        self.table = cache(lambda leader: _Table.of(box.conjunctions(subject.size, leader), subject.size))

    def failing(self, nodes: np.ndarray, are_leaves: np.ndarray, relaxed: Relaxed) -> tuple[int, np.ndarray]:
        """How many of these nodes are leaves, and those of them in which something is not ruled out."""
        if not are_leaves.any():
            return 0, nodes[:0]
        places = np.where(are_leaves, np.searchsorted(self.proof.tree.leaves, nodes), 0)
        tables = [self.table(int(self.proof.leaders[at]) if self.box.free_label else 0) for at in places]
        if not all(tables[0].conjunctions):
            return int(are_leaves.sum()), nodes[are_leaves]
        weights = self.proof.weights[places, None].astype(np.float64) * tables[0].members
        watched = [relaxed.program.outputs[name] for name in self.subject.certificate.property.watched]
        count, integers = len(nodes), relaxed.forms.integers
        each = [relaxed.ends[var].moved(lambda end: _in_rows(end, count)) for var in watched]
        ends = Ends(np.hstack([x.lower for x in each]), np.hstack([x.upper for x in each]))
        with np.errstate(all="ignore"):
            own = tables if self.box.free_label else tables[:1]
            numbers, doubt = np.stack([x.numbers for x in own]), np.stack([x.doubt for x in own])
            sums = integers.matrix_ends(weights, numbers).widened(integers.matrix_above(weights, doubt))
            error = integers.matrix_above(sums.distance_from(sums.mid)[..., :-1], ends.mag[..., None])[..., 0]
            factors = np.split(sums.mid[..., :-1], np.cumsum([x.lower.shape[1] for x in each])[:-1], -1)
            greatest = sum_above(error, relaxed.forms.above(list(zip(watched, factors, strict=True))))
        is_open = ~(greatest < sums.lower[..., -1]) & are_leaves[:, None]
        for row, at in np.argwhere(is_open & ~relaxed.lost[:, None]):
            own_weights = weights[row, at, tables[row].members[at]]
            is_open[row, at] = not _false_between(
                tables[row].conjunctions[at], own_weights, ends.lower[row], ends.upper[row]
            )
        return int(are_leaves.sum()), nodes[is_open.any(1)]


def _false_between(conjunction: Conjunction, weights: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Whether the ends alone rule out an inequality that has a weight. This is exact, and so decides ties."""
    for one in (one for one, weight in zip(conjunction, weights, strict=True) if weight):
        terms = zip(one.elements, one.factors, strict=True)
        greatest = sum(factor * Fraction((upper if factor > 0 else lower)[at]) for at, factor in terms)
        if greatest < one.bound or (one.strict and greatest == one.bound):
            return True
    return False


def _in_rows(x: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(x, (count, *x.shape[1:])).reshape(count, -1)
