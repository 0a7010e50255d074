"""Comparisons on a terminal."""

from __future__ import annotations

from rich.console import Group
from rich.text import Text

from nnbounds.analysis.compare.results import Comparison
from nnbounds.analysis.compare.summary import conclusion, rows
from nnbounds.report.headline import headline
from nnbounds.report.text import labelled


def comparison_summary(comparison: Comparison) -> Group:
    title = headline(comparison.status, comparison.finding, conclusion(comparison))
    return Group(title, Text(), labelled(rows(comparison)))
