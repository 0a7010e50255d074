"""A result in words: a headline and labelled rows. Terminals, notebooks, pages and `str` all show this."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nnbounds.certificate.claims import Status
from nnbounds.wording import printable

Row = tuple[str, str]
"""A label and its text. An empty label continues the row above."""


@dataclass(frozen=True)
class Summary:
    """Its text may hold names from a model, so whatever shows it must escape it."""

    status: Status
    """It gives the colour."""
    verdict: str
    """The status in the result's own terms, such as "FIXED"."""
    headline: str
    rows: Sequence[Row]
    below: "Summary | None" = None
    """That of a result which this one holds."""
    separator: str = "  "

    def as_text(self) -> str:
        width = max((len(label) for label, _ in self.rows), default=0) + 2
        lines = [f"{self.verdict}{self.separator}{self.headline}", ""]
        lines += [f"{label:<{width}}{text}" for label, text in self.rows]
        own = "\n".join(map(printable, lines))
        return f"{own}\n\n{self.below.as_text()}" if self.below else own

    def as_html(self) -> str:
        """The classes keep MathJax from reading a name with dollar signs as a formula."""
        lines = (
            f"<tr>{_cell('th', label)}{_cell('td', text)}</tr>"
            for label, text in [(self.verdict, self.headline), *self.rows]
        )
        own = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
        return f"<div>{own}{self.below.as_html()}</div>" if self.below else own


def _cell(tag: str, text: str) -> str:
    return f'<{tag} style="text-align: left; white-space: pre-wrap">{html.escape(printable(text))}</{tag}>'


def under(label: str, texts: Iterable[str]) -> Iterator[Row]:
    """Rows that share one label."""
    for place, text in enumerate(texts):
        yield "" if place else label, text
