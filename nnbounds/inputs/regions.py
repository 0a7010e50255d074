"""A region: a range for each input, and a range of sizes for each named dimension."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnbounds.frontend.flags import Signature, may_be_flag
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.ir.dims import Shape, Symbolic
from nnbounds.semantics.formats import is_float

Sizes = Mapping[str, int]

MOST_POINTS = 1 << 16
_SHORT = 16


@dataclass(frozen=True, eq=False)
class Region:
    ends: Mapping[str, tuple[np.ndarray, np.ndarray]]
    """For each input, its least and greatest values, in its type. They broadcast to its shape."""
    dims: Mapping[str, tuple[int, int]]
    declared: Mapping[str, Shape]
    notes: tuple[str, ...] = ()

    def sizes(self) -> Iterator[dict[str, int]]:
        """Every choice of sizes. The first is the greatest, and the last is the least."""
        choices = (range(most, least - 1, -1) for least, most in self.dims.values())
        return (dict(zip(self.dims, chosen, strict=True)) for chosen in itertools.product(*choices))

    def short_sizes(self) -> dict[str, int]:
        """For samples, which are then quick to run and to read."""
        return {name: min(max(_SHORT, least), most) for name, (least, most) in self.dims.items()}

    def shapes(self, sizes: Sizes) -> Signature:
        """With the value of each single integer or boolean that the region fixes."""
        shapes = {name: sized(shape, sizes) for name, shape in self.declared.items()}
        single = {
            name: ends
            for name, ends in self.ends.items()
            if may_be_flag(ends[0].dtype, shapes[name] + ends[0].shape + ends[1].shape)
        }
        return Signature(shapes, {name: int(a.item()) for name, (a, b) in single.items() if a.item() == b.item()})

    def box(self, sizes: Sizes) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The ends, in the inputs' shapes."""
        shapes = self.shapes(sizes)
        return {n: (np.broadcast_to(a, shapes[n]), np.broadcast_to(b, shapes[n])) for n, (a, b) in self.ends.items()}

    def holds(self, feeds: Mapping[str, np.ndarray]) -> bool:
        shapes = {name: x.shape for name, x in feeds.items()}
        return any(self.shapes(sizes) == shapes for sizes in self.sizes()) and all(
            feeds[name].dtype == a.dtype and np.all((a <= feeds[name]) & (feeds[name] <= b))
            for name, (a, b) in self.ends.items()
        )

    def points(self) -> InputSet | None:
        """Every input of the region, if there are at most MOST_POINTS and its floats are fixed."""
        runs, room = [], MOST_POINTS
        for sizes in self.sizes():
            run = _points(self.box(sizes), room)
            if run is None:
                return None
            runs.append(run)
            room -= run.count
        return InputSet(tuple(reversed(runs)))


def _points(box: Mapping[str, tuple[np.ndarray, np.ndarray]], room: int) -> Stacked | None:
    choices: list[tuple[str, int, list[Any]]] = []
    for name, (lower, upper) in box.items():
        floats = is_float(lower.dtype)
        for at in np.flatnonzero(lower != upper)[: room.bit_length() + 1]:
            if floats or int(upper.flat[at]) - int(lower.flat[at]) >= room:
                return None
            choices.append((name, int(at), list(range(int(lower.flat[at]), int(upper.flat[at]) + 1))))
    count = math.prod(len(values) for _, _, values in choices)
    if count > room:
        return None
    arrays = {name: np.repeat(lower[None], count, 0) for name, (lower, _) in box.items()}
    columns = zip(*itertools.product(*(values for _, _, values in choices)), strict=True)
    for (name, at, _), column in zip(choices, columns, strict=True):
        arrays[name].reshape(count, -1)[:, at] = column
    return Stacked(count, arrays)


def sized(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes[str(dim)] if isinstance(dim, Symbolic) else dim for dim in shape)
