"""A range for each element of some tensors, over a region of one shape."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnbounds.analysis.regions.enumeration import affordable_points
from nnbounds.arith.enclosure import Enclosure, between
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds import LinearBounds
from nnbounds.backends.ranges import Range, analyse
from nnbounds.backends.ranges.values import NAN
from nnbounds.certificate.claims import Claims
from nnbounds.combinations import LARGE_REGION, require_combinable
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced
from nnbounds.engine.tensors import RELATIVE_WIDTH_BITS, real_ends
from nnbounds.errors import UsageError
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.regions import Region
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import FLOAT64, Arithmetic
from nnbounds.semantics.profiles import Profile

_EVERY_ELEMENT = 1 << 22
"""Intervals that a tensor may keep in the range backend."""
_HOLDS_THE_REALS = Profile(flush=False, reciprocal=False)
"""One of its members rounds nothing. In float64 no constant is clamped or becomes infinite, so that is the real run."""

Ends = Mapping[str, Interval]


@dataclass(frozen=True, eq=False)
class RangeTask:
    region: Region
    tensors: Sequence[str] | None
    claims: Claims
    real: bool
    """Whether the ranges are of the real meaning. Otherwise they are of the claims' float side."""
    budget: float
    """Seconds for tightening the inner tensors, and as many for those that are asked for."""

    @property
    def family(self) -> Profile | None:
        return None if self.real else self.claims.family


def enclose(workspace: Workspace, task: RangeTask, effort: Effort) -> dict[str, Enclosure]:
    region, claims = task.region, task.claims
    if spans := [name for name, (least, most) in region.dims.items() if least < most]:
        raise UsageError(f"a range for each element needs one shape: give dimension {spans[0]!r} one size")
    sizes = next(region.sizes())
    arithmetic = Arithmetic(format=FLOAT64) if task.real else claims.arithmetic
    prepared = workspace.prepare(region.shapes(sizes), arithmetic, task.tensors)
    points = affordable_points(region, prepared.program)
    if points is None:
        require_combinable(LARGE_REGION, *claims.asked())
    elif not claims.profile:
        prepared = workspace.prepare(region.shapes(sizes), arithmetic, task.tensors, claims.kernels)
        for some in _batches(points, prepared):
            require_reproduced(workspace, claims.kernels, some, effort)
        one = _real_ends if task.real else _pinned_ends
        found = _joined([one(prepared, some, effort) for some in _batches(points, prepared)])
        unknown = {name for name, x in found.items() if task.real and (x.lower == -np.inf)[x.upper == np.inf].any()}
        return {name: between(x.lower, x.upper, tight=name not in unknown) for name, x in found.items()}
    bounded = _over_boxes(prepared, region.box(sizes), points, task)
    return {name: between(x.lower, x.upper) for name, x in bounded.items()}


def _batches(points: InputSet, prepared: Prepared) -> Iterator[Stacked]:
    for run in points.runs:
        yield from run.batches(prepared.inputs_at_once)


def _hull(x: Interval) -> Interval:
    return Interval.between(x.lower.min(0), x.upper.max(0))


def _joined(parts: Sequence[Ends]) -> dict[str, Interval]:
    """An element that is NaN in one part stays so."""
    return {name: reduce(Interval.join, (part[name] for part in parts)) for name in parts[0]}


def _pinned_ends(prepared: Prepared, inputs: Stacked, effort: Effort) -> Ends:
    ends = {}
    for name, values in run_pinned(prepared, inputs, effort).items():
        x = Range.holding(values, values)
        ends[name] = _hull(x.where(x.kinds == 0, Interval.point(values)))
    return ends


def _real_ends(prepared: Prepared, inputs: Stacked, effort: Effort) -> Ends:
    return _joined(real_ends(prepared, inputs, effort, RELATIVE_WIDTH_BITS + 1))


def _over_boxes(
    prepared: Prepared, box: Mapping[str, tuple[np.ndarray, np.ndarray]], points: InputSet | None, task: RangeTask
) -> Ends:
    """The range backend's intervals, met with linear bounds over the box, or over each of its few points."""
    program = prepared.program
    plain = analyse(program, box, task.family or _HOLDS_THE_REALS, _EVERY_ELEMENT).ranges
    limits = {var: x[None] for var, x in plain.items() if var in program.varying and not x.kinds.any()}
    bounds, deadline = LinearBounds(program, task.family), time.monotonic() + task.budget
    whole = {name: (lower[None], upper[None]) for name, (lower, upper) in box.items()}
    each = ({name: (x, x) for name, x in some.arrays.items()} for some in _batches(points, prepared)) if points else ()
    parts = []
    for boxes in each or [whole]:
        relaxed = bounds.over(_flat(bounds.program, boxes), limits=limits, deadline=deadline)
        relaxed.substitution.deadline = deadline + task.budget
        parts.append({name: _hull(relaxed.range(var, tightened=True)) for name, var in program.outputs.items()})
    found = _joined(parts)
    for name, var in program.outputs.items():
        if var in plain:
            x = plain[var].extended.unless(plain[var].kinds & NAN != 0)
            found[name] = Interval(np.maximum(found[name].lower, x.lower), np.minimum(found[name].upper, x.upper))
    return found


def _flat(program: Program, boxes: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Interval:
    count = max((len(lower) for lower, _ in boxes.values()), default=1)
    parts = [Range.holding(*boxes[name]).moved(lambda end: end.reshape(count, -1)) for name in program.inputs]
    empty = np.zeros((count, 0))
    return Interval(np.hstack([empty, *(x.lower for x in parts)]), np.hstack([empty, *(x.upper for x in parts)]))
