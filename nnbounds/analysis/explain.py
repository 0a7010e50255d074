"""`--explain`: a certificate's diagnosis, with where the difference from the real side enters."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from nnbounds.analysis.attribution import departures
from nnbounds.analysis.saturation import quantised_tensors
from nnbounds.certificate.diagnosis import Departure, ModuleShare
from nnbounds.certificate.document import Certificate
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task


def explained(certificate: Certificate, workspace: Workspace, task: Task, effort: Effort) -> Certificate:
    """Departures are for the input with the largest error, of those whose outputs are finite."""
    diagnosis = replace(certificate.diagnosis, departures=(), modules=(), layers=(), quantised=())
    if task.claims.kernels.runtime and any(result.verdict == "unknown" for result in certificate.inputs):
        return replace(certificate, diagnosis=diagnosis)
    diagnosis = replace(diagnosis, quantised=quantised_tensors(workspace, task, effort))
    if finite := [result for result in certificate.inputs if result.outputs_finite]:
        worst = max(finite, key=lambda result: result.max_error or 0)
        found, unexplained = departures(*task.paired(workspace, worst.index), effort)
        if worst.max_error is None and not any(one.share for one in found):
            unexplained = 1.0
        diagnosis = replace(
            diagnosis,
            explained_input=worst.index,
            unexplained=unexplained,
            departures=found,
            modules=_added_up(found, lambda module: module),
            layers=_added_up(found, layer_of),
        )
    return replace(certificate, diagnosis=diagnosis)


def layer_of(module: str) -> str:
    """The path as far as its first number, as in `encoder.layer.3`, or else its first part."""
    numbered = re.match(r"(.*?\.)??\d+(?=\.|$)", module)
    return numbered.group() if numbered else module.partition(".")[0]


def _added_up(found: Sequence[Departure], group: Callable[[str], str]) -> tuple[ModuleShare, ...]:
    totals: dict[str, float] = defaultdict(float)
    for departure in found:
        totals[group(departure.module)] += departure.share
    return tuple(ModuleShare(*item) for item in sorted(totals.items(), key=lambda item: -abs(item[1])))
