"""Where the linearised bound diverges, structural ranges may still prove that no member faults."""

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import or_infinite
from nnbounds.arith.intervals import Interval
from nnbounds.arith.reals import Reals
from nnbounds.backends.ranges import analyse
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.profiles.linearise import Linearised, linearise
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class ProfileBounds:
    bounds: Linearised
    possible_faults: list[str | None]
    """For each input, None if no member meets a fault, or else why that is not proved."""


def profile_bounds(prepared: Prepared, inputs: Stacked, profile: Profile, effort: Effort) -> ProfileBounds:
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
