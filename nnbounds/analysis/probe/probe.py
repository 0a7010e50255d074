"""Running the trials, and holding each result against what the profile allows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.analysis.probe.operators import operator_trials
from nnbounds.analysis.probe.runtimes import RUNTIMES
from nnbounds.analysis.probe.trials import Trial, step_trials
from nnbounds.arith.directed import rounded_up, sum_above
from nnbounds.arith.intervals import Interval
from nnbounds.arith.kinds import MINUS_INFINITY, PLUS_INFINITY
from nnbounds.arith.reals import Reals
from nnbounds.backends.local_error import SharpError
from nnbounds.certificate.claims import Status
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.profiles.linearise import profile_bounds
from nnbounds.engine.refine import run_real
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.task import Progress
from nnbounds.environment import untold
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
    """How many results are shown to be inside the profile's bounds, or outside them."""
    share: float | None = None
    """About the largest error as a fraction of what the profile allows. None if that is infinite or unknown."""
    worst: str = ""
    """Where that was, or why nothing was judged."""


@dataclass(frozen=True)
class Probe(Record):
    status: Status
    runtime: str
    format: str
    profile: Kernels | Profile
    probes: tuple[Probed, ...]


def probe(
    profile: Kernels | Profile,
    format: Format,
    effort: Effort,
    progress: Progress = untold,
    runtime: str = "onnxruntime",
) -> Probe:
    """`refuted` has a witness. A trial that the runtime has no kernel for counts neither way, and is not listed."""
    title, run = RUNTIMES[runtime].title(), RUNTIMES[runtime].run
    planned, results = [*step_trials(format), *operator_trials(format)], list[Probed]()
    for done, trial in enumerate(planned):
        progress(done, len(planned))
        if (outputs := run(trial, effort.jobs)) is not None:
            results.append(judged(trial, outputs, family_of(profile), effort))
    statuses = {result.status for result in results}
    status: Status = "refuted" if "refuted" in statuses else "proved" if "proved" in statuses else "unknown"
    return Probe(status, title, format.name, profile, tuple(results))


def judged(trial: Trial, y: np.ndarray, profile: Profile, effort: Effort) -> Probed:
    """Axis 0 of y counts the trial's inputs."""
    inputs = Stacked.of(list(trial.inputs.values()))
    prepared = Workspace(read_model(trial.model())).prepare(inputs.shapes, profile.applied_to(Arithmetic()))
    with np.errstate(all="ignore"):
        real, allowed = _allowance(trial, prepared, inputs, y, profile, effort)
        least, most = Roundoff(y, real, y.dtype).interval
        bounded = (allowed < np.inf) & (most <= allowed) | (least > allowed)
        shares = np.where(bounded & (least > 0), least / allowed, 0)
    outside = least > allowed
    if not bounded.any():
        return Probed(trial.name, "unknown", worst="the profile bounds none of these results")
    at = np.unravel_index(np.where(outside, np.maximum(shares, 1) * 2, shares).argmax(), y.shape)
    worst = f"{_place(trial, at)} gives {y[at].item()!r}, off by {least[at]:.3g} where {allowed[at]:.3g} is allowed"
    result = Probed(trial.name, "proved", int(bounded.sum()), rounded_up(float(shares[at])), worst)
    return replace(result, status="refuted") if outside.any() else result


def _place(trial: Trial, at: tuple[Any, ...]) -> str:
    kind, feeds = list(trial.inputs.items())[at[0]]
    if trial.function:
        return f"x = {feeds['x'][at[1:]].item()!r}"
    return f"element {list(map(int, at[1:]))}" + (f" on {kind}" if kind else "")


def _allowance(
    trial: Trial, prepared: Prepared, inputs: Stacked, y: np.ndarray, profile: Profile, effort: Effort
) -> tuple[Reals, np.ndarray]:
    """The real results, and how far each member may be from them: inf where the profile does not say."""
    if trial.function is None:
        found = profile_bounds(prepared, inputs, profile, effort).bounds
        return found.real["y"], found.errors["y"]
    real = run_real(prepared.stacked(1), inputs, effort, _BITS).outputs["y"]
    stored = [operand for operand in trial.operands if isinstance(operand, np.ndarray)]
    operands = [Interval.point(x) for x in (inputs.arrays["x"], *stored)]
    return real, _function_allowance(trial.function, operands, y, real, profile)


def _function_allowance(
    function: str, operands: list[Interval], y: np.ndarray, real: Reals, profile: Profile
) -> np.ndarray:
    """The profile's own definition, in ulps of the real value, which is up to twice as sharp as the bounds' rule.

    It says nothing where the operand may have been flushed or the result may overflow. A result of 0 may have been
    flushed, and a negative one is allowed nothing if the function is never negative.
    """
    model, size = SharpError(profile, FORMATS[y.dtype]), Interval.of_reals(real).mag
    allowed = sum_above(model.allowance(function, size, operands[0]), np.where(y == 0, model.flush_limit, 0.0))
    allowed = np.where(sum_above(size, allowed) <= model.format.largest, allowed, np.inf)
    infinite = (real.kinds == PLUS_INFINITY) | (real.kinds == MINUS_INFINITY)
    allowed = np.where(infinite | ((y < 0) & model.function(function).never_negative(*operands)), 0.0, allowed)
    return np.where(model.flushing(operands[0]) > 0, np.inf, allowed)
