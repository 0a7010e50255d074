"""The error of every member of a profile, on stacked inputs that may be uncertain.

Where the linearised bound diverges, structural ranges may still prove that no member faults.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.arith.directed import or_infinite, plus
from nnbounds.arith.intervals import Interval
from nnbounds.arith.reals import Reals
from nnbounds.backends.decided import Decided
from nnbounds.backends.discrete import is_discrete
from nnbounds.backends.linearised.bounded import Bounded
from nnbounds.backends.linearised.propagate import Propagation
from nnbounds.backends.linearised.tightening import tightening_for
from nnbounds.backends.ranges import analyse
from nnbounds.engine.footprint import require_room, room_for
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.local import stop_if_abandoned
from nnbounds.engine.prepared import Prepared, Runnable
from nnbounds.engine.profiles.footprint import errors_footprint
from nnbounds.engine.refine import per_input_maximum, real_fitted, run_real
from nnbounds.engine.roundoff import missing_relative_bits
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.evaluate import Observer
from nnbounds.ir.patterns import only_carries
from nnbounds.ir.program import BOOL, Binding, Program, Source, Var
from nnbounds.semantics.formats import FLOAT32, is_float
from nnbounds.semantics.profiles import Profile

_BITS = 64
_ENOUGH_BITS = 44
_INTERVAL_BYTES = 16


@dataclass(frozen=True, eq=False)
class Linearised:
    """Arrays are keyed by output, and axis 0 counts inputs."""

    real: Mapping[str, Reals]
    errors: Mapping[str, np.ndarray]
    """At least |float − real| in every member, or inf. Equal infinities differ by 0."""
    lower: Mapping[str, np.ndarray]
    upper: Mapping[str, np.ndarray]
    """Every member's value lies between these, unless they are −inf and inf: then it may be a NaN too."""
    diverges_at: Sequence[Source | None]
    """None if no member meets a fault. Otherwise the first node that may, or whose error has no finite bound."""
    affordable: bool
    """False if the program was too large to linearise, so that errors were only added up."""


def linearise(
    runnable: Runnable,
    inputs: Stacked,
    profile: Profile,
    effort: Effort,
    uncertainty: Mapping[str, np.ndarray] | None = None,
    substitute: bool = True,
) -> Linearised:
    """Compares each member, on any inputs within `uncertainty` of these, with the real meaning on these.

    Without `substitute`, errors are only added up: that is fast, and as tight for a single node.
    """
    if (widened := with_allowances(runnable.program, profile)) is not runnable.program:
        runnable = Runnable(widened, runnable.count)
    with np.errstate(all="ignore"):
        outputs, reals = _real_values(runnable, inputs, effort)
        tightening = tightening_for(runnable.program)
        tightening = tightening if substitute else replace(tightening, tightened=frozenset())
        stacked = (runnable.program, runnable.count, runnable.fault_rules)
        return _summary(Propagation(*stacked, tightening, profile, inputs.arrays, uncertainty or {}, reals), outputs)


def _real_values(runnable: Runnable, inputs: Stacked, effort: Effort) -> tuple[Mapping[str, Reals], dict[Var, Any]]:
    """The outputs, and what each step computes. A width only multiplies errors, so need not be small beside them."""
    values: dict[Var, Any] = {}

    def record(binding: Binding, operands: Sequence[Any], value: Any) -> None:
        if binding.op in ("input", "constant") or only_carries(binding) or is_discrete(binding):
            return
        if is_float(binding.var.dtype):
            value = Interval.of_reals(value) if isinstance(value, Reals) else Interval.point(value)
            value = value.moved(lambda x: np.broadcast_to(x, binding.var.sizes))
        values[binding.var] = value

    recorded = _INTERVAL_BYTES * sum(math.prod(var.sizes) for var in runnable.program.varying)
    require_room(real_fitted(runnable, replace(effort, backend="native"), _BITS, "whole")[1], recorded)
    return _real_outputs(runnable, inputs, effort, record), values


def _real_outputs(
    runnable: Runnable, inputs: Stacked, effort: Effort, observe: Observer | None = None
) -> Mapping[str, Reals]:
    native, bits = Effort("native", effort.jobs, effort.max_bits), _BITS
    while True:
        outputs = run_real(runnable, inputs, native, bits, observe).outputs
        missing = (missing_relative_bits(x, FLOAT32, _ENOUGH_BITS).max() for x in outputs.values())
        if bits >= effort.max_bits or all(own <= 0 for own in missing):
            return outputs
        bits *= 3


def _summary(propagation: Propagation, real: Mapping[str, Reals]) -> Linearised:
    program, count = propagation.program, propagation.count
    stored = propagation.fault_rules.stored
    position = {binding: at for at, binding in enumerate(program.bindings)}
    first = np.full(count, len(position))
    results: dict[Var, Bounded | Decided] = {}
    for binding, value in propagation:
        stop_if_abandoned()
        is_output = binding.var in program.outputs.values()
        if is_output:
            results[binding.var] = value
        if isinstance(value, Decided):
            diverges = propagation.may_fault(binding)
        elif is_output or binding.var not in stored:
            diverges = per_input_maximum(~np.isfinite(value.unmasked().error if is_output else value.error), False)
        else:
            continue
        first = np.where(diverges, np.minimum(first, position[binding]), first)
    errors, lower, upper = {}, {}, {}
    for name, var in program.outputs.items():
        found = _error_and_ends(results[var])
        errors[name], lower[name], upper[name] = (np.broadcast_to(x, (count, *var.sizes[1:])) for x in found)
    diverges_at = [program.bindings[at].source if at < len(position) else None for at in first.tolist()]
    return Linearised(real, errors, lower, upper, diverges_at, propagation.tightening.affordable)


def _error_and_ends(value: Bounded | Decided) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if isinstance(value, Decided):
        whole = Interval.of_reals(Reals.of_integers(value.values))
        value = Bounded(whole, np.where(value.mask, 1.0 if value.values.dtype == BOOL else np.inf, 0.0))
    masked = value.mask & np.isfinite(value.error)
    error = np.where(masked & (value.real.upper == -np.inf), 0.0, value.unmasked().error)
    lower, upper = -or_infinite(-value.floats.lower), or_infinite(value.floats.upper)
    return error, np.where(masked, -np.inf, lower), np.where(masked, -np.inf, upper)


@dataclass(frozen=True, eq=False)
class ProfileBounds:
    bounds: Linearised
    possible_faults: list[str | None]
    """For each input, None if no member meets a fault, or else why that is not proved."""


def profile_bounds(prepared: Prepared, inputs: Stacked, profile: Profile, effort: Effort) -> ProfileBounds:
    """Of every member that runs the float program, from the real one. The inputs are in the real program's types."""
    with room_for(errors_footprint(prepared.program, profile, inputs.count, effort.jobs)):
        found = _from_own_meaning(prepared, prepared.fed(inputs), profile, effort)
    if prepared.pair.is_one_program:
        return found
    reference = _real_outputs(prepared.stacked_real(inputs.count), inputs, effort)
    errors = {name: _moved(x, found.bounds.real[name], reference[name]) for name, x in found.bounds.errors.items()}
    return replace(found, bounds=replace(found.bounds, real=reference, errors=errors))


def _moved(error: np.ndarray, own: Reals, reference: Reals) -> np.ndarray:
    """|member − reference| ≤ |member − own| + |own − reference|, where `error` bounds the first term.

    The two real values are the same for every member, and are enclosed. Two masks differ by 0. If either value is
    otherwise not finite, or is not known, there is no bound.
    """
    with np.errstate(all="ignore"):
        a, b = Interval.of_reals(own), Interval.of_reals(reference)
        gap = np.where((a.upper == -np.inf) & (b.upper == -np.inf), 0.0, (a - b).mag)
        return or_infinite(plus(error, gap))


def hull_is_finite(program: Program, inputs: Stacked, profile: Profile) -> bool:
    """Whether ranges show that no member faults or gives a mask, anywhere in the least box that holds the inputs."""
    if not all(np.isfinite(x).all() for x in inputs.arrays.values()):
        return False
    hull = {name: (np.asarray(x.min(0)), np.asarray(x.max(0))) for name, x in inputs.arrays.items()}
    run = analyse(program, hull, profile)
    return not (run.possible_fault or any(run.ranges[var].kinds.any() for var in run.program.outputs.values()))


def _from_own_meaning(prepared: Prepared, inputs: Stacked, profile: Profile, effort: Effort) -> ProfileBounds:
    found = linearise(prepared.stacked(inputs.count), inputs, profile, effort)
    possible_faults: list[str | None] = [None] * inputs.count
    if not any(found.diverges_at):
        return ProfileBounds(found, possible_faults)
    lower, upper = ({name: np.array(x) for name, x in ends.items()} for ends in (found.lower, found.upper))
    for at in (at for at, source in enumerate(found.diverges_at) if source):
        point = {name: (x[at, ...], x[at, ...]) for name, x in inputs.arrays.items()}
        run = analyse(prepared.program, point, profile)
        if run.possible_fault:
            possible_faults[at] = (
                f"a fault is not ruled out at {run.possible_fault.binding.source}: {run.possible_fault.reason}"
            )
            continue
        for name, var in run.program.outputs.items():
            ends = run.ranges[var].extended
            lower[name][at] = np.maximum(lower[name][at], ends.lower)
            upper[name][at] = np.minimum(upper[name][at], ends.upper)
    errors = {
        name: np.minimum(error, _distance(lower[name], upper[name], found.real[name]))
        for name, error in found.errors.items()
    }
    return ProfileBounds(replace(found, errors=errors, lower=lower, upper=upper), possible_faults)


def _distance(lower: np.ndarray, upper: np.ndarray, real: Reals) -> np.ndarray:
    """At least |x − real| for every x between the ends, or inf."""
    with np.errstate(all="ignore"):
        return or_infinite((Interval(lower, upper) - Interval.of_reals(real)).mag)
