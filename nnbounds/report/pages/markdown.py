"""A short report for a pull request or a CI summary."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from nnbounds.report.pages.content import Content
from nnbounds.wording import printable

_SHOWN = 10


def _code(text: str) -> str:
    """Only a code span keeps text from becoming a link or a mention. In a table, a pipe still needs its backslash."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text).replace('|', chr(92) + '|')} {fence}" if text else ""


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (headings, ["---"] * len(headings), *lines):
        yield f"| {' | '.join(cells)} |"
    yield ""


def _lines(content: Content) -> Iterator[str]:
    summary, survey = content.summary, content.survey
    yield f"# nnbounds: {summary.verdict.lower()}\n"
    facts = [("Model", content.model.title), ("Result", summary.headline), *summary.rows]
    yield from _table(("", ""), ((label, _code(value)) for label, value in facts))
    if content.attribution and not content.diagnosis.departures:
        yield f"## Where the error of input {survey.input} comes from\n"
        yield f"Unexplained: {content.attribution.unexplained:+.2e} of {content.attribution.error:+.2e}."
        yield "A first-order estimate, not a bound.\n"
        parts = (
            (_code(one.name), _code(one.kind), f"{one.error:+.2e}")
            for one in content.attribution.contributions[:_SHOWN]
        )
        yield from _table(("Node or weight", "Kind", "Part"), parts)
    if survey.fault_path:
        yield f"## The fault's path, {'to an output' if survey.reaches_outputs else 'to where it is absorbed'}\n"
        yield from _table(("Node", "Operator"), ((_code(step.node), _code(step.op_type)) for step in survey.fault_path))
    if content.inputs:
        yield from _worst_inputs(content)


def _worst_inputs(content: Content) -> Iterator[str]:
    yield "## The worst inputs\n"
    worst = sorted(
        content.inputs, key=lambda r: (r.verdict == "finite", -(math.inf if r.max_error is None else r.max_error))
    )
    lines = (
        (str(r.index), r.verdict, _code(r.first_fault or ""), "no bound" if r.max_error is None else repr(r.max_error))
        + ((_code(content.text(r.index)),) if content.texts else ())
        for r in worst[:_SHOWN]
    )
    yield from _table(("Input", "Verdict", "First fault", "Error at most", *["Text"] * bool(content.texts)), lines)


def render(content: Content) -> str:
    return "\n".join(_lines(content))
