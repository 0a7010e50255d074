"""The first line of a report."""

from __future__ import annotations

from rich.text import Text

from nnbounds.certificate.claims import Status
from nnbounds.wording import printable

_STYLES = {"proved": "bold green", "refuted": "bold red", "unknown": "bold yellow"}


def headline(status: Status, word: str, detail: str) -> Text:
    return Text.assemble((word.upper(), _STYLES[status]), "  ", printable(detail))
