"""Small pieces of text for people."""

from __future__ import annotations

import html


def printable(text: str) -> str:
    """Names from a model stay text: no control character reaches the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def preformatted(text: str) -> str:
    """For a notebook. The classes keep MathJax from reading a name with dollar signs as a formula."""
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{html.escape(text)}</pre>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
