"""Trying a variant of the model on the inputs: the pinned run, against one enclosure of the original's real value.

Trials only guide the search. What is claimed comes from certifying the file at the end.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nnbounds.arith.enclosure import Enclosure
from nnbounds.arith.floats import largest_abs
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned, run_watched
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import missing_relative_bits
from nnbounds.engine.shard import Shard
from nnbounds.engine.task import Task, shards
from nnbounds.engine.tensors import RELATIVE_WIDTH_BITS
from nnbounds.frontend.graph import Graph
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FLOAT64, Arithmetic, is_float

_ELEMENTS_PER_STEP = 50_000
_MULTIPLY_ADDS_PER_STEP = 2_000_000
"""So many take about as long as preparing and running one small binding."""


@dataclass(frozen=True)
class Faulted:
    node: str


@dataclass(frozen=True, eq=False)
class Exceeded:
    """The worst input of a shard that is not within the tolerance."""

    ratio: float
    """Its largest error over what is allowed."""
    program: Program
    feeds: Mapping[str, np.ndarray]
    seeds: Mapping[str, np.ndarray]
    """For each float output, the signs of the errors that come near the worst, and 0 elsewhere."""


Failure = Faulted | Exceeded
Ends = tuple[np.ndarray, np.ndarray]


class Trials:
    def __init__(self, original: Workspace, task: Task, effort: Effort) -> None:
        self.original, self.tolerance, self.effort = original, task.claims.tolerance, effort
        self.shards = list(shards(original, task))
        self.count = 0
        self.work = 0.0
        """A measure of the time spent that does not depend on the clock, so that a search can be repeated."""
        self._real = cache(self._enclose)

    def failure(self, graph: Graph) -> Failure | None:
        """The first that is found. The shard that showed it is tried first from then on."""
        self.count += 1
        for shard, prepared in self._prepared(graph):
            if failure := self._failure(shard, prepared):
                self.shards.remove(shard)
                self.shards.insert(0, shard)
                return failure
        return None

    def sizes(self, graph: Graph) -> dict[str, float]:
        """The largest finite magnitude of each float tensor outside branches."""
        found: dict[str, float] = {}
        for shard, prepared in self._prepared(graph):
            by_var: dict[Var, float] = {}

            def note(binding: Binding, _: Sequence[np.ndarray], x: np.ndarray, own: dict[Var, float] = by_var) -> None:
                if is_float(binding.var.dtype):
                    size = largest_abs(x)
                    own[binding.var] = size if size < np.inf else float(np.abs(x[np.isfinite(x)]).max(initial=0))

            run_pinned(prepared, shard.inputs, self.effort, note)
            for name, var in prepared.stacked(shard.inputs.count).program.tensors.items():
                found[name] = max(found.get(name, 0), by_var.get(var, 0))
        return found

    def no_worse(self, changed: Graph, unchanged: Graph, slack: float) -> bool:
        """Whether each output element stays within `slack` × its tensor's largest magnitude, or nears the truth."""
        for (shard, new), (_, old) in zip(self._prepared(changed), self._prepared(unchanged), strict=True):
            after, before = (run_pinned(prepared, shard.inputs, self.effort) for prepared in (new, old))
            for name in after:
                x, y = after[name].astype(np.float64), before[name].astype(np.float64)
                scale = per_input_maximum(np.where(np.isfinite(y), np.abs(y), 0), 0, keepdims=True)
                moved = (_distance(x, (y, y)) > slack * scale) & shard.counted(name, x.shape[1:])
                if moved.any():
                    real = self._real(shard)[name]
                    if (moved & (_distance(x, real) > _distance(y, real))).any():
                        return False
        return True

    def _prepared(self, graph: Graph) -> Iterator[tuple[Shard, Prepared]]:
        workspace = Workspace(graph)
        for shard in list(self.shards):
            prepared = workspace.prepare(shard.inputs.shapes, Arithmetic())
            self.work += _work(prepared.program, shard.inputs.count)
            yield shard, prepared

    def _failure(self, shard: Shard, prepared: Prepared) -> Failure | None:
        run = run_watched(prepared, shard.inputs, self.effort)
        if fault := next(filter(None, run.faults), None):
            return Faulted(fault.binding.source.node)
        if self.tolerance is None:
            return None
        ratios, signs = {}, {}
        for name, floats in run.outputs.items():
            lower, upper = real = self._real(shard)[name]
            counted = shard.counted(name, floats.shape[1:])
            with np.errstate(all="ignore"):
                least = np.nan_to_num(np.maximum(np.maximum(lower, -upper), 0))
                allowed = self.tolerance.atol + self.tolerance.rtol * least
                error = np.where(counted, _distance(floats.astype(np.float64), real), 0)
                ratios[name] = np.where(error == 0, 0, np.nan_to_num(error / allowed, nan=np.inf, posinf=np.inf))
                signs[name] = np.where(floats > upper, 1.0, -1.0)
        worst = np.max([per_input_maximum(ratio, 0) for ratio in ratios.values()], axis=0)
        at = int(np.argmax(worst))
        if worst[at] <= 1:
            return None
        seeds = {
            name: np.where(ratios[name][at] >= min(worst[at] / 2, 1), signs[name][at], 0)
            for name, var in prepared.program.outputs.items()
            if is_float(var.dtype)
        }
        feeds = {name: array[at, ...] for name, array in shard.inputs.arrays.items()}
        return Exceeded(float(worst[at]), prepared.program, feeds, seeds)

    def _enclose(self, shard: Shard) -> dict[str, Ends]:
        def judge(run: RealRun, which: np.ndarray) -> Judged[dict[str, Ends]]:
            missing, ends = [], {}
            for name, real in run.outputs.items():
                counted = shard.counted(name, real.shape[1:], which)
                missing.append(missing_relative_bits(real, FLOAT64, RELATIVE_WIDTH_BITS, counted))
                enclosure = Enclosure(real, tight=False)
                ends[name] = enclosure.lower, enclosure.upper
            answers = [{name: (x[at], y[at]) for name, (x, y) in ends.items()} for at in range(len(which))]
            return Judged(answers, np.max(missing, axis=0))

        prepared = self.original.prepare(shard.inputs.shapes, Arithmetic())
        each = refine(prepared, shard.inputs, self.effort, RELATIVE_WIDTH_BITS + 16, judge)
        return {name: (np.stack([x[name][0] for x in each]), np.stack([x[name][1] for x in each])) for name in each[0]}


def _distance(x: np.ndarray, ends: Ends) -> np.ndarray:
    """To the further end. Equal infinities are 0 apart, and a NaN is infinitely far from everything."""
    with np.errstate(invalid="ignore", over="ignore"):
        apart = np.maximum(*(np.where(x == end, 0, np.abs(x - end)) for end in ends))
    return np.where(np.isnan(apart), np.inf, apart)


def _work(program: Program, count: int) -> float:
    steps = float(len(program.bindings))
    for binding in program.bindings:
        if binding.var in program.varying:
            elements = count * math.prod(binding.var.sizes)
            steps += elements / _ELEMENTS_PER_STEP + elements * binding.multiply_adds / _MULTIPLY_ADDS_PER_STEP
    return steps
