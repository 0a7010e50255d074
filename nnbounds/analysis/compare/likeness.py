"""Whether a changed program's run is like the recorded one. This is evidence, and proves nothing.

Differences are vectors over all counted elements, each in units of its own scale, and lengths are Euclidean.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.analysis.compare.scales import magnitudes, relative_difference
from nnbounds.backends.pinned import PINNED
from nnbounds.engine.parallel.local import stop_if_abandoned
from nnbounds.errors import InputError
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.program import Program

Run = Mapping[str, np.ndarray]

CLOSE = 1 / 4
"""The most of the difference that a cause may leave, if it is to reproduce the outputs."""
_CHANCE = 2.0**-7


def length(x: np.ndarray) -> float:
    return float(np.linalg.norm(x))


def peak(x: np.ndarray) -> float:
    return float(np.abs(x).max(initial=0))


def breadth(x: np.ndarray) -> float:
    """About how many elements make up the length of a vector that is not 0."""
    squares = np.square(x / peak(x))
    return float(squares.sum() ** 2 / np.square(squares).sum())


def beyond_chance(share: float, elements: float) -> bool:
    """An unrelated error of the same size comes within `share` at one element with about that probability."""
    return share <= CLOSE and share**elements <= _CHANCE


@dataclass(frozen=True, eq=False)
class Trial:
    """Recorded values, and the stacked program that should have given them."""

    program: Program
    feeds: Mapping[str, np.ndarray]
    recorded: Run
    scales: Run
    counted: Mapping[str, np.ndarray | bool]

    def run(self, program: Program) -> Run:
        """A change may lead to an index that is out of range. It then explains nothing."""
        try:
            return evaluate(program, PINNED, self.feeds, lambda *_: stop_if_abandoned())
        except InputError:
            return {name: np.full(x.shape, np.nan) for name, x in self.recorded.items()}

    @cached_property
    def as_written(self) -> Run:
        return self.run(self.program)

    @cached_property
    def _units(self) -> Run:
        return {
            name: np.maximum(self.scales[name], np.maximum(magnitudes(x), magnitudes(self.as_written[name])))
            for name, x in self.recorded.items()
        }

    def differences(self, a: Run, b: Run) -> list[np.ndarray]:
        """For each recorded tensor."""
        units = self._units.items()
        return [np.where(self.counted[name], relative_difference(a[name], b[name], unit), 0) for name, unit in units]

    def difference(self, a: Run, b: Run) -> np.ndarray:
        return np.concatenate([x.ravel() for x in self.differences(a, b)])

    def left_by(self, changed: Run, unchanged: Run) -> float | None:
        """The share of the recorded run's difference from `unchanged` that is left, if `changed` reproduces it."""
        before, after = (self.difference(self.recorded, run) for run in (unchanged, changed))
        if not before.any():
            return None
        share = length(after) / length(before)
        return share if beyond_chance(share, breadth(before)) and peak(after) <= peak(before) / 2 else None
