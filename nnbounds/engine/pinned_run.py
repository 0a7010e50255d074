"""The pinned run of stacked inputs."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np

from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rounded import ROUNDED
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.engine.faults import Fault, FaultWatch
from nnbounds.engine.footprint import FloatCosts, Footprint, room_for
from nnbounds.engine.headroom import headroom_at, least_headroom
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Cutting, Prepared, Runnable
from nnbounds.engine.sharing import sharing
from nnbounds.errors import InputError
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.evaluate import Observer, evaluate
from nnbounds.ir.patterns.grids import is_anchoring
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.unrounded import given_type


@dataclass(frozen=True, eq=False)
class WatchedRun:
    outputs: Mapping[str, np.ndarray]
    faults: list[Fault | None]
    warnings: list[str]
    headroom: list[Headroom]
    wrapped: np.ndarray
    """For each input, whether an integer overflows anywhere."""
    largest: Mapping[Binding, float]
    """The largest finite magnitude that each computing step of the stacked program gives."""
    unfinite: Set[Var]


def run_pinned(
    prepared: Prepared, inputs: Stacked, effort: Effort, observe: Observer | None = None
) -> dict[str, np.ndarray]:
    """The outputs in their carrier types, with an entry on axis 0 for each input."""
    runnable, needed = pinned_fitted(prepared.stacked(inputs.count), effort, "whole" if observe else "joined")
    with room_for(needed):
        return _run(runnable, prepared.fed(inputs), effort, observe)


def pinned_fitted(runnable: Runnable, effort: Effort, cutting: Cutting) -> tuple[Runnable, Footprint]:
    costs = FloatCosts(effort.backend == "rational")
    return runnable.fitted(costs, lambda _: costs, cutting)


def _run(
    runnable: Runnable, inputs: Stacked, effort: Effort, observe: Observer | None, for_faults: bool = False
) -> dict[str, np.ndarray]:
    if effort.backend == "native" and observe is None:
        outputs = evaluate(runnable.program, PINNED, inputs.arrays, known=runnable.pinned_constants)
    else:
        rules = ROUNDED if effort.backend == "rational" else sharing(PINNED, "pinned")
        known = runnable.stored_views if for_faults and effort.backend == "native" else None
        outputs = evaluate(runnable.program, rules, inputs.arrays, observe, known)
    return {name: np.broadcast_to(x, (inputs.count, *x.shape[1:])) for name, x in outputs.items()}


def handed_over(program: Program, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Copies of a run's outputs, in the types that a runtime gives. A NaN that is quantised becomes 0."""
    arrays = {}
    for name, var in program.outputs.items():
        dtype = given_type(program, var)
        values = outputs[name] if dtype == var.dtype else np.nan_to_num(outputs[name])
        arrays[name] = np.array(values, dtype, order="C")
    return arrays


def run_watched(prepared: Prepared, inputs: Stacked, effort: Effort) -> WatchedRun:
    runnable = prepared.stacked(inputs.count)
    watch = FaultWatch(runnable.fault_rules, inputs.count)
    running, needed = pinned_fitted(runnable, effort, "joined")
    try:
        with room_for(needed):
            observe = watch.in_pieces(running.pieces, runnable.positions) if running.pieces else watch
            outputs = _run(running, prepared.fed(inputs), effort, observe, for_faults=True)
    except InputError as error:  # a bad index or divisor, which an integer that wrapped round may have caused
        if wrapped := [fault.binding for fault in watch.first if fault and fault.binding.var in watch.rules.fitting]:
            raise InputError(f"{error}; before that, {wrapped[0].source} overflows {wrapped[0].var.dtype}") from None
        raise
    watch.finish(runnable.program, outputs)
    casts = watch.infinite_constants
    warnings = [f"a constant that {cast.source} reads rounds to infinity in {cast.var.dtype.name}" for cast in casts]
    sized = ((step, size) for step, size in watch.largest.items() if size and not step.source.inside)
    headroom = least_headroom(headroom_at(*one) for one in sized if not is_anchoring(runnable.program, one[0]))
    warnings = [*prepared.warnings.met_by(inputs), *warnings]
    return WatchedRun(outputs, watch.first, warnings, headroom, watch.wrapped, watch.largest, watch.unfinite)
