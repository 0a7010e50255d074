"""Summaries and rows on a terminal, with colour and wrapping. No text is read as markup."""

from collections.abc import Iterable, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from nnbounds.certificate.document import Certificate
from nnbounds.report.certificate import key_figures, profile_note
from nnbounds.report.summary import Row, Summary
from nnbounds.wording import printable

_STYLES = {"proved": "bold green", "refuted": "bold red", "unknown": "bold yellow"}

Showable = Summary | list[Row] | str | Group
"""A string is one line."""


def rendered(part: Showable) -> RenderableType:
    if isinstance(part, list):
        return _labelled(part)
    if isinstance(part, str):
        return Text(printable(part))
    if not isinstance(part, Summary):
        return part
    first_line = Text.assemble((part.verdict, _STYLES[part.status]), part.separator, printable(part.headline))
    below = (Text(), rendered(part.below)) if part.below else ()
    return Group(first_line, Text(), _labelled(part.rows), *below)


def _labelled(rows: Iterable[Row]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(Text(label), Text(printable(value)))
    return table


def progress_line(title: str, done: int, total: int | None, seconds: float) -> str:
    share = f"{done:,}" if total is None else f"{done:,} of {total:,}"
    return f"{title}: {share} done after {seconds:,.0f} s"


def side_by_side(certificates: Mapping[str, Certificate]) -> Group:
    """A column for each format."""
    table = Table(box=None, pad_edge=False)
    table.add_column(style="dim", no_wrap=True)
    for name in certificates:
        table.add_column(name, overflow="fold")
    table.add_row("Status", *(Text(one.status.upper(), _STYLES[one.status]) for one in certificates.values()))
    columns = [key_figures(certificate) for certificate in certificates.values()]
    for label in dict.fromkeys(label for column in columns for label in column):
        table.add_row(label, *(Text(printable(column.get(label, "-"))) for column in columns))
    first = next(iter(certificates.values()))
    return Group(table, Text(), _labelled([("Profile", profile_note(first.claims.float_side, first.status))]))
