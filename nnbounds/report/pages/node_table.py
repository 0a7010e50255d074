"""CSV with a row for each node."""

import csv
import io
import re

from nnbounds.report.pages.content import Content
from nnbounds.wording import printable

_COLUMNS = "input node op_type module format finite largest limit max_error estimated_part typical relative_error"


def _text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a formula, also after a separator other than the comma."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(name))


def render(content: Content) -> str:
    contributions = content.attribution.contributions if content.attribution else ()
    parts = {part.name: part.error for part in contributions if part.kind != "weight"}
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(_COLUMNS.split())
    for node in content.survey.nodes:
        names = map(_text, (node.source.node, node.source.op_type, node.source.module))
        part = node.counterpart and parts.get(node.counterpart.node)
        figures = (
            node.format,
            node.finite,
            node.largest,
            node.limit,
            node.error,
            part,
            node.typical,
            node.relative_error,
        )
        writer.writerow((content.survey.input, *names, *figures))
    return stream.getvalue()
