"""Relaxing the nodes of a tree of splits from the root down. Each node starts from the ranges found for its parent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nnbounds.certificate.splits import SplitTree
from nnbounds.ir.program import Var
from nnbounds.proof.common.rounding import on_grid
from nnbounds.proof.linear.bounds import Bounds, Relaxed
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.integers import QUICK, Integers
from nnbounds.semantics.formats import FORMATS

T = TypeVar("T")
_Batch = tuple[np.ndarray, np.ndarray]
"""Nodes, and for each the lower and upper ends that its parent kept."""

_MOST_AT_ONCE = 256
_ELEMENTS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Subdivision:
    """The tree's axes count the elements of `inputs`. `roots` has their ends, joined, with a row for each root."""

    bounds: Bounds
    inputs: Mapping[str, Var]
    roots: Ends
    tree: SplitTree
    choices: np.ndarray | None
    """Packed bits, with a row for each node."""

    def boxes(self, nodes: np.ndarray) -> dict[str, Ends]:
        """In the reals a float input takes every value, and otherwise only those of its type."""
        roots, above, up_to = self.tree.limits(nodes, self.roots.lower.shape[1])
        found, start = {}, 0
        for name, var in self.inputs.items():
            own, format = slice(start, start + math.prod(var.sizes)), FORMATS.get(var.dtype)
            lower, upper, start = above[:, own], up_to[:, own], own.stop
            with np.errstate(all="ignore"):
                if format is None:  # from 2^53 on, adding 1 may round past the next integer
                    lower, upper = np.floor(lower) + (np.abs(lower) < 2.0**53), np.floor(upper)
                elif self.bounds.profile:
                    lower, upper = (
                        on_grid(np.nextafter(lower, np.inf), format, np.ceil),
                        on_grid(upper, format, np.floor),
                    )
            ends = Ends(lower, upper).within(self.roots.lower[roots, own], self.roots.upper[roots, own])
            found[name] = ends.moved(lambda end: end.reshape(len(nodes), *var.sizes))  # noqa: B023
        return found

    def walk(
        self,
        judge: Callable[[np.ndarray, np.ndarray, Relaxed], T],
        jobs: int = 1,
        only: np.ndarray | None = None,
        integers: Integers = QUICK,
    ) -> Iterator[T]:
        """`judge(nodes, which are leaves, their bounds)` for each batch. With `only`, for just the ways to those."""
        tree = self.tree
        split_of = np.full(tree.roots + 2 * len(tree.parents), -1)
        split_of[tree.parents] = np.arange(len(tree.parents))
        needed = np.full(len(split_of), only is None)
        while only is not None and only.size:
            needed[only] = True
            only = np.unique(tree.parents[(only[only >= tree.roots] - tree.roots) // 2]).astype(np.int64)
        at_once = min(max(_ELEMENTS_AT_ONCE // max(self.bounds.program.varying_elements, 1), 1), _MOST_AT_ONCE)

        def work(batch: _Batch) -> tuple[T, _Batch]:
            nodes = batch[0]
            relaxed, cut = self._relaxed(*batch, integers), split_of[nodes] >= 0
            children = (tree.roots + 2 * split_of[nodes[cut], None] + (0, 1)).ravel()
            kept = np.repeat(self._kept(relaxed)[cut], 2, 0)
            return judge(nodes, ~cut, relaxed), (children[needed[children]], kept[needed[children]])

        roots = np.flatnonzero(needed[: tree.roots])
        unknown = np.zeros((len(roots), 2, sum(math.prod(var.sizes) for var in self.bounds.kept))) + np.array(
            [[-np.inf], [np.inf]]
        )
        waiting = [(roots, unknown)]
        with ThreadPoolExecutor(jobs, "nnbounds-check") as pool:
            while batches := [batch for _ in range(jobs) if (batch := _taken(waiting, at_once))]:
                for judged, children in pool.map(work, batches) if len(batches) > 1 else map(work, batches):
                    waiting.append(children)
                    yield judged

    def _relaxed(self, nodes: np.ndarray, kept: np.ndarray, integers: Integers) -> Relaxed:
        within, start = {}, 0
        for var in self.bounds.kept:
            own = kept[:, :, start : start + math.prod(var.sizes)].reshape(len(nodes), 2, *var.sizes)
            within[var], start = Ends(own[:, 0], own[:, 1]), start + math.prod(var.sizes)
        choices = None if self.choices is None else np.unpackbits(self.choices[nodes], 1).astype(bool)
        return self.bounds.over(self.boxes(nodes), choices, within, integers)

    def _kept(self, relaxed: Relaxed) -> np.ndarray:
        count, unknown = relaxed.forms.count, Ends(np.array(-np.inf), np.array(np.inf))
        parts = [np.zeros((count, 2, 0))]
        for var in self.bounds.kept:
            x = relaxed.kept.get(var, unknown)
            parts.append(
                np.stack(
                    [np.broadcast_to(end, (count, *var.sizes)).reshape(count, -1) for end in (x.lower, x.upper)], 1
                )
            )
        return np.concatenate(parts, 2)


def _taken(waiting: list[_Batch], count: int) -> _Batch | None:
    """The newest nodes, so that few wait at a time."""
    parts: list[_Batch] = []
    while waiting and count:
        nodes, kept = waiting.pop()
        if len(nodes) > count:
            waiting.append((nodes[count:], kept[count:]))
        parts.append((nodes[:count], kept[:count]))
        count -= len(parts[-1][0])
    if not any(len(nodes) for nodes, _ in parts):
        return None
    return np.concatenate([nodes for nodes, _ in parts]), np.concatenate([kept for _, kept in parts])
