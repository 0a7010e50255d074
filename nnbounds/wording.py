"""Small pieces of text for people."""


def printable(text: str) -> str:
    """Names from a model stay text: no control character reaches the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
