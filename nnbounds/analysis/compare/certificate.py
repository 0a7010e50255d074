"""The certificate that one runtime's outputs are within a bound of the real value."""

from collections.abc import Sequence
from dataclasses import replace

from nnbounds.analysis.compare.saved import SavedRuntime
from nnbounds.analysis.compare.tally import Tally
from nnbounds.analysis.subjects import set_subject, subjects
from nnbounds.certificate.claims import RECORDED
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.status import status_of
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.inputs.input_set import InputSet
from nnbounds.semantics.float_side import RecordedOutputs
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
    status, reason = status_of(replace(claims, float_side=RecordedOutputs(RECORDED, {})), results)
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
        top_k=claims.top_k,
        require=claims.require,
        min_cosine=claims.min_cosine,
        diagnosis=Diagnosis(sizes=tally.sizes, flips=tally.flips or None),
        outputs=set_subject(outputs),
        **subjects(workspace, task),
    )
