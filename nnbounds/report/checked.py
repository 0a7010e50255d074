"""The result of a check, for a terminal."""

from __future__ import annotations

from rich.console import Group, RenderableType
from rich.text import Text

from nnbounds.proof.result import HEADINGS, CheckResult
from nnbounds.report.text import labelled
from nnbounds.wording import printable

_STYLES = {"proved": "bold green", "refuted": "bold red", "unknown": "bold"}


def check_summary(result: CheckResult) -> RenderableType:
    word = Text(HEADINGS[result.status], _STYLES[result.status])
    return Group(Text.assemble(word, ": ", printable(result.conclusion)), Text(), labelled(result.rows()))
