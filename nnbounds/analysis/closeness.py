"""Whether given values are within a tolerance of the real ones."""

import numpy as np

from nnbounds.certificate.claims import Tolerance
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.refine import Judged, RealRun, refine
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.errors import InputError
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import Arithmetic, is_float


def shortfalls(
    workspace: Workspace, feeds: Stacked, recorded: RecordedOutputs, tolerance: Tolerance, effort: Effort
) -> list[str]:
    """A line for each tensor that is not proved within the tolerance, about its worst element."""
    prepared = workspace.prepare(feeds.shapes, Arithmetic(), list(recorded.tensors))
    for name, var in prepared.program.outputs.items():
        given = recorded.tensors[name][0, ...]
        if given.shape != var.shape or not (is_float(given.dtype) or given.dtype.kind in "biu"):
            raise InputError(f"{name!r} was given as {given.dtype}{list(given.shape)}, but is {var}")

    def judge(run: RealRun, which: np.ndarray) -> Judged[list[str]]:
        lines, missing, undecided = [], np.array([-np.inf]), False
        for name, values in recorded.tensors.items():
            error = Roundoff(values, run.outputs[name], values.dtype)
            holds, fails = error.within(tolerance)
            if not holds[0]:
                lines.append(worst_element(name, error, tolerance, bool(fails[0])))
            if not (holds[0] or fails[0]):
                missing, undecided = np.maximum(missing, error.missing_bits), True
        return Judged([lines], missing, undecided)

    return refine(prepared, feeds, effort, bits_for_bounds(prepared.program), judge)[0]


def worst_element(name: str, error: Roundoff, tolerance: Tolerance, exceeds: bool, at: int = 0) -> str:
    """Of input number `at`, in words."""
    real = error.real.balls.bounds().outward()[0][at, ...]
    distance = error.interval[0 if exceeds else 1][at, ...]
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(distance - tolerance.atol - tolerance.rtol * np.abs(real), nan=np.inf)
    excess = np.where(np.broadcast_to(error.counted, error.floats.shape)[at, ...], excess, -np.inf)
    element = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
    place = f"{name!r}{list(element)} is {float(error.floats[at][element]):.9g}"
    if error.real.kinds[at][element]:
        return f"{place}, where the real value is not finite, or not known"
    outcome = f"{np.count_nonzero(excess > 0):,} of {excess.size:,} elements are outside" if exceeds else "undecided"
    return f"{place}, about {distance[element]:.3g} from the real value {real[element]:.9g}; {outcome}"
