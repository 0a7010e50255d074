"""Halving a box until linear bounds rule out the unsafe outputs in every part."""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.verify.conditions import Ruling, scaled_to_one
from nnbounds.analysis.verify.problem import Problem
from nnbounds.analysis.verify.search import Search
from nnbounds.arith.directed import on_grid, up
from nnbounds.arith.intervals import Interval
from nnbounds.arith.native import for_each
from nnbounds.certificate.properties import BoxProof
from nnbounds.certificate.splits import SplitTree
from nnbounds.ir.kinks import kinks
from nnbounds.semantics.formats import FORMATS

_MOST_AT_ONCE = 512
_ELEMENTS_AT_ONCE = 1 << 21
_MOST_BYTES = 1 << 29
"""Of the open parts. Beyond it the newest go first, which closes them."""
_BY_WIDTH = 0.05
"""What the width alone of a float's side counts, beside its influence. Integers have no slopes."""


@dataclass(frozen=True, eq=False)
class _Open:
    """A part that is still to be cut."""

    node: int
    ends: np.ndarray
    kept: np.ndarray
    """The ranges that its halves start from."""
    axis: int


class Splitting:
    """The proof of one box, as far as it has come. What becomes of a part does not depend on when it is taken."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self.problem, self.search, self.conditions = problem, search, problem.conditions[search.box]
        self.root = np.stack([end[search.box] for end in problem.domain.outer])
        self.kinks = [step.var for step in kinks(problem.bounds.program)]
        elements = problem.bounds.program.varying_elements
        self.at_once = min(max(_ELEMENTS_AT_ONCE // (elements + problem.size**2), 2), _MOST_AT_ONCE)
        self.open: list[tuple[float, int, _Open]] = []
        self.splits: list[tuple[int, int, float]] = []
        self.choices: list[np.ndarray] = []
        self.leaves: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.stuck: np.ndarray | None = None
        """A point at which the bounds fail, so that no proof can be found."""

    @property
    def nodes(self) -> int:
        return sum(map(len, self.choices))

    @property
    def has_work(self) -> bool:
        return bool(self.open) or not self.choices

    def advance(self, deadline: float) -> None:
        """Bound the root, or else the halves of the parts whose outputs came nearest to being unsafe."""
        if not self.choices:
            self._bound(self.root[None], None, deadline)
            return
        parts = [
            heapq.heappop(self.open)[2]
            for _ in range(min(self.at_once * self.problem.effort.jobs // 2, len(self.open)))
        ]
        ends = np.repeat(np.stack([part.ends for part in parts]), 2, 0)
        left, axes = 2 * np.arange(len(parts)), np.array([part.axis for part in parts])
        cuts, after = self._cuts(ends[left, 0, axes], ends[left, 1, axes], axes)
        ends[left, 1, axes], ends[left + 1, 0, axes] = cuts, after
        self.splits += zip((part.node for part in parts), axes.tolist(), cuts.tolist(), strict=True)
        self._bound(ends, np.repeat(np.stack([part.kept for part in parts]), 2, 0), deadline)

    def _cuts(self, lower: np.ndarray, upper: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last value of each first half, and the first of the second. The reals have none between, and share it."""
        domain, cuts = self.problem.domain, np.clip(lower / 2 + upper / 2, lower, np.nextafter(upper, -np.inf))
        after = cuts.copy()
        for name, place in domain.places.items():
            own, format = (place.start <= axes) & (axes < place.stop), FORMATS.get(domain.types[name])
            if format is None:
                cuts[own] = np.floor(cuts[own])
                after[own] = cuts[own] + 1
            elif not domain.real:
                cuts[own] = on_grid(cuts[own], format, np.floor)
                after[own] = on_grid(up(cuts[own]), format, np.ceil)
        return cuts, after

    def _bound(self, ends: np.ndarray, kept: np.ndarray | None, deadline: float) -> None:
        first, middles = self.nodes, ends[:, 0] / 2 + ends[:, 1] / 2
        values, scores = self.search.tried(middles)
        leaders, step = np.nan_to_num(values).argmax(1), -(-len(ends) // self.problem.effort.jobs)
        found: dict[int, tuple[Ruling, np.ndarray, np.ndarray]] = {}

        def bound(start: int) -> None:
            own = slice(start, start + step)
            found[start] = self._ruled(ends[own], None if kept is None else kept[own], leaders[own], deadline)

        for_each(bound, range(0, len(ends), step))
        rulings, choices, ranges = zip(*(found[start] for start in sorted(found)), strict=True)
        ruling = Ruling(*(np.concatenate([vars(one)[name] for one in rulings]) for name in vars(rulings[0])))
        self.choices.append(np.concatenate(choices))
        done = np.flatnonzero(ruling.excess < 0)
        self.leaves.append((first + done, ruling.weights[done], leaders[done]))
        if (rest := np.flatnonzero(ruling.excess >= 0)).size:
            corners = np.where(ruling.slopes[rest] > 0, ends[rest, 1], ends[rest, 0])
            scores = np.maximum(scores[rest], self.search.tried(corners)[1])
            self._keep_open(first + rest, ends[rest], np.concatenate(ranges)[rest], ruling.influence[rest], scores)
            self._probe(ends[rest[-1]])

    def _ruled(
        self, ends: np.ndarray, kept: np.ndarray | None, leaders: np.ndarray, deadline: float = math.inf
    ) -> tuple[Ruling, np.ndarray, np.ndarray]:
        """With each box's choices at the kinks, and the ranges that its parts can start from."""
        boxes, within = Interval(ends[:, 0], ends[:, 1]), None if kept is None else Interval(kept[:, 0], kept[:, 1])
        relaxed = self.problem.bounds.over(boxes, within, deadline=deadline, blame=True)
        with np.errstate(all="ignore"):
            ruling = self.conditions.ruling(relaxed, boxes, leaders)
        each = (np.broadcast_to(relaxed.lower_slopes.get(var, 0) > 0, (len(ends), *var.sizes)) for var in self.kinks)
        bits = np.hstack([np.zeros((len(ends), 0), bool), *(x.reshape(len(ends), -1) for x in each)])
        ranges = relaxed.kept()
        return ruling, np.packbits(bits, 1), np.stack([ranges.lower, ranges.upper], 1)

    def _keep_open(
        self, nodes: np.ndarray, ends: np.ndarray, kept: np.ndarray, influence: np.ndarray, scores: np.ndarray
    ) -> None:
        """Each will be cut across its most promising side. Where the bounds say nothing, that is the least cut one."""
        inner = (np.nextafter(ends[:, 0], np.inf) if self.problem.domain.real else ends[:, 0]) < ends[:, 1]
        inner |= self.problem.domain.whole & (ends[:, 0] < ends[:, 1])
        uncut = np.nan_to_num((ends[:, 1] / 2 - ends[:, 0] / 2) / (self.root[1] / 2 - self.root[0] / 2))
        unseen = np.where(self.problem.domain.whole, 1.0, _BY_WIDTH)
        merit = np.where(inner, influence + unseen * scaled_to_one(uncut), -1)
        crowded = len(self.open) * (kept[0].nbytes + ends[0].nbytes) > _MOST_BYTES
        for at, node in enumerate(nodes.tolist()):
            if inner[at].any():
                part = _Open(node, ends[at].copy(), kept[at].copy(), int(merit[at].argmax()))
                heapq.heappush(self.open, (-math.inf if crowded else -float(scores[at]), -node, part))
            elif self.stuck is None:
                self.stuck = ends[at, 0].copy()

    def _probe(self, ends: np.ndarray) -> None:
        """Now and then, see whether the bounds fail even at points: the nearest so far, and one of an open part."""
        rounds = len(self.choices)
        if self.stuck is None and rounds >= 16 and not rounds % 8:
            points = self.problem.domain.inside(
                self.search.box, np.stack([self.search.nearest, ends[0] / 2 + ends[1] / 2])
            )
            leaders = np.nan_to_num(self.problem.values(points)).argmax(1)
            each = zip(np.stack([points, points], 1)[:, None], leaders[:, None], strict=True)
            # One at a time, since an integer's fault loses every box that is bounded with it.
            failed = np.array([self._ruled(own, None, leader)[0].excess[0] >= 0 for own, leader in each])
            self.stuck = points[failed.argmax()] if failed.any() else None

    def proof(self) -> BoxProof | None:
        if self.has_work or sum(len(nodes) for nodes, _, _ in self.leaves) <= len(self.splits):
            return None
        parents, axes, cuts = np.array(self.splits, np.float64).reshape(-1, 3).T
        _, weights, leaders = (np.concatenate(parts) for parts in zip(*self.leaves, strict=True))
        tree = SplitTree(1, parents.astype(np.uint32), axes.astype(np.uint32), cuts)
        return BoxProof(
            tree, np.concatenate(self.choices), weights, leaders[: None if self.conditions.box.free_label else 0]
        )
