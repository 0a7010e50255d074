"""The certificate that one runtime's outputs are within a bound of the real value."""

from collections.abc import Sequence

from nnbounds.analysis.certify import data_subject, subjects
from nnbounds.analysis.compare.saved import SavedRuntime
from nnbounds.analysis.compare.tally import Tally
from nnbounds.certificate.claims import RECORDED, InputResult, Status, Tolerance
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.document import Certificate
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.inputs.input_set import InputSet
from nnbounds.semantics.formats import Arithmetic


def certificate_for(workspace: Workspace, task: Task, tally: Tally, warnings: Sequence[str]) -> Certificate:
    """The tally has kept the outputs. They are embedded, unless a checker would read the same ones from their file."""
    assert tally.kept is not None
    runtime, claims = tally.runtime, task.claims
    file = runtime.file if isinstance(runtime, SavedRuntime) else None
    if isinstance(runtime, SavedRuntime) and runtime.saved.holds_text and claims.arithmetic != Arithmetic():
        file = None
    outputs = InputSet(tuple(tally.kept), *(file or ()))
    results = tuple(distance.result for distance in tally.distances)
    status, reason = _status(results, claims.tolerance)
    as_stored = (workspace.prepare(run.shapes, Arithmetic()) for run in task.inputs.runs)
    return Certificate(
        status=status,
        reason=reason,
        max_error=tally.max_error,
        tight=all(result.tight for result in results),
        inputs=results,
        accuracy=None,
        tolerance=claims.tolerance,
        profile=RECORDED,
        arithmetic=Arithmetic(),
        recorded=True,
        structure=tuple(dict.fromkeys(entry for prepared in as_stored for entry in prepared.structure)),
        warnings=tuple(warnings),
        padding=claims.padding,
        diagnosis=Diagnosis(sizes=tally.sizes),
        outputs=data_subject(outputs, len(outputs), tuple(run.arrays for run in outputs.runs)),
        **subjects(workspace, task),
    )


def _status(results: Sequence[InputResult], tolerance: Tolerance | None) -> tuple[Status, str | None]:
    for result in results:
        if result.within_tolerance is False:
            return "refuted", f"input {result.index}: the error exceeds the tolerance"
    for result in results:
        if (result.within_tolerance if tolerance else result.max_error) is None:
            return "unknown", f"input {result.index}: {result.reason}"
    return "proved", None
