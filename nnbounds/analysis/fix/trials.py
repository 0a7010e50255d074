"""Trying a variant of the model on the inputs: the pinned run, against one enclosure of the original's real value.

Trials only guide the search. What is claimed comes from certifying the file at the end.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nnbounds.analysis.fix.margins import Margin, margins
from nnbounds.arith.floats import largest_abs
from nnbounds.certificate.claims import HARMLESS_RATIO, MASK_LEVEL
from nnbounds.engine.gates import signal
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import WatchedRun, run_pinned, run_watched
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.shard import Shard
from nnbounds.engine.task import Task, shards
from nnbounds.engine.tensors import RELATIVE_WIDTH_BITS, real_ends
from nnbounds.frontend.graph import Graph
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import Arithmetic, is_float

_OUTLYING = 7
"""A size of over so many times the mean hides no error of other elements."""
_ELEMENTS_PER_STEP = 50_000
_MULTIPLY_ADDS_PER_STEP = 2_000_000
"""So many take about as long as preparing and running one small binding."""


@dataclass(frozen=True)
class Faulted:
    node: str


@dataclass(frozen=True, eq=False)
class Exceeded:
    """The worst input of a shard that is not within the tolerance, or with none, whose error is not small."""

    ratio: float
    """Its largest error over what is allowed."""
    program: Program
    feeds: Mapping[str, np.ndarray]
    seeds: Mapping[str, np.ndarray]
    """For each float output, the signs of the errors that come near the worst, and 0 elsewhere."""


@dataclass(frozen=True)
class Cramped:
    """Values that fit, but without the headroom."""

    margins: Sequence[Margin]


@dataclass(frozen=True)
class Sizes:
    """Finite magnitudes of the float tensors outside branches."""

    largest: dict[str, float]
    least_row: dict[str, float]
    """The least, over the rows that are not all 0, of the largest in the row."""
    least: dict[str, float]
    """Among the elements that are not 0."""


Failure = Faulted | Exceeded | Cramped
Ends = tuple[np.ndarray, np.ndarray]


class Trials:
    def __init__(self, original: Workspace, task: Task, effort: Effort, headroom: float | None = None) -> None:
        self.original, self.claims, self.effort = original, task.claims, effort
        self.asked, self.headroom = headroom, headroom or 1.0
        self.tolerance = task.claims.tolerance
        self.shards = list(shards(original, task))
        self.count = 0
        self.work = 0.0
        """A measure of the time spent that does not depend on the clock, so that a search can be repeated."""
        self.excused: set[str] = set()
        """The nodes to which no choice gives the headroom."""
        self._real, self._typical = cache(self._enclose), cache(self._medians)
        self._unavoidable: dict[tuple[Shard, str], np.ndarray] = {}

    def is_feasible(self, widest: Graph) -> bool:
        """Whether the variant with every node kept passes. What error it has is not held against the others."""
        for shard, prepared in () if self.tolerance else self._prepared(widest):
            for name, floats in run_pinned(prepared, shard.inputs, self.effort).items():
                self._unavoidable[shard, name] = _row_maxima(self._errors(shard, name, floats))
        while isinstance(failure := self.failure(widest), Cramped):
            self.excused.update(margin.node for margin in failure.margins)
        return failure is None

    def failure(self, graph: Graph) -> Failure | None:
        """The first that is found. The shard that showed it is tried first from then on."""
        self.count += 1
        for shard, prepared in self._prepared(graph):
            if failure := self._failure(shard, prepared):
                self.shards.remove(shard)
                self.shards.insert(0, shard)
                return failure
        return None

    def measured(self, graph: Graph) -> tuple[Margin | None, float]:
        """The least margin, and about the largest error as a share of the size of the outputs around it."""
        found, share = list[Margin](), 0.0
        for shard, prepared in self._prepared(graph):
            run, own = self._watched(shard, prepared)
            found += own
            for name, floats in run.outputs.items():
                share = max(share, _over(self._errors(shard, name, floats), self._scale(shard, name)).max(initial=0))
        return min(found, key=lambda margin: (margin.factor, margin.node), default=None), float(share)

    def sizes(self, graph: Graph) -> Sizes:
        found = Sizes({}, {}, {})
        for shard, prepared in self._prepared(graph):
            program, names = prepared.stacked(shard.inputs.count).program, defaultdict(list)
            for name, var in program.tensors.items():
                names[var].append(name)
            run_pinned(prepared, shard.inputs, self.effort, partial(_note_sizes, found, names, program))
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
            prepared = workspace.prepare(shard.inputs.shapes, self.claims.arithmetic, kernels=self.claims.kernels)
            self.work += _work(prepared.program, shard.inputs.count)
            yield shard, prepared

    def _watched(self, shard: Shard, prepared: Prepared) -> tuple[WatchedRun, list[Margin]]:
        """A value that may overflow needs no margin."""
        run, program = run_watched(prepared, shard.inputs, self.effort), prepared.stacked(shard.inputs.count).program
        return run, list(margins(program, run.largest, run.unfinite if self.claims.allow_absorbed else ()))

    def _failure(self, shard: Shard, prepared: Prepared) -> Failure | None:
        run, found = self._watched(shard, prepared)
        harmless = self._harmless(shard, run.outputs) & ~run.wrapped if self.claims.allow_absorbed else None
        for at, fault in enumerate(run.faults):
            if fault and (harmless is None or not harmless[at]):
                return Faulted(fault.binding.source.node)
        if cramped := [one for one in found if one.factor < self.headroom and one.node not in self.excused]:
            return Cramped(cramped)
        return self._exceeded(shard, prepared, run.outputs)

    def _harmless(self, shard: Shard, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each input, whether its outputs are as an absorbed fault must leave them."""
        harmless = np.ones(shard.inputs.count, bool)
        for name, floats in outputs.items():
            size = self._signal(shard, name, by_row=self.tolerance is None) if is_float(floats.dtype) else 0
            harms = ~np.isfinite(floats) | (self._errors(shard, name, floats) > size / HARMLESS_RATIO)
            harmless &= ~per_input_maximum(harms, False)
        return harmless

    def _errors(self, shard: Shard, name: str, floats: np.ndarray) -> np.ndarray:
        distance = _distance(floats.astype(np.float64), self._real(shard)[name])
        return np.where(shard.counted(name, floats.shape[1:]), distance, 0)

    def _least_sizes(self, shard: Shard, name: str) -> np.ndarray:
        lower, upper = self._real(shard)[name]
        sizes = np.nan_to_num(np.maximum(np.maximum(lower, -upper), 0), posinf=0)
        return np.where(shard.counted(name, lower.shape[1:]), sizes, 0)

    def _signal(self, shard: Shard, name: str, by_row: bool = True) -> np.ndarray:
        return signal(self._least_sizes(shard, name), self._real(shard)[name][0], by_row)

    def _unmasked(self, shard: Shard, name: str) -> np.ndarray:
        return np.where(self._real(shard)[name][0] > MASK_LEVEL, self._least_sizes(shard, name), 0)

    def _means(self, shard: Shard, name: str) -> np.ndarray:
        """Of each input's sizes."""
        sizes = self._unmasked(shard, name)
        axes, counted = tuple(range(1, sizes.ndim)), np.broadcast_to(shard.counted(name, sizes.shape[1:]), sizes.shape)
        return np.asarray((sizes / np.maximum(counted.sum(axes, keepdims=True), 1)).sum(axes, keepdims=True))

    def _medians(self, name: str) -> tuple[float, float]:
        """Over the whole set: of the rows' largest sizes, and of the inputs' mean sizes."""
        rows = np.concatenate([_row_maxima(self._unmasked(shard, name)).ravel() for shard in self.shards])
        means = np.concatenate([self._means(shard, name).ravel() for shard in self.shards])
        row, mean = (float(np.median(x[x > 0])) if x.any() else 0.0 for x in (rows, means))
        return row, mean

    def _scale(self, shard: Shard, name: str) -> np.ndarray:
        """The size of the outputs around each element: the largest in its row, unless that is an outlier.

        A row or an input that happens to be near 0 counts as a typical one.
        """
        row, mean = self._typical(name)
        with np.errstate(over="ignore"):
            usual = _OUTLYING * np.maximum(self._least_sizes(shard, name), np.maximum(self._means(shard, name), mean))
        return np.asarray(np.minimum(np.maximum(self._signal(shard, name), row), usual))

    def _allowed(self, shard: Shard, name: str) -> np.ndarray:
        if self.tolerance:
            return self.tolerance.atol + self.tolerance.rtol * self._least_sizes(shard, name)
        return np.asarray(self._scale(shard, name) / HARMLESS_RATIO + 2 * self._unavoidable[shard, name])

    def _exceeded(self, shard: Shard, prepared: Prepared, outputs: Mapping[str, np.ndarray]) -> Exceeded | None:
        ratios, signs = {}, {}
        for name, floats in outputs.items():
            with np.errstate(all="ignore"):
                allowed = self._allowed(shard, name)
            ratios[name] = np.where(allowed < np.inf, _over(self._errors(shard, name, floats), allowed), 0)
            signs[name] = np.where(floats > self._real(shard)[name][1], 1.0, -1.0)
        worst = np.max([per_input_maximum(ratio, 0) for ratio in ratios.values()], axis=0)
        at = int(np.argmax(worst))
        if worst[at] <= 1:
            return None
        seeds = {
            name: np.where(ratios[name][at] >= min(worst[at] / 2, 1), signs[name][at], 0)
            for name, var in prepared.program.outputs.items()
            if is_float(var.dtype)
        }
        return Exceeded(float(worst[at]), prepared.program, shard.inputs.feeds(at), seeds)

    def _enclose(self, shard: Shard) -> dict[str, Ends]:
        prepared = self.original.prepare(shard.inputs.shapes, Arithmetic())
        each = real_ends(prepared, shard.inputs, self.effort, RELATIVE_WIDTH_BITS, shard.counted)
        return {
            name: (np.stack([x[name].lower for x in each]), np.stack([x[name].upper for x in each])) for name in each[0]
        }


def _note_sizes(
    found: Sizes, names: Mapping[Var, list[str]], program: Program, binding: Binding, _: object, x: np.ndarray
) -> None:
    if binding.var not in names or not is_float(binding.var.dtype):
        return
    largest, least_row, least = largest_abs(x), np.inf, np.inf
    if binding.var in program.varying or not largest < np.inf:
        sizes = np.where(np.isfinite(x), np.abs(x), 0)
        largest = float(sizes.max(initial=0))
        least_row, least = (float(own.min(where=own > 0, initial=np.inf)) for own in (_row_maxima(sizes), sizes))
    for name in names[binding.var]:
        found.largest[name] = max(found.largest.get(name, 0), largest)
        found.least_row[name] = min(found.least_row.get(name, np.inf), least_row)
        found.least[name] = min(found.least.get(name, np.inf), least)


def _row_maxima(x: np.ndarray) -> np.ndarray:
    return np.asarray(x.max(tuple(range(1, x.ndim))[-1:], keepdims=True, initial=0))


def _over(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf))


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
