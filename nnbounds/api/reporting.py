"""Writing the reports that `certify` is asked for."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from nnbounds.analysis.attribution import attribute
from nnbounds.analysis.survey import Survey, survey
from nnbounds.certificate.document import Certificate, UnwrittenReport
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError
from nnbounds.files import StrPath, replacing, require_writable
from nnbounds.report.pages import html, junit, markdown, node_table
from nnbounds.report.pages.content import Content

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


def write_reports(
    paths: Sequence[Path], certificate: Certificate, workspace: Workspace, task: Task, effort: Effort
) -> None:
    content = cache(lambda: _content(certificate, workspace, task, effort))
    for path in paths:
        render = _FROM_CONTENT.get(path.suffix.lower())
        text = render(content()) if render else junit.render(certificate)
        try:
            with replacing(path) as stream:
                stream.write(text.encode())
        except UsageError as error:
            raise UnwrittenReport(str(error), certificate) from None


def _content(certificate: Certificate, workspace: Workspace, task: Task, effort: Effort) -> Content:
    faulty = next((result for result in certificate.inputs if result.first_fault is not None), None)
    shown = faulty or max(certificate.inputs, key=lambda result: (result.max_error is None, result.max_error or 0))
    if task.claims.kernels.runtime and shown.verdict == "unknown":
        return Content(certificate, Survey(shown.index, (), (), False), None)
    prepared, shard = task.paired(workspace, shown.index)
    along = survey(prepared, shard.inputs, shown.index, effort, errors=not task.claims.faults_only)
    # First-order terms say nothing once a step has failed.
    attribution = None if faulty or task.claims.faults_only else attribute(prepared, shard, effort)
    return Content(certificate, along, attribution)
