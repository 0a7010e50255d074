"""A tree of splits: how a proof cuts boxes into parts. No arithmetic is here, only comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from nnbounds.certificate.arrays import packed
from nnbounds.records import Positive, Record

_MOST_ROOTS = 1 << 24


@dataclass(frozen=True, eq=False)
class SplitTree(Record):
    """The first `roots` nodes are the boxes given. An axis counts the elements of all inputs, flattened and joined.

    Split k cuts node `parents[k]` in two: node roots + 2k has the points with x[axes[k]] ≤ cuts[k], and the next node
    has the others. So whatever the axes and cuts, the leaves cover the boxes.
    """

    roots: Positive
    parents: Annotated[np.ndarray, packed("<u4")]
    axes: Annotated[np.ndarray, packed("<u4")]
    cuts: Annotated[np.ndarray, packed("<f8")]

    def __post_init__(self) -> None:
        if not (self.parents.ndim == 1 and self.parents.shape == self.axes.shape == self.cuts.shape):
            raise ValueError("each split needs one parent, one axis and one cut")
        if self.roots > _MOST_ROOTS:
            raise ValueError("the tree has too many roots")
        made_before = self.parents < self.roots + 2 * np.arange(len(self.parents))
        if not made_before.all() or len(np.unique(self.parents)) < len(self.parents):
            raise ValueError("each split must cut a node that exists and is not yet cut")
        if not np.isfinite(self.cuts).all():
            raise ValueError("a cut is not a finite number")

    @cached_property
    def leaves(self) -> np.ndarray:
        """The nodes that are not cut, in order."""
        return np.delete(np.arange(self.roots + 2 * len(self.parents)), self.parents)

    def limits(self, nodes: np.ndarray, elements: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node its root, and arrays `above` and `up_to`: it has the root's points with above < x ≤ up_to."""
        above, up_to = np.full((len(nodes), elements), -np.inf), np.full((len(nodes), elements), np.inf)
        nodes = np.array(nodes, np.int64)
        while (rows := np.flatnonzero(nodes >= self.roots)).size:
            splits, second = np.divmod(nodes[rows] - self.roots, 2)
            at, cuts = (rows, self.axes[splits]), self.cuts[splits]
            above[at] = np.maximum(above[at], np.where(second, cuts, -np.inf))
            up_to[at] = np.minimum(up_to[at], np.where(second, np.inf, cuts))
            nodes[rows] = self.parents[splits]
        return nodes, above, up_to
