"""Looking for an input of a region on which the pinned run meets a fault. Nothing here needs to be sound."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned, run_watched
from nnbounds.engine.prepared import Prepared
from nnbounds.errors import NNBoundsError
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.allowances import without_leeway
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import is_float

Box = Mapping[str, tuple[np.ndarray, np.ndarray]]
Point = dict[str, np.ndarray]

_GENERATION = 32
_PATIENCE = 40
"""Generations without a better score."""
_GOALS = {"div": "zero", "log": "negative", "sqrt": "negative", "pow": "large"}
"""For a singular step, where to push its last operand. The goal "large" is for its result, as for any other step."""


def _at(lower: np.ndarray, upper: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """The values that are this share of the way from the lower end to the upper."""
    least, most = lower.astype(np.float64), upper.astype(np.float64)
    return _nearest(lower, upper, least * (1 - share) + most * share)


def _nearest(lower: np.ndarray, upper: np.ndarray, value: np.ndarray | float) -> np.ndarray:
    least, most = lower.astype(np.float64), upper.astype(np.float64)
    with np.errstate(all="ignore"):
        inner = np.asarray(value if is_float(lower.dtype) else np.rint(value)).astype(lower.dtype)
    return np.where(value <= least, lower, np.where(value >= most, upper, inner))


def samples(box: Box, count: int, random: np.random.Generator) -> Iterator[Point]:
    """The corners that are all one end, the point nearest 0, and then a mixture for each input apart.

    The mixture holds random values, one value repeated, random corners, and padding on either side.
    """
    for share in (1.0, 0.0):
        yield {name: _at(*ends, share) for name, ends in box.items()}
    yield {name: _nearest(*ends, 0.0) for name, ends in box.items()}
    for _ in range(count - 3):
        yield {name: _at(*ends, _shares(ends[0].shape, random)) for name, ends in box.items()}


def _shares(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray | float:
    positions = np.arange(shape[-1]) if shape else np.array(0)
    padded = positions <= random.integers(max(positions.size, 1))
    corner = random.random(shape) < 0.5
    choices = (random.random(shape), random.random(shape), random.random(), corner, corner, padded, ~padded, 0, 1, 1)
    return np.asarray(choices[random.integers(len(choices))], np.float64)


def first_faulty(prepared: Prepared, points: list[Point], effort: Effort) -> Point | None:
    for start in range(0, len(points), prepared.inputs_at_once):
        batch = points[start : start + prepared.inputs_at_once]
        for point, fault in zip(batch, run_watched(prepared, Stacked.of(batch), effort).faults, strict=True):
            if fault:
                return point
    return None


class Climb:
    """Pushes the step where the proof stopped towards a fault, by mutations and by steps along its gradient."""

    def __init__(self, program: Program, step: Binding, box: Box, effort: Effort) -> None:
        self.box = box
        self.effort = effort
        self.goal = _GOALS[step.op] if step.primitive.singular else "large"
        self.var = step.var if self.goal == "large" else step.args[-1]
        self.watched = Prepared(without_leeway(program.returning({"watched": self.var})))
        self.backward = None
        wanted = {name: var for name, var in self.watched.program.inputs.items() if is_float(var.dtype)}
        self.seed = "seed" + "'" * max(map(len, box), default=0)
        if wanted and is_float(self.var.dtype):
            with suppress(NNBoundsError):
                self.backward = Prepared(differentiate(self.watched.program, {self.seed: self.var}, wanted))

    def best(self, starts: list[Point], random: np.random.Generator, deadline: float) -> Point:
        point, record, idle = starts[0], -np.inf, 0
        generation = starts
        while idle < _PATIENCE and record < np.inf and time.monotonic() < deadline:
            idle += 1
            for start in range(0, len(generation), self.watched.inputs_at_once):
                batch = generation[start : start + self.watched.inputs_at_once]
                scores = self._scores(self._values(batch)).max(1)
                if scores.max() > record:
                    point, record, idle = batch[scores.argmax()], scores.max(), 0
                if time.monotonic() > deadline:
                    break
            generation = [*self._uphill(point), *(self._mutated(point, random) for _ in range(_GENERATION))]
        return point

    def _values(self, points: list[Point]) -> np.ndarray:
        values = run_pinned(self.watched, Stacked.of(points), self.effort)["watched"]
        return values.reshape(len(points), -1).astype(np.float64)

    def _scores(self, values: np.ndarray) -> np.ndarray:
        scores = {"large": np.abs(values), "zero": -np.abs(values), "negative": -values}[self.goal]
        return np.where(np.isnan(scores), np.inf, scores)

    def _mutated(self, point: Point, random: np.random.Generator) -> Point:
        def mutated(x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
            changed = random.random(x.shape) < max(x.size, 1) ** -random.random()
            return np.where(changed, _at(lower, upper, _shares(x.shape, random)), x)

        return {name: mutated(x, *self.box[name]) for name, x in point.items()}

    def _uphill(self, point: Point) -> Iterator[Point]:
        """Steps of several lengths towards the best corner, and Newton's step towards a zero."""
        if self.backward is None:
            return
        values = self._values([point])[0]
        at = self._scores(values).argmax()
        seed = np.zeros(len(values), self.var.dtype)
        seed[at] = -1 if self.goal == "negative" or (values[at] > 0) == (self.goal == "zero") else 1
        found = run_pinned(self.backward, Stacked.of([point | {self.seed: seed.reshape(self.var.sizes)}]), self.effort)
        slopes = {name: np.nan_to_num(x[0].astype(np.float64)) for name, x in found.items()}
        with np.errstate(all="ignore"):
            newton = abs(values[at]) / sum((slope**2).sum() for slope in slopes.values())
            steps = [{name: slope * newton for name, slope in slopes.items()}]
            for share in (1, 0.25, 0.05, 0.01):
                widths = {name: np.subtract(*self.box[name][::-1], dtype=np.float64) for name in slopes}
                steps.append({name: np.sign(slope) * share * widths[name] for name, slope in slopes.items()})
            moved = [
                {n: _nearest(*self.box[n], point[n] + np.nan_to_num(x)) for n, x in step.items()} for step in steps
            ]
        yield from (point | changes for changes in moved)
