"""The result of a check, for a terminal."""

from __future__ import annotations

from rich.console import Group, RenderableType
from rich.text import Text

from nnbounds.proof.result import CheckResult
from nnbounds.report.text import counted, labelled, printable

_HEADINGS = {"proved": ("Accepted", "bold green"), "refuted": ("Rejected", "bold red"), "unknown": ("Unknown", "bold")}


def check_summary(result: CheckResult) -> RenderableType:
    heading = Text.assemble(_HEADINGS[result.status], ": ", printable(result.reason or "every claim is confirmed"))
    rows: list[tuple[str, str]] = [("Certificate says", result.certificate_status)]
    if result.checkers:
        inputs = f"{result.confirmed:,} of {counted(result.total, 'input')}"
        rows.append(("Confirmed", f"{inputs}, with {' and '.join(result.checkers)}"))
    if result.confirmed and result.status != "refuted":
        for label, lines in (("Proved", result.proved), ("Recomputed", result.recomputed), ("Trusted", result.trusted)):
            rows += [("" if position else label, line) for position, line in enumerate(lines)]
    return Group(heading, Text(), labelled(rows))
