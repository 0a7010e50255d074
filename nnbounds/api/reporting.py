"""Writing the reports that `certify` and `compare` are asked for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from nnbounds.analysis.attribution import attribute
from nnbounds.analysis.compare.compare import Comparing
from nnbounds.analysis.compare.results import ComparedInput, Comparison
from nnbounds.analysis.subjects import model_subject
from nnbounds.analysis.survey import Survey, recorded_survey, region_survey, survey
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.document import Certificate, UnwrittenReport
from nnbounds.certificate.region import RegionCertificate
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import RegionTask, Task, prepare_pair
from nnbounds.errors import UsageError
from nnbounds.files import StrPath, replacing, require_writable
from nnbounds.inputs.input_set import Stacked
from nnbounds.report.pages import html, junit, markdown, node_table
from nnbounds.report.pages.content import Content
from nnbounds.report.results import summarise

_FROM_CONTENT: dict[str, Callable[[Content], str]] = {
    ".html": html.render,
    ".md": markdown.render,
    ".csv": node_table.render,
}


def report_paths(report: StrPath | Sequence[StrPath]) -> list[Path]:
    """Checked before any work is done."""
    given = [report] if isinstance(report, str | os.PathLike) else report
    for path in given:
        if Path(path).suffix.lower() not in (*_FROM_CONTENT, ".xml"):
            raise UsageError(f"cannot tell what kind of report {path} is: end its name in .html, .md, .xml or .csv")
        require_writable(path)
    return [Path(path) for path in given]


def _write(paths: Sequence[Path], content: Callable[[], Content], cases: Callable[[], str]) -> None:
    once = cache(content)
    for path in paths:
        render = _FROM_CONTENT.get(path.suffix.lower())
        text = render(once()) if render else cases()
        with replacing(path) as stream:
            stream.write(text.encode())


@contextmanager
def _keeping(certificate: Certificate | RegionCertificate) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UnwrittenReport(str(error), certificate) from None


def report_on_inputs(
    paths: Sequence[Path], certificate: Certificate, workspace: Workspace, task: Task, effort: Effort
) -> None:
    with _keeping(certificate):
        _write(paths, lambda: _of_inputs(certificate, workspace, task, effort), lambda: junit.render(certificate))


def _of_inputs(certificate: Certificate, workspace: Workspace, task: Task, effort: Effort) -> Content:
    faulty = next((result for result in certificate.inputs if result.first_fault is not None), None)
    shown = faulty or max(certificate.inputs, key=_by_error)
    content = Content(
        certificate.model,
        summarise(certificate),
        Survey(shown.index, ()),
        f"the {task.claims.kernels.name} run",
        certificate.inputs,
        task.inputs.texts,
        diagnosis=certificate.diagnosis,
        has_reference=task.reference is not None,
    )
    if task.claims.kernels.runtime and shown.verdict == "unknown":
        return content
    prepared, shard = task.paired(workspace, shown.index)
    along = survey(prepared, shard.inputs, shown.index, effort, errors=not task.claims.faults_only)
    # First-order terms say nothing once a step has failed.
    attribution = None if faulty or task.claims.faults_only else attribute(prepared, shard, effort)
    return replace(content, survey=along, attribution=attribution)


def _by_error(result: InputResult | ComparedInput) -> tuple[bool, float]:
    return result.max_error is None, result.max_error or 0


def report_on_region(
    paths: Sequence[Path], certificate: RegionCertificate, workspace: Workspace, task: RegionTask, effort: Effort
) -> None:
    """The charts are of the witness if there is one, and else of the proved ranges."""
    summary = summarise(certificate)

    def content() -> Content:
        if certificate.witness is None:
            along = region_survey(workspace.graph, certificate.tensors)
            return Content(certificate.model, summary, along, "the proved ranges over the whole region")
        feeds = Stacked.of([certificate.witness.feeds])
        prepared = prepare_pair(workspace, task.reference, feeds.shapes, task.claims)
        along = survey(prepared, feeds, None, effort, errors=not task.claims.faults_only)
        run = f"the {task.claims.kernels.name} run of the witness"
        return Content(certificate.model, summary, along, run, has_reference=task.reference is not None)

    with _keeping(certificate):
        _write(paths, content, lambda: junit.render_whole(certificate.model, "region", certificate.status, summary))


def report_on_comparison(paths: Sequence[Path], comparison: Comparison, comparing: Comparing) -> None:
    """The charts are of the runtime and the input with the worst finding, or else with the largest error."""
    workspace, task, summary = comparing.workspace, comparing.task, summarise(comparison)
    model = model_subject(workspace.graph)

    def content() -> Content:
        each = zip(comparing.tallies, comparison.runtimes, strict=True)
        runs = [(tally.runtime, one) for tally, result in each for one in result.inputs]
        runtime, shown = max(runs, key=lambda run: (run[1].finding == "not-round-off", *_by_error(run[1])))
        prepared, shard = task.paired(workspace, shown.index)
        given = runtime.tensors(replace(shard, inputs=prepared.fed(shard.inputs)), prepared.program)
        along = recorded_survey(prepared, shard.inputs, shown.index, comparing.effort, given.tensors)
        run, texts = f"the run by {runtime.name}", task.inputs.texts
        return Content(model, summary, along, run, comparison.inputs, texts, has_reference=task.reference is not None)

    _write(paths, content, lambda: junit.render_whole(model, "comparison", comparison.status, summary))
