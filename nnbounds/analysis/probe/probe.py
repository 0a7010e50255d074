"""Running the trials, and holding each result against what the profile allows."""

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.analysis.probe.trials import Trial, trials
from nnbounds.arith.directed import rounded_up, sum_above
from nnbounds.arith.intervals import Interval
from nnbounds.arith.kinds import MINUS_INFINITY, PLUS_INFINITY
from nnbounds.arith.reals import Reals
from nnbounds.backends.local_error import SharpError
from nnbounds.certificate.claims import Status
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Runnable, Workspace
from nnbounds.engine.profiles.linearise import linearise
from nnbounds.engine.refine import run_real
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.runtimes import onnxruntime
from nnbounds.engine.task import Progress
from nnbounds.environment import untold
from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_set import Stacked
from nnbounds.records import Record
from nnbounds.semantics.float_side import family_of
from nnbounds.semantics.formats import FORMATS, Arithmetic, Format
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.profiles import Profile

_BITS = 192


@dataclass(frozen=True)
class Probed:
    name: str
    status: Status
    """`proved` is about the values tried, and no others."""
    values: int = 0
    """How many results the profile bounds."""
    share: float | None = None
    """About the largest error as a fraction of what the profile allows. None if that is infinite or unknown."""
    worst: str = ""
    """Where that was, or why the trial did not run."""


@dataclass(frozen=True)
class Probe(Record):
    status: Status
    runtime: str
    format: str
    profile: Kernels | Profile
    probes: tuple[Probed, ...]


def probe(profile: Kernels | Profile, format: Format, effort: Effort, progress: Progress = untold) -> Probe:
    """`refuted` has a witness. A trial that onnxruntime has no kernel for counts neither way."""
    runtime, planned, results = onnxruntime.title(), trials(format), list[Probed]()
    for trial in planned:
        progress(len(results), len(planned))
        results.append(_tried(trial, family_of(profile), effort))
    statuses = {result.status for result in results}
    status: Status = "refuted" if "refuted" in statuses else "proved" if "proved" in statuses else "unknown"
    return Probe(status, runtime, format.name, profile, tuple(results))


def _tried(trial: Trial, profile: Profile, effort: Effort) -> Probed:
    model = trial.model()
    try:
        y = onnxruntime.Session(model, effort.jobs).run(["y"], {"x": trial.x})["y"][None]
    except ModelError as error:
        return Probed(trial.name, "unknown", worst=str(error))
    inputs = Stacked.of([{"x": trial.x}])
    runnable = Workspace(read_model(model)).prepare(inputs.shapes, profile.applied_to(Arithmetic())).stacked(1)
    with np.errstate(all="ignore"):
        real, allowed = _allowance(trial, runnable, inputs, y, profile, effort)
        least, most = Roundoff(y, real, y.dtype).interval
        bounded = (allowed < np.inf) & (most < np.inf) | (least > allowed)
        shares = np.where(bounded & (least > 0), least / allowed, 0)
    outside = least > allowed
    if not bounded.any():
        return Probed(trial.name, "unknown", worst="the profile bounds none of these results")
    at = np.unravel_index(np.where(outside, np.maximum(shares, 1) * 2, shares).argmax(), y.shape)
    where = f"x = {trial.x[at[1:]].item()!r}" if trial.function else f"element {list(map(int, at[1:]))}"
    worst = f"{where} gives {y[at].item()!r}, off by {least[at]:.3g} where {allowed[at]:.3g} is allowed"
    result = Probed(trial.name, "proved", int(bounded.sum()), rounded_up(float(shares[at])), worst)
    if outside.any():
        return replace(result, status="refuted")
    return replace(result, status="unknown") if (bounded & (most > allowed)).any() else result


def _allowance(
    trial: Trial, runnable: Runnable, inputs: Stacked, y: np.ndarray, profile: Profile, effort: Effort
) -> tuple[Reals, np.ndarray]:
    """The real results, and how far each member may be from them: inf where the profile does not say."""
    if trial.function is None:
        found = linearise(runnable, inputs, profile, effort)
        return found.real["y"], found.errors["y"]
    real = run_real(runnable, inputs, effort, _BITS).outputs["y"]
    operands = [Interval.point(x) for x in (inputs.arrays["x"], *trial.stored)]
    return real, _function_allowance(trial.function, operands, y, real, profile)


def _function_allowance(
    function: str, operands: list[Interval], y: np.ndarray, real: Reals, profile: Profile
) -> np.ndarray:
    """The profile's own definition, in ulps of the real value, which is up to twice as sharp as the bounds' rule.

    It says nothing where the operand may have been flushed or the result may overflow. A result of 0 may have been
    flushed, and a negative one is allowed nothing if the function is never negative.
    """
    model, size = SharpError(profile, FORMATS[y.dtype]), Interval.of_reals(real).mag
    allowed = sum_above(model.allowance(function, size), np.where(y == 0, model.flush_limit, 0.0))
    allowed = np.where(sum_above(size, allowed) <= model.format.largest, allowed, np.inf)
    infinite = (real.kinds == PLUS_INFINITY) | (real.kinds == MINUS_INFINITY)
    allowed = np.where(infinite | ((y < 0) & model.function(function).never_negative(*operands)), 0.0, allowed)
    return np.where(model.flushing(operands[0]) > 0, np.inf, allowed)
