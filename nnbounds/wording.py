"""Small pieces of text for people."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Names from a model stay text: no control character reaches the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(texts: Sequence[str], most: int) -> str:
    """With commas, and how many are left out."""
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def abridged(texts: Sequence[object], most: int) -> str:
    """With commas, and dots for those that are left out."""
    return ", ".join(map(str, texts[:most])) + (", ..." if len(texts) > most else "")
