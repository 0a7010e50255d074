"""What `verify` works on, and the judging of single inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.analysis.verify.conditions import Conditions, watched_ranges
from nnbounds.arith.directed import above, below
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds import LinearBounds
from nnbounds.certificate.claims import Claims
from nnbounds.certificate.properties import Counterexample
from nnbounds.combinations import LARGE_REGION, require_combinable
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.profiles.membership import nodes_outside
from nnbounds.engine.runtimes.deployed import require_reproduced
from nnbounds.engine.task import prepare_pair
from nnbounds.errors import InputError, NNBoundsError
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.properties import Domain, Property
from nnbounds.ir.differentiate import differentiate
from nnbounds.semantics.float_side import family_of_steps
from nnbounds.semantics.formats import is_float

_TRIED = 3
"""How many of the points that seem unsafe are judged exactly."""


@dataclass(frozen=True, eq=False)
class PropertyTask:
    property: Property
    claims: Claims
    real: bool
    budget: float
    """In seconds."""
    notes: tuple[str, ...] = ()


class Violated(Exception):
    """Ends all the work, wherever a witness turns up."""

    def __init__(self, witness: Counterexample) -> None:
        self.witness = witness


class Problem:
    def __init__(self, workspace: Workspace, task: PropertyTask, effort: Effort) -> None:
        self.workspace, self.task, self.effort = workspace, task, effort
        self.domain = Domain(task.property, workspace.graph, task.real)
        self.points = None if task.claims.profile else self.domain.points()
        """Every input of each box, if the claim is about one run and they are few."""
        if not (self.points or task.claims.kernels.runtime):
            require_combinable(LARGE_REGION, *task.claims.asked())
        self.model = prepare_pair(workspace, None, self.domain.signature, task.claims)
        program, self.size = self.domain.watching(self.model.program)
        self.prepared = Prepared(program)
        self.conditions = [Conditions(box, self.size) for box in task.property.boxes]
        self.is_member = not (task.claims.profile and nodes_outside(program, task.claims.profile))
        """Whether the kernels' run can show the property false."""

    @cached_property
    def bounds(self) -> LinearBounds:
        family = None if self.task.real else family_of_steps(self.task.claims.float_side)
        return LinearBounds(self.domain.unflushed(self.prepared.program, family), family)

    @cached_property
    def _backward(self) -> tuple[Prepared, dict[str, str]] | None:
        """The program of the gradient, with the watched tensor that each of its seeds is for."""
        program, mark = self.prepared.program, "'" * (1 + max(map(len, self.domain.places), default=0))
        wanted = {name: var for name, var in program.inputs.items() if is_float(var.dtype)}
        seeds = {name + mark: name for name in self.task.property.watched if is_float(program.outputs[name].dtype)}
        if wanted and seeds:
            with suppress(NNBoundsError):
                return Prepared(
                    differentiate(program, {seed: program.outputs[name] for seed, name in seeds.items()}, wanted)
                ), seeds
        return None

    def _batches(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """Places of the points. The last batch is filled up to a power of 4, since each size has a program."""
        step = self.prepared.inputs_at_once
        for start in range(0, len(points), step):
            count = min(step, len(points) - start)
            yield np.minimum(np.arange(start, start + min(4 ** math.ceil(math.log(count, 4)), step)), len(points) - 1)

    def watched(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        for name in self.task.property.watched:
            x = outputs[name]
            if x.dtype.kind in "iu" and max(int(x.max(initial=0)), -int(x.min(initial=0))) > 2**53:
                raise InputError(f"{name!r} has an integer that is too large: properties go up to 2^53")
        each = (outputs[name].astype(np.float64) for name in self.task.property.watched)
        return np.hstack([x.reshape(len(x), -1) for x in each])

    def values(self, points: np.ndarray) -> np.ndarray:
        """The watched values of the pinned run."""
        runs = (run_pinned(self.prepared, self.domain.fed(points[at]), self.effort) for at in self._batches(points))
        return np.vstack([self.watched(outputs) for outputs in runs])[: len(points)]

    def gradients(self, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Of Σ seeds × watched values. They are 0 where there are none."""
        found = np.zeros(points.shape)
        if self._backward:
            (backward, names), outputs, watched = (
                self._backward,
                self.prepared.program.outputs,
                self.task.property.watched,
            )
            cuts = np.cumsum([math.prod(outputs[name].sizes) for name in watched])[:-1]
            parts = dict(zip(watched, np.split(seeds, cuts, 1), strict=True))
            for at in self._batches(points):
                own = {
                    seed: parts[name][at].reshape(-1, *outputs[name].sizes).astype(outputs[name].dtype)
                    for seed, name in names.items()
                }
                fed = Stacked(len(at), {**self.domain.fed(points[at]).arrays, **own})
                for name, x in run_pinned(backward, fed, self.effort).items():
                    found[at, self.domain.places[name]] = x.reshape(len(at), -1)
        return np.nan_to_num(found)

    def tried(self, box: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values of points of the inner box, with their `nearness`. Raises `Violated` at a witness."""
        values = self.values(points)
        scores, seeds = self.conditions[box].nearness(values)
        for at in np.argsort(-scores)[:_TRIED]:
            if scores[at] >= 0:
                self.judge(box, points[at], values[at])
        return values, scores, seeds

    def judge(self, box: int, point: np.ndarray, values: np.ndarray) -> None:
        """Raises `Violated` if the point is a witness. `values` are its pinned run's."""
        ends = Interval.point(values)
        if self.task.real:
            ends = watched_ranges(self.bounds.over(self.around(box, point)))[0, : self.size]
        if self.is_member and np.isfinite(ends.mag).all() and self.conditions[box].are_met(ends):
            feeds = self.domain.fed(point[None]).feeds(0)
            require_reproduced(self.workspace, self.task.claims.kernels, Stacked.of([feeds]), self.effort)
            raise Violated(Counterexample(box, feeds, tuple(ends.mid.tolist() if self.task.real else values.tolist())))

    def around(self, box: int, point: np.ndarray) -> Interval:
        """The least box of float64 ends that holds what the point stands for."""
        if not self.task.real:
            return Interval.point(point[None])
        exact = self.domain.exact_point(box, point)
        return Interval(np.array([[below(x) for x in exact]]), np.array([[above(x) for x in exact]]))
